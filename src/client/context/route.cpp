#include "client/context/route.hpp"

namespace weft::client {

Route& Routes::make(Peer peer) {
  auto route = std::make_unique<Route>();
  route->record = peers_.find(peer);
  route->peer = peer;
  route->destination = route->record->destination;
  const size_t slot = PeerTable::slot_of(peer);
  if (slot >= by_slot_.size()) by_slot_.resize(slot + 1);
  by_slot_[slot] = std::move(route);
  return *by_slot_[slot];
}

}  // namespace weft::client
