// The dmabuf_reg kernel module, through which RDMA drivers that know only peer memory can register
// a dmabuf by its address.
#pragma once

#include "cli/common/test_buffer.hpp"

namespace weft::cli::mr_reg {

// Keeps a buffer in the registry while it lives.
class RegistryEntry {
 public:
  // Throws Error.
  explicit RegistryEntry(const TestBuffer& buffer);
  ~RegistryEntry();

 private:
  Descriptor registry_;
  memory::device::Dmabuf dmabuf_;
};

}  // namespace weft::cli::mr_reg
