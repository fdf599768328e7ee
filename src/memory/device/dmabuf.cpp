#include "memory/device/dmabuf.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "memory/device/library.hpp"
#include "memory/device/runtimes.hpp"

namespace weft::memory::device {
namespace {

// The CPU, as a device whose memory is the dmabufs that it has mapped. Those cannot pass for host
// memory: the exporter must hear of each access, and neither another process nor a NIC can pin them
// by address.
class CpuMapper final : public Runtime, public Device {
 public:
  static CpuMapper& instance() {
    static auto* const mapper = new CpuMapper;
    return *mapper;
  }

  std::optional<Allocation> describe(const void* address) override {
    const std::optional<Mapping> mapping = find(address);
    if (!mapping) return std::nullopt;
    return Allocation{Kind::kDevice, this, mapping->range, mapping->id};
  }

  std::unique_ptr<Copier> make_copier() override { return std::make_unique<CpuCopier>(); }

  void* allocate(Kind /*kind*/, size_t size) override { return new std::byte[size]; }
  void free(Kind /*kind*/, void* address) noexcept override {
    delete[] static_cast<std::byte*>(address);
  }

  Dmabuf export_dmabuf(const void* address, size_t /*size*/) override {
    const std::optional<Mapping> mapping = find(address);
    if (!mapping) throw Error(EFAULT, "the dmabuf's region has been closed");
    return {duplicate(mapping->fd), reinterpret_cast<uintptr_t>(address) - mapping->range.begin};
  }

  // `fd` must stay open until the release.
  void* import_dmabuf(int fd, size_t size) override {
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) throw_errno("it cannot be mapped");
    const Range range = Range::of(address, size);
    const std::lock_guard lock(mutex_);
    mappings_[range.end] = {range, fd, ++last_id_};
    return address;
  }

  void release_dmabuf(void* address) noexcept override {
    const std::lock_guard lock(mutex_);
    const auto found = mappings_.upper_bound(reinterpret_cast<uintptr_t>(address));
    munmap(address, found->second.range.size());
    mappings_.erase(found);
  }

 private:
  struct Mapping {
    Range range;
    int fd;
    uint64_t id;
  };

  struct CpuCopier final : Copier {
    void start(void* to, const void* from, size_t size) override {
      const std::optional<Mapping> written = instance().find(to);
      const std::optional<Mapping> mapping = written ? written : instance().find(from);
      if (!mapping) throw Error(EFAULT, "the dmabuf's region has been closed");
      // A write may cover part of a cache line, so it reads as well.
      const uint64_t access = written ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ;
      sync_dmabuf(mapping->fd, DMA_BUF_SYNC_START | access);
      std::memcpy(to, from, size);
      sync_dmabuf(mapping->fd, DMA_BUF_SYNC_END | access);
    }
    bool finished() override { return true; }
  };

  CpuMapper()
      : Runtime(FI_HMEM_SYSTEM, "dmabuf"), Device(static_cast<Runtime&>(*this), "a dmabuf") {}

  static void sync_dmabuf(int fd, uint64_t flags) {
    dma_buf_sync sync{flags};
    while (ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync) != 0) {
      if (errno != EINTR && errno != EAGAIN) throw_errno("DMA_BUF_IOCTL_SYNC");
    }
  }

  std::optional<Mapping> find(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto found = mappings_.upper_bound(reinterpret_cast<uintptr_t>(address));
    if (found == mappings_.end() || !found->second.range.contains(Range::of(address, 1))) return {};
    return found->second;
  }

  void initialize() override {}
  size_t device_count() override { return 1; }
  Device* find_device(const DeviceNumber& /*number*/) override { return this; }

  std::mutex mutex_;
  std::map<uintptr_t, Mapping> mappings_;  // by their ends
  uint64_t last_id_ = 0;
};

size_t checked_size(int fd, const compat::MrDmabuf& range) {
  struct statfs system {};
  if (fstatfs(fd, &system) != 0 || system.f_type != DMA_BUF_MAGIC) {
    throw Error(EINVAL, fmt::format("descriptor {} is not a dmabuf", range.fd));
  }
  const off_t end = lseek(fd, 0, SEEK_END);
  if (end < 0) throw_errno("cannot learn the dmabuf's size");
  const auto size = static_cast<size_t>(end);
  if (range.offset > size || range.len > size - range.offset) {
    throw Error(EINVAL, fmt::format("{} bytes at offset {} run past the end of a dmabuf of {}",
                                    range.len, range.offset, size));
  }
  return size;
}

std::vector<Device*> importers(Device* first) {
  std::vector<Device*> devices{&CpuMapper::instance()};
  if (first != nullptr) devices.insert(devices.begin(), first);
  for (const Vendor& vendor : kVendors) {
    // CUDA imports none, and would make a context on each device to say so.
    Runtime* runtime = vendor.iface == FI_HMEM_CUDA ? nullptr : loaded_runtime(vendor);
    for (uint32_t number = 0; runtime != nullptr && number < runtime->device_count(); ++number) {
      devices.push_back(&runtime->device({number}));
    }
  }
  return devices;
}

}  // namespace

DmabufView::DmabufView(const compat::MrDmabuf& range, Device* importer) : fd_(duplicate(range.fd)) {
  const size_t size = checked_size(fd_.get(), range);
  if (range.base_addr != nullptr) {
    std::byte* first = static_cast<std::byte*>(range.base_addr) + range.offset;
    if (describe(first)) {
      data_ = static_cast<std::byte*>(tag_if_device(first, range.len));
      return;
    }
  }
  std::string reasons;
  for (Device* device : importers(importer)) {
    try {
      device->index();
      mapping_ = device->import_dmabuf(fd_.get(), size);
      importer_ = device;
      data_ = device->tag_pointer(mapping_) + range.offset;
      return;
    } catch (const Error& error) {
      reasons += fmt::format("{}; ", error.what());
    }
  }
  throw Error(EOPNOTSUPP, fmt::format("cannot reach the bytes of dmabuf {}: {}give its address on "
                                      "the GPU as base_addr",
                                      range.fd, reasons));
}

DmabufView::~DmabufView() {
  if (importer_ != nullptr) importer_->release_dmabuf(mapping_);
}

}  // namespace weft::memory::device
