#include <weft/transport.hpp>

#include "client/transport_state.hpp"

namespace weft {

// A field that is added to Options may be read only if `options_size` covers it.
Transport::Transport(Job* job, const Options& options, size_t options_size) {
  if (options_size > sizeof options) {
    client::fail(Code::kUnsupported, "the program was built for a newer libweft than this one");
  }
  if (options_size < sizeof options) {  // no version had fewer fields
    client::fail(Code::kUnsupported,
                 "the program's Options has {} bytes, and libweft's {}: was it built with another "
                 "kind of std::string?",
                 options_size, sizeof options);
  }
  state_ = client::TransportState::open(options, job != nullptr ? job->launcher() : nullptr);
}

Transport::Transport(Transport&&) noexcept = default;
Transport& Transport::operator=(Transport&&) noexcept = default;
Transport::~Transport() = default;

client::TransportState& Transport::state() const {
  if (state_ == nullptr) client::fail(Code::kInvalidArgument, "the transport was moved from");
  return *state_;
}

Context& Transport::context(size_t index) {
  return state().context(index);
}

Peer Transport::add_peer(ConstBytes address) {
  return state().peers().add(address);
}

Peer Transport::peer(uint32_t rank, size_t context) {
  return state().peer_of_rank(rank, context);
}

void Transport::remove_peer(Peer peer) {
  state().peers().remove(peer);
}

Region Transport::register_memory(Buffer memory, Access access, Caching caching) {
  return state().register_memory(memory, access, caching);
}

RemoteRegion Transport::attach(Peer owner, ConstBytes handle) {
  return state().attach(owner, handle);
}

const Limits& Transport::limits() const {
  return state().limits();
}

const std::string& Transport::provider() const {
  return state().provider();
}

const std::string& Transport::nic() const {
  return state().nic();
}

const std::string& Transport::nic_reason() const {
  return state().nic_reason();
}

}  // namespace weft
