// What libweft needs beyond libfabric's calls. base/endpoint_options.hpp describes it.
#include "base/endpoint_options.hpp"
#include "provider/endpoint/endpoint.hpp"

namespace weft::provider {

int Endpoint::set_extension(int name, const void* value, size_t size) {
  switch (name) {
    case kOptionDisconnect:
      return disconnect_peer(value, size);
    case kOptionGuardedInject:
      return guarded_inject(value, size);
    case kOptionListWrite:
      return list_write(value, size);
    default:
      return -FI_ENOPROTOOPT;
  }
}

int Endpoint::list_write(const void* value, size_t size) {
  if (value == nullptr || size != sizeof(ListWrite)) return -FI_EINVAL;
  if (transmit_.worker == nullptr) return -FI_EOPBADSTATE;
  const auto write = load<ListWrite>(value);
  if (write.count == 0 || write.count > kMaxListPieces) return -FI_EINVAL;
  auto list = std::make_unique<engine::WriteList>(write.key);
  for (size_t i = 0; i < write.count; ++i) {
    const iovec& piece = write.pieces[i];
    if (piece.iov_len == 0 || piece.iov_len > engine::kMaxMessage - list->size()) return -FI_EINVAL;
    list->add(piece, write.addresses[i]);
  }
  const Worker::DataPathLock locked(worker());
  return worker().write_list(write.destination, std::move(list), write.context);
}

int Endpoint::disconnect_peer(const void* value, size_t size) {
  if (value == nullptr || size != sizeof(fi_addr_t) || connection_) return -FI_EINVAL;
  if (transmit_.worker == nullptr) return -FI_EOPBADSTATE;
  const Worker::DataPathLock locked(worker());
  const engine::Peer* peer = worker().peers().find(load<fi_addr_t>(value));
  if (peer == nullptr) return -FI_EINVAL;
  worker().disconnect(peer->name());
  return 0;
}

int Endpoint::guarded_inject(const void* value, size_t size) {
  if (value == nullptr || size != sizeof(GuardedInject)) return -FI_EINVAL;
  if (transmit_.worker == nullptr) return -FI_EOPBADSTATE;
  const auto inject = load<GuardedInject>(value);
  if (inject.size > engine::kMaxInject) return -FI_EMSGSIZE;
  const Worker::DataPathLock locked(worker());
  for (const Binding& binding : bindings_) {
    if (!binding.stream->failures.empty() || binding.stream->has_spilled()) return -FI_EAGAIN;
  }
  const iovec segment{const_cast<void*>(inject.data), inject.size};
  engine::OpRequest request{};
  request.buffer = {&segment, 1};
  request.size = inject.size;
  request.flags = FI_SEND | FI_MSG | FI_INJECT | engine::kFollowsWrites;
  return worker().send(inject.destination, request);
}

}  // namespace weft::provider
