#include "client/context/context_state.hpp"

#include "client/fabric/provider_choice.hpp"

namespace weft::client {
namespace {

// Handlers and callbacks cannot wait for room, so they may queue this many times the depth.
constexpr size_t kHandlerDepthFactor = 16;

ConstBytes span_of(const ConstBuffer& buffer) {
  return {buffer.data(), buffer.size()};
}

void check_buffer(const ConstBuffer& buffer) {
  if (buffer.data() == nullptr && buffer.size() != 0) [[unlikely]] {
    fail(Code::kInvalidArgument, "a null buffer cannot hold {} bytes", buffer.size());
  }
}

}  // namespace

ContextState::ContextState(const OpenDomain& domain, size_t index, const Options& options,
                           std::vector<std::byte> address, PeerRegistry& peers,
                           Registrar& registrar)
    : domain_(domain),
      queue_(domain.endpoints()[index].queue),
      index_(index),
      one_sided_(has_mode(options.mode, Mode::kOneSided)),
      two_sided_(has_mode(options.mode, Mode::kTwoSided)),
      queue_depth_(options.queue_depth),
      peer_timeout_(options.peer_timeout.length()),
      address_(std::move(address)),
      registrar_(registrar),
      plain_buffers_(!registrar.needs_local_mr() && !registrar.device_memory()),
      routes_(peers),
      requests_(new RequestPool(*this, registrar, index, one_sided_)),
      rma_(domain, domain.endpoints()[index], *requests_, routes_),
      frames_(domain, index, registrar, routes_),
      sender_(domain, address_, frames_, *requests_, routes_),
      receiver_(domain, AddressRecord::decode(address_).transport, peer_timeout_, frames_, routes_,
                exceptions_) {}

void ContextState::open() {
  if (two_sided_) frames_.open_receives();
}

inline PeerRoute& ContextState::route_with_room(Peer peer) {
  PeerRoute& route = routes_.to(peer);
  if (route.unfinished < queue_depth_) [[likely]]
    return route;
  if (!dispatching_) return await_room(peer);
  if (route.unfinished / kHandlerDepthFactor >= queue_depth_) {
    fail(Code::kBusy,
         "{} operations toward {} are unfinished, and a handler or callback cannot wait",
         route.unfinished, route.record->label);
  }
  return route;
}

bool ContextState::room_toward(Peer peer) {
  PeerRoute& route = routes_.to(peer);
  if (route.unfinished < queue_depth_) return true;
  sender_.ask_to_confirm(route);
  return false;
}

inline void ContextState::check_access(const RemoteRegion& region, size_t offset, size_t size,
                                       Access needed) const {
  const auto wanted = static_cast<uint32_t>(needed);
  if (size <= region.size_ && offset <= region.size_ - size && (region.access_ & wanted) == wanted)
      [[likely]] {
    return;
  }
  if (region.peer_ == Peer()) fail(Code::kUnknownPeer, "the remote region is empty");
  if ((region.access_ & wanted) != wanted) {
    fail(Code::kAccessDenied, "the remote region was registered without Access::{}",
         needed == Access::kRemoteRead    ? "kRemoteRead"
         : needed == Access::kRemoteWrite ? "kRemoteWrite"
                                          : "kRemoteReadWrite");
  }
  fail(Code::kOutOfRange, "{} bytes at offset {} are outside the remote region, which has {}", size,
       offset, region.size_);
}

// Empty if the buffer needs no registration.
[[gnu::noinline]] MrRef ContextState::register_local(const ConstBuffer& local, uint64_t right,
                                                     bool& on_device) {
  const RegionState* region = local.region_;
  if (region != nullptr && region->registrar.get() != &registrar_) region = nullptr;
  BufferLocation location;
  if (registrar_.device_memory()) {
    location = region != nullptr ? region->location : BufferLocation::of(span_of(local));
  }
  on_device = location.on_device();
  const bool needed = on_device || (registrar_.needs_local_mr() && local.size() > kCopiedSize);
  if (!needed || local.size() == 0) return {};
  if (region != nullptr && (region->rights & right) != 0) return region->mr.share();
  return registrar_.acquire(span_of(local), right, location, Caching::kLocalOnly);
}

[[gnu::always_inline]] inline RequestState& ContextState::start_transfer(RequestType type,
                                                                         const RemoteRegion& region,
                                                                         size_t offset,
                                                                         const ConstBuffer& local) {
  const bool is_put = type == RequestType::kPut;
  check_buffer(local);
  check_access(region, offset, local.size(), is_put ? Access::kRemoteWrite : Access::kRemoteRead);
  // While route_with_room waits, a handler may destroy the caller's `region`.
  const uint64_t address = region.base_ + offset;
  const uint64_t key = region.key_;
  PeerRoute& route = route_with_room(region.peer_);
  bool on_device = false;
  MrRef mr =
      plain_buffers_ ? MrRef() : register_local(local, is_put ? FI_WRITE : FI_READ, on_device);

  RequestState& transfer = requests_->start(type, route, local.size());
  transfer.remote_address = address;
  transfer.key = key;
  auto* const callers = const_cast<std::byte*>(local.data());
  if (local.size() <= kCopiedSize && !on_device) {
    transfer.data = transfer.own_bytes.data();
    transfer.data_descriptor = transfer.descriptor;
    transfer.copy_to = callers;
    if (is_put) copy_bytes(transfer.data, callers, local.size());
  } else {
    transfer.data = callers;
    transfer.data_descriptor = mr ? mr.as<FabricRegistration>().descriptor(index_) : nullptr;
    transfer.copy_to = nullptr;
    if (mr) {
      transfer.mr = std::move(mr);
      transfer.needs_cleanup = true;
    }
  }
  if (local.size() == 0) [[unlikely]] {
    requests_->finish(transfer);
  } else {
    rma_.start(transfer);
  }
  return transfer;
}

Request ContextState::start_put(const RemoteRegion& to, size_t offset, const ConstBuffer& source) {
  return Request(start_transfer(RequestType::kPut, to, offset, source));
}

Request ContextState::start_get(const RemoteRegion& from, size_t offset,
                                const Buffer& destination) {
  return Request(start_transfer(RequestType::kGet, from, offset, destination));
}

Request ContextState::start_atomic(RequestType type, const RemoteRegion& region, size_t offset,
                                   size_t size, uint64_t value, uint64_t expected) {
  check_access(region, offset, size, Access::kRemoteReadWrite);
  if (((region.misalignment_ + offset) & (size - 1)) != 0) {
    fail(Code::kInvalidArgument,
         "the {}-byte word at offset {} of the remote region is not aligned", size, offset);
  }
  const uint64_t address = region.base_ + offset;
  const uint64_t key = region.key_;
  RequestState& atomic = requests_->start(type, route_with_room(region.peer_), size);
  atomic.remote_address = address;
  atomic.key = key;
  const auto place = [&](size_t where, uint64_t word) {
    std::byte* to = &atomic.own_bytes[where];
    size == 4 ? store(to, static_cast<uint32_t>(word)) : store(to, word);
  };
  place(RequestState::kOperand, value);
  place(RequestState::kExpected, expected);
  rma_.start(atomic);
  return Request(atomic);
}

[[gnu::always_inline]] inline RequestState& ContextState::start_message(RequestType type, Peer to,
                                                                        HandlerId id,
                                                                        const ConstBuffer& data) {
  check_buffer(data);
  if (!two_sided_) [[unlikely]]
    fail(Code::kUnsupported, "a transport in Mode::kOneSided has no messages");
  if (registrar_.device_memory() && BufferLocation::of(span_of(data)).on_device()) [[unlikely]]
    fail(Code::kUnsupported, "a message must be in host memory: use put for device memory");
  PeerRoute& route = route_with_room(to);
  if (!route.stream.hello_sent && !route.record->address.takes_messages) [[unlikely]] {
    fail(Code::kUnsupported, "{} is in Mode::kOneSided, and takes no messages",
         route.record->label);
  }

  RequestState& message = requests_->start(type, route, data.size());
  message.handler = id;
  if (data.size() <= kCopiedSize) {
    message.data = message.own_bytes.data();
    copy_bytes(message.data, data.data(), data.size());
  } else if (type == RequestType::kSend) {
    message.data = const_cast<std::byte*>(data.data());
  } else {
    message.needs_cleanup = true;
    try {
      message.long_copy.assign(data.data(), data.data() + data.size());
    } catch (...) {
      requests_->finish(message);
      throw;
    }
    message.data = message.long_copy.data();
  }
  sender_.start(message);
  return message;
}

Request ContextState::start_send(Peer to, HandlerId id, const ConstBuffer& data) {
  return Request(start_message(RequestType::kSend, to, id, data));
}

void ContextState::start_post(Peer to, HandlerId id, const ConstBuffer& data) {
  start_message(RequestType::kPost, to, id, data);
}

void ContextState::set_handler(HandlerId id, AmReceiver::Handler handler) {
  if (!two_sided_) fail(Code::kUnsupported, "a transport in Mode::kOneSided has no handlers");
  receiver_.set_handler(id, std::move(handler));
}

}  // namespace weft::client
