#include "cli/mr_reg/registry.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/error.hpp"

namespace weft::cli::mr_reg {
namespace {

constexpr unsigned long kRegistryIoctl = 1;
struct RegistryRequest {
  enum Operation : uint32_t { kAdd = 0, kRemoveByDescriptor = 2 };

  uint64_t base;
  uint64_t size;
  int32_t fd;
  Operation operation;
};

}  // namespace

RegistryEntry::RegistryEntry(const TestBuffer& buffer)
    : registry_(Descriptor::open([] { return open("/dev/dmabuf_reg", O_RDONLY | O_CLOEXEC); })) {
  if (!registry_) throw_errno("-R needs the dmabuf_reg kernel module: cannot open /dev/dmabuf_reg");
  dmabuf_ = buffer.export_dmabuf();
  RegistryRequest request{reinterpret_cast<uintptr_t>(buffer.data()) - dmabuf_.offset,
                          dmabuf_.offset + buffer.size(), dmabuf_.fd.get(), RegistryRequest::kAdd};
  if (ioctl(registry_.get(), kRegistryIoctl, &request) != 0) {
    throw_errno("/dev/dmabuf_reg refuses the buffer");
  }
}

RegistryEntry::~RegistryEntry() {
  RegistryRequest request{.fd = dmabuf_.fd.get(),
                          .operation = RegistryRequest::kRemoveByDescriptor};
  ioctl(registry_.get(), kRegistryIoctl, &request);
}

}  // namespace weft::cli::mr_reg
