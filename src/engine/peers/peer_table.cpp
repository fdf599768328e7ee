#include "engine/peers/peer_table.hpp"

#include "engine/limits.hpp"

namespace weft::engine {

Directory::~Directory() {
  slots_.clear();
  set_partner(nullptr);
  free_unused();
  assert(peers_.empty());
}

void Directory::use_book(const AddressBook* book, int context_bits) {
  slots_.clear();
  book_ = book;
  context_bits_ = context_bits;
}

Peer& Directory::find(const wire::Name& name) {
  if (const auto known = peers_.find(name); known != peers_.end()) return **known;
  Peer* origin = name.context == 0 ? nullptr : &find(wire::Name{name.address});
  return **peers_.insert(std::make_unique<Peer>(commons_, name, origin)).first;
}

Peer* Directory::look_up(fi_addr_t address) {
  if (book_ == nullptr) return partner_.get();
  const uint64_t context = context_bits_ == 0 ? 0 : address >> (64 - context_bits_);
  const size_t index = address & (~uint64_t{0} >> context_bits_);
  if (context >= kMaxContexts) return nullptr;
  if (index >= slots_.size() || !slots_[index]) {
    const std::optional<wire::Address> found = book_->at(index);
    if (!found) return nullptr;
    if (index >= slots_.size()) slots_.resize(index + 1);
    slots_[index] = PeerRef(&find(wire::Name{*found}));
  }
  Peer* origin = slots_[index].get();
  if (context == 0) return origin;
  return &find(wire::Name{origin->name().address, static_cast<uint16_t>(context)});
}

fi_addr_t Directory::look_up_index(const Peer& peer) const {
  if (book_ == nullptr) return FI_ADDR_NOTAVAIL;
  return book_->index_of(peer.name().address).value_or(FI_ADDR_NOTAVAIL);
}

void Directory::forget(size_t index) {
  if (index < slots_.size()) slots_[index] = PeerRef();
}

void Directory::free_unused() {
  while (Peer* peer = commons_.unused().pop_front()) {
    if (peer->referenced()) continue;
    freed_traffic_.add(peer->traffic());
    peers_.erase(wire::Name(peer->name()));
  }
}

}  // namespace weft::engine
