#pragma once

#include "base/bytes.hpp"
#include "cli/common/memory_choice.hpp"
#include "memory/device/runtimes.hpp"
#include "ofi/objects.hpp"

namespace weft::cli {

class TestBuffer {
 public:
  // Throws Error.
  TestBuffer(const MemoryChoice& choice, size_t size);
  ~TestBuffer();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  memory::device::Device* device() const { return device_; }  // null unless a GPU runtime made it

  // Whether the bytes must be reached through the two calls below, which work on any kind.
  bool on_device() const { return device_ != nullptr && kind_ != memory::device::Kind::kHost; }
  void write(size_t offset, ConstBytes from) const;
  void read(size_t offset, Bytes to) const;

  // Throws Error if this memory has no dmabuf.
  memory::device::Dmabuf export_dmabuf() const;

  struct Request {
    uint64_t access;
    uint64_t key;
    const memory::device::Dmabuf* dmabuf = nullptr;  // to register in place of the address
    const char* call = "fi_mr_regattr";              // for the error's text
  };

  // `entry` is the domain's. Binds to `endpoint` under FI_MR_ENDPOINT. Throws ofi::CallError.
  ofi::Fid<fid_mr> register_with(fid_domain* domain, const fi_info& entry, fid_ep* endpoint,
                                 const Request& request) const;

  // The RMA address of the first byte.
  uint64_t rma_address(const fi_info& entry) const {
    return (entry.domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<uintptr_t>(data_)
                                                               : 0;
  }

 private:
  void map_udmabuf();

  size_t size_;
  std::byte* data_ = nullptr;
  memory::device::Device* device_ = nullptr;
  memory::device::Kind kind_ = memory::device::Kind::kHost;
  int device_number_ = 0;
  Descriptor udmabuf_;
};

// The API version to ask for: the first with FI_MR_DMABUF, if the loaded libfabric is that new.
uint32_t dmabuf_api_version();

}  // namespace weft::cli
