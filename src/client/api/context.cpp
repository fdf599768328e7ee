#include <weft/context.hpp>

#include "client/context/context_state.hpp"

namespace weft {

using client::ContextState;

void Message::refuse_size(size_t wanted) const {
  client::fail(Code::kInvalidArgument, "the message has {} bytes, not {}", data_.size(), wanted);
}

ConstBytes Context::address() const {
  return static_cast<const ContextState&>(*this).own_address();
}

Request Context::put(const RemoteRegion& to, size_t offset, const ConstBuffer& source) {
  return ContextState::of(*this).start_put(to, offset, source);
}

Request Context::get(const RemoteRegion& from, size_t offset, const Buffer& destination) {
  return ContextState::of(*this).start_get(from, offset, destination);
}

Request Context::atomic(Atomic kind, const RemoteRegion& region, size_t offset, size_t size,
                        uint64_t value, uint64_t expected) {
  using enum client::RequestType;
  constexpr std::array kTypes{kAdd, kFetchAdd, kSwap, kCompareSwap};
  return ContextState::of(*this).start_atomic(kTypes[static_cast<size_t>(kind)], region, offset,
                                              size, value, expected);
}

void Context::on(HandlerId id, std::function<void(const Message&)> handler) {
  ContextState::of(*this).set_handler(id, std::move(handler));
}

Request Context::send(Peer to, HandlerId id, const ConstBuffer& data) {
  return ContextState::of(*this).start_send(to, id, data);
}

void Context::post(Peer to, HandlerId id, const ConstBuffer& data) {
  ContextState::of(*this).start_post(to, id, data);
}

bool Context::has_room(Peer peer) {
  return ContextState::of(*this).room_toward(peer);
}

void Context::flush() {
  ContextState::of(*this).await_all(ContextState::kForever);
}

void Context::flush(Peer peer) {
  ContextState::of(*this).await_all(peer, ContextState::kForever);
}

bool Context::flush_for(Timeout timeout) {
  return ContextState::of(*this).await_all(timeout.length());
}

bool Context::flush_for(Peer peer, Timeout timeout) {
  return ContextState::of(*this).await_all(peer, timeout.length());
}

size_t Context::progress() {
  return ContextState::of(*this).poll();
}

size_t Context::progress_for(Timeout timeout) {
  return ContextState::of(*this).poll_for(timeout.length());
}

}  // namespace weft
