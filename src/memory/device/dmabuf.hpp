// A dmabuf need not have an address in this process.
#pragma once

#include "base/libfabric_compat.hpp"
#include "memory/device/device.hpp"

namespace weft::memory::device {

// Tries in turn: the GPU runtime that knows the base address, a mapping for the CPU, and importing
// it into a GPU runtime. The caller may close its descriptor afterwards.
class DmabufView {
 public:
  // `importer`, if not null, is tried before the CPU. Throws Error.
  DmabufView(const compat::MrDmabuf& range, Device* importer);
  ~DmabufView();

  // The first byte of the range: tagged, unless it is pinned host memory.
  std::byte* data() const { return data_; }

 private:
  Descriptor fd_;
  Device* importer_ = nullptr;  // of the mapping, if one was made
  void* mapping_ = nullptr;
  std::byte* data_ = nullptr;
};

}  // namespace weft::memory::device
