#include "cli/common/test_buffer.hpp"

#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/libfabric_compat.hpp"
#include "base/padded.hpp"
#include "cli/common/text.hpp"
#include "memory/device/copy_stream.hpp"
#include "memory/device/dmabuf.hpp"
#include "memory/device/library.hpp"

namespace weft::cli {
namespace {

std::byte* map_buffer(size_t size, int flags, int fd) {
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags | MAP_POPULATE, fd, 0);
  if (mapped == MAP_FAILED) throw_errno("cannot allocate " + format_size(size));
  return static_cast<std::byte*>(mapped);
}

memory::device::Device& open_device(const MemoryChoice& choice) {
  using namespace memory::device;
  const Vendor* vendor = find_vendor(choice.iface);
  DeviceNumber number;
  if (choice.device != MemoryChoice::kUnset) number.device = choice.device;
  if (choice.subdevice != MemoryChoice::kUnset) number.subdevice = choice.subdevice;
  return (vendor != nullptr ? open_runtime(*vendor) : open_any_runtime()).device(number);
}

}  // namespace

TestBuffer::TestBuffer(const MemoryChoice& choice, size_t size) : size_(size) {
  if (choice.location == Location::kMalloc) {
    data_ = map_buffer(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  } else if (choice.location == Location::kUdmabuf) {
    map_udmabuf();
  } else {
    device_ = &open_device(choice);
    if (choice.device != MemoryChoice::kUnset) device_number_ = static_cast<int>(choice.device);
    if (choice.location == Location::kDevice) kind_ = memory::device::Kind::kDevice;
    if (choice.location == Location::kShared) kind_ = memory::device::Kind::kShared;
    try {
      data_ = static_cast<std::byte*>(device_->allocate(kind_, size));
    } catch (const Error& error) {
      throw Error(error.code(), "cannot allocate " + format_size(size) + " on " + device_->name() +
                                    ": " + error.what());
    }
  }
}

TestBuffer::~TestBuffer() {
  if (device_ != nullptr) {
    device_->free(kind_, data_);
  } else {
    munmap(data_, size_);
  }
}

void TestBuffer::map_udmabuf() {
  const Descriptor maker =
      Descriptor::open([] { return open("/dev/udmabuf", O_RDWR | O_CLOEXEC); });
  if (!maker) throw_errno("cannot open /dev/udmabuf");
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t whole_pages = (size_ + page - 1) / page * page;
  const Descriptor pages =
      Descriptor::open([] { return memfd_create("udmabuf", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!pages || ftruncate(pages.get(), static_cast<off_t>(whole_pages)) != 0 ||
      fcntl(pages.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    throw_errno("cannot allocate " + format_size(size_));
  }
  udmabuf_create request{.memfd = static_cast<uint32_t>(pages.get()),
                         .flags = UDMABUF_FLAGS_CLOEXEC,
                         .size = whole_pages};
  udmabuf_ = Descriptor::open([&] { return ioctl(maker.get(), UDMABUF_CREATE, &request); });
  if (!udmabuf_) {
    throw_errno("cannot make a udmabuf of " + format_size(size_) +
                " (see /sys/module/udmabuf/parameters/size_limit_mb)");
  }
  data_ = map_buffer(size_, MAP_SHARED, pages.get());
}

void TestBuffer::write(size_t offset, ConstBytes from) const {
  if (on_device()) return memory::device::upload(device_->tag_pointer(data_) + offset, from);
  copy_bytes(data_ + offset, from.data(), from.size());
}

void TestBuffer::read(size_t offset, Bytes to) const {
  if (on_device()) return memory::device::download(to, device_->tag_pointer(data_) + offset);
  copy_bytes(to.data(), data_ + offset, to.size());
}

memory::device::Dmabuf TestBuffer::export_dmabuf() const {
  if (udmabuf_) return {memory::device::duplicate(udmabuf_.get())};
  if (device_ == nullptr) throw Error(EINVAL, "malloc memory has no dmabuf");
  try {
    return device_->export_dmabuf(data_, size_);
  } catch (const Error& error) {
    throw Error(error.code(),
                device_->name() + " gives no dmabuf for this memory: " + error.what());
  }
}

ofi::Fid<fid_mr> TestBuffer::register_with(fid_domain* domain, const fi_info& entry,
                                           fid_ep* endpoint, const Request& request) const {
  const iovec segment{data_, size_};
  Padded<fi_mr_attr> padded{{.mr_iov = &segment, .iov_count = 1, .access = request.access}};
  fi_mr_attr& attr = padded.known;
  attr.requested_key = request.key;
  if (device_ != nullptr && (entry.caps & FI_HMEM) != 0) {
    attr.iface = device_->runtime().iface();
    attr.device.cuda = device_number_;  // every runtime's member is an int in this place
  }
  compat::MrDmabuf range{};
  if (const memory::device::Dmabuf* dmabuf = request.dmabuf) {
    range = {dmabuf->fd.get(), dmabuf->offset, size_, data_ - dmabuf->offset};
    attr.mr_iov = reinterpret_cast<const iovec*>(&range);
  }
  const uint64_t flags = request.dmabuf != nullptr ? compat::kMrDmabuf : 0;
  auto region = ofi::open<fid_mr>(
      request.call, {}, [&](auto out) { return fi_mr_regattr(domain, &attr, flags, out); });
  if ((entry.domain_attr->mr_mode & FI_MR_ENDPOINT) != 0) ofi::bind_region(region.get(), endpoint);
  return region;
}

uint32_t dmabuf_api_version() {
  return std::min<uint32_t>(fi_version(), compat::kMrDmabufVersion);
}

}  // namespace weft::cli
