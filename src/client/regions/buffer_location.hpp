#pragma once

#include <rdma/fi_domain.h>

#include <cstdint>

#include "base/bytes.hpp"

namespace weft::client {

struct BufferLocation {
  fi_hmem_iface iface = FI_HMEM_SYSTEM;
  int device = 0;
  uint64_t allocation = 0;  // never given twice by the device's runtime, or 0 if it cannot tell

  bool on_device() const { return iface != FI_HMEM_SYSTEM; }

  // Asks the GPU runtimes that the process has loaded. Throws Exception if the buffer runs past the
  // end of a device's allocation.
  static BufferLocation of(ConstBytes buffer);
};

}  // namespace weft::client
