#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "link/verbs/library.hpp"
#include "wire/address.hpp"

namespace weft::link::verbs {

struct AddressHandle {
  VerbsPtr<ibv_ah> handle;
  uint16_t number = 0;  // on EFA, how completions name it
};
using HandleRef = std::shared_ptr<const AddressHandle>;

// One handle for each GID, shared by all who send there, since a device has room for few. It lives
// while it has a reference. Thread-safe.
class AddressHandles {
 public:
  // `own_end` has the local port and GID index.
  AddressHandles(ibv_pd* pd, const ibv_ah_attr& own_end, bool efa)
      : pd_(pd), own_end_(own_end), efa_(efa) {}

  ibv_ah_attr ah_attr_for(const wire::Address& peer) const;

  // Throws Error: ENOMEM if the device's table is full.
  HandleRef get(const wire::Address& peer);

 private:
  HandleRef make(const wire::Address& port);

  ibv_pd* pd_;
  ibv_ah_attr own_end_;
  bool efa_;
  std::recursive_mutex mutex_;  // a last reference may be dropped under it
  std::map<wire::Address, std::weak_ptr<const AddressHandle>> by_port_;

  // Making a handle is slow, and an unknown sender that has been answered will soon be back.
  std::array<HandleRef, 4> newest_;
  size_t made_ = 0;
};

}  // namespace weft::link::verbs
