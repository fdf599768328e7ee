#include "device/memory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/error.hpp"

namespace efa_model {
namespace {

// A pipe holds 16 pages, and a copy that is not aligned may need one more.
constexpr size_t kPipeLoad = 60 * weft::kKiB;

}  // namespace

std::unique_ptr<PinnedPages> PinnedPages::take(pid_t process, int ring, io_uring_params layout) {
  auto pins = std::make_unique<PinnedPages>();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return nullptr;
  pins->pipe_out_ = File(ends[0]);
  pins->pipe_in_ = File(ends[1]);
  const File owner(static_cast<int>(syscall(SYS_pidfd_open, process, 0)));
  pins->file_ = File(static_cast<int>(syscall(SYS_pidfd_getfd, owner.get(), ring, 0)));
  if (!pins->file_ || io_uring_queue_mmap(pins->file_.get(), &layout, &pins->ring_) != 0) {
    return nullptr;
  }
  pins->mapped_ = true;
  if (io_uring_register_buffers_sparse(&pins->ring_, kPinSlots) != 0) return nullptr;
  return pins;
}

PinnedPages::~PinnedPages() {
  if (!mapped_) return;
  ring_.ring_fd = file_.release();
  io_uring_queue_exit(&ring_);
}

bool PinnedPages::run(int opcode, const File& end, int slot, uint64_t address, size_t size) {
  io_uring_sqe* request = io_uring_get_sqe(&ring_);
  io_uring_prep_rw(opcode, request, end.get(), reinterpret_cast<void*>(address), size, 0);
  request->buf_index = slot;
  io_uring_cqe* result = nullptr;
  if (io_uring_submit(&ring_) != 1) return false;
  int error = 0;
  do {
    error = io_uring_wait_cqe(&ring_, &result);
  } while (error == -EINTR);
  if (error != 0) return false;
  const bool whole = result->res == static_cast<int>(size);
  io_uring_cqe_seen(&ring_, result);
  return whole;
}

bool PinnedPages::read(int slot, uint64_t address, weft::Bytes into) {
  for (size_t done = 0; done < into.size(); done += kPipeLoad) {
    const size_t size = std::min(kPipeLoad, into.size() - done);
    if (!run(IORING_OP_WRITE_FIXED, pipe_in_, slot, address + done, size) ||
        ::read(pipe_out_.get(), &into[done], size) != static_cast<ssize_t>(size)) {
      return false;
    }
  }
  return true;
}

bool PinnedPages::write(int slot, uint64_t address, weft::ConstBytes from) {
  for (size_t done = 0; done < from.size(); done += kPipeLoad) {
    const size_t size = std::min(kPipeLoad, from.size() - done);
    if (::write(pipe_in_.get(), &from[done], size) != static_cast<ssize_t>(size) ||
        !run(IORING_OP_READ_FIXED, pipe_out_, slot, address + done, size)) {
      return false;
    }
  }
  return true;
}

void PinnedPages::unpin(int slot) {
  const iovec nothing{};
  io_uring_register_buffers_update_tag(&ring_, slot, &nothing, nullptr, 1);
}

Region::Region(const RegisterRegion& description, pid_t process, PinnedPages* pins,
               const File& dmabuf)
    : description_(description),
      process_(process),
      pins_(description.pin_slot == kNotPinned ? nullptr : pins) {
  if (!dmabuf) return;
  struct stat status {};
  fstat(dmabuf.get(), &status);
  const auto size = static_cast<uint64_t>(status.st_size);
  if (description.length == 0 || description.address > size ||
      description.length > size - description.address) {
    throw weft::Error(EINVAL, "beyond the dmabuf");
  }
  const bool writable = (description.access & IBV_ACCESS_LOCAL_WRITE) != 0;
  dmabuf_ = map_shared<std::byte>(dmabuf, size, PROT_READ | (writable ? PROT_WRITE : 0));
  if (!dmabuf_) throw weft::Error(EINVAL, "not a dmabuf");
  description_.address += reinterpret_cast<uintptr_t>(dmabuf_.get());
  process_ = getpid();  // a file that has shrunk then gives an error and not a signal
}

Region::~Region() {
  if (pins_ != nullptr) pins_->unpin(description_.pin_slot);
}

bool Region::allows(uint32_t domain, uint64_t iova, uint64_t length, uint32_t access) const {
  const uint64_t offset = iova - description_.iova;
  return domain == description_.domain && (access & ~description_.access) == 0 &&
         offset <= description_.length && length <= description_.length - offset;
}

bool Region::read(uint64_t iova, weft::Bytes into) const {
  if (pins_ != nullptr) return pins_->read(description_.pin_slot, address_of(iova), into);
  const iovec here{into.data(), into.size()};
  const iovec there{reinterpret_cast<void*>(address_of(iova)), into.size()};
  return process_vm_readv(process_, &here, 1, &there, 1, 0) == static_cast<ssize_t>(into.size());
}

bool Region::write(uint64_t iova, weft::ConstBytes from) const {
  if (pins_ != nullptr) return pins_->write(description_.pin_slot, address_of(iova), from);
  const iovec here{const_cast<std::byte*>(from.data()), from.size()};
  const iovec there{reinterpret_cast<void*>(address_of(iova)), from.size()};
  return process_vm_writev(process_, &here, 1, &there, 1, 0) == static_cast<ssize_t>(from.size());
}

}  // namespace efa_model
