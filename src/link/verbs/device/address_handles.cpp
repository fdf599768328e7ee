#include "link/verbs/device/address_handles.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace weft::link::verbs {

ibv_ah_attr AddressHandles::ah_attr_for(const wire::Address& peer) const {
  ibv_ah_attr attributes = own_end_;
  attributes.grh.dgid = load<ibv_gid>(peer.host.data());
  attributes.dlid = peer.port;
  return attributes;
}

HandleRef AddressHandles::get(const wire::Address& peer) {
  const wire::Address port = peer.with_port(peer.port);  // without queue pair and qkey
  const std::lock_guard lock(mutex_);
  if (const auto known = by_port_.find(port); known != by_port_.end()) {
    if (HandleRef handle = known->second.lock()) return handle;
  }
  HandleRef handle = make(port);
  by_port_[port] = handle;
  return newest_[made_++ % newest_.size()] = handle;
}

HandleRef AddressHandles::make(const wire::Address& port) {
  ibv_ah_attr ah_attr = ah_attr_for(port);
  ibv_ah* made = library().create_ah(pd_, &ah_attr);
  if (made == nullptr && errno == ENOMEM) {
    const size_t before = by_port_.size();
    newest_ = {};
    errno = ENOMEM;
    if (by_port_.size() < before) made = library().create_ah(pd_, &ah_attr);
  }
  if (made == nullptr && errno == ENOMEM) {
    throw Error(ENOMEM, fmt::format("no address handle for {}: the device's table is full, and "
                                    "this domain has {} in it",
                                    port.host_text(), by_port_.size()));
  }
  if (made == nullptr) {
    const int code = errno == 0 ? EIO : errno;
    throw Error(
        code,
        fmt::format(
            "no address handle for {}: ibv_create_ah: {}{}", port.host_text(), errno_text(code),
            efa_ && code == EINVAL ? "; is it an EFA device in the same availability zone?" : ""));
  }
  AddressHandle fresh{VerbsPtr<ibv_ah>(made)};
  if (efa_) {
    efadv_ah_attr attributes{};
    check(library().efa_query_ah(made, &attributes, sizeof attributes), "efadv_query_ah");
    fresh.number = attributes.ahn;
  }
  const auto drop = [this, port](const AddressHandle* handle) {
    const std::lock_guard lock(mutex_);
    // Another thread may have made a successor while this one waited for the lock.
    const auto known = by_port_.find(port);
    if (known != by_port_.end() && known->second.expired()) by_port_.erase(known);
    delete handle;
  };
  return {new AddressHandle(std::move(fresh)), drop};
}

}  // namespace weft::link::verbs
