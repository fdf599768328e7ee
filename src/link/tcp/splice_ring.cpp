#include "link/tcp/splice_ring.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.hpp"
#include "base/resources.hpp"
#include "base/signals.hpp"
#include "memory/segments.hpp"

// Splices go through syscall(), since the C library's wrappers are cancellation points.

namespace weft::link::tcp {
namespace {

constexpr size_t kLongestUncorked = 128 * kKiB;

constexpr size_t kHugePage = 2 * kMiB;
constexpr size_t kMapped = SpliceRing::kSize + kHugePage;

long splice_to(const Descriptor& pipe, int socket, size_t size, bool more) {
  return syscall(SYS_splice, pipe.get(), nullptr, socket, nullptr, size,
                 SPLICE_F_NONBLOCK | (more ? SPLICE_F_MORE : 0));
}

long splice_from(Bytes memory, const Descriptor& pipe) {
  const iovec piece{memory.data(), memory.size()};
  return syscall(SYS_vmsplice, pipe.get(), &piece, 1, SPLICE_F_NONBLOCK);
}

void set_cork(int socket, int value) {
  setsockopt(socket, IPPROTO_TCP, TCP_CORK, &value, sizeof value);
}

}  // namespace

SpliceRing::SpliceRing() {
  {
    const ForkBarrier barrier;
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno("making a pipe");
    pipe_out_ = Descriptor::open([&] { return ends[0]; });
    pipe_in_ = Descriptor::open([&] { return ends[1]; });
  }
  require_headroom(pipe_in_);
  if (fcntl(pipe_in_.get(), F_SETPIPE_SZ, kChunk) < 0) throw_errno("enlarging a pipe");
  if (splice_from({}, pipe_in_) != 0 || splice_to(pipe_out_, pipe_in_.get(), 0, false) != 0)
    throw_errno("splicing");
  mapping_ = mmap(nullptr, kMapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping_ == MAP_FAILED) throw_errno("mapping a ring");
  memory_ = static_cast<std::byte*>(mapping_) + -reinterpret_cast<uintptr_t>(mapping_) % kHugePage;
  madvise(memory_, kSize, MADV_HUGEPAGE);
}

SpliceRing::~SpliceRing() {
  munmap(mapping_, kMapped);
}

long SpliceRing::write(int socket, uint64_t offset, Pieces pieces, bool more) {
  const size_t size = size_of(pieces);
  const bool in_place = size != 0 && pieces.back().iov_base == place(offset).data();
  size_t done = 0;
  int error = 0;
  {
    const SigpipeBlocked blocked;  // splice has no MSG_NOSIGNAL
    // The kernel splices 16 pages at a time, and would send each such run's end as a short segment.
    const bool corks = size > kLongestUncorked;
    if (corks) set_cork(socket, 1);
    while (error == 0 && (held_ != 0 || done < size)) {
      if (held_ == 0) {
        const uint64_t at = offset + done;
        const Bytes chunk = place(at).first(std::min(size - done, kChunk - at % kChunk));
        if (!in_place) memory::gather_streaming(pieces, done, chunk);
        const long filled = splice_from(chunk, pipe_in_);
        if (filled <= 0) error = ENOMEM;
        done += held_ = static_cast<size_t>(std::max(filled, 0L));
      }
      if (error == 0) error = flush(socket, more || done < size);
    }
    if (corks) set_cork(socket, 0);
    if (error != 0) blocked.discard();
  }
  errno = error;
  return error == 0 || (error == EAGAIN && done != 0) ? static_cast<long>(done) : -1;
}

// Returns an errno, or 0 if nothing is held any more.
int SpliceRing::flush(int socket, bool more) {
  const long sent = splice_to(pipe_out_, socket, held_, more);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) return errno;
  held_ -= static_cast<size_t>(std::max(sent, 0L));
  return held_ == 0 ? 0 : EAGAIN;
}

}  // namespace weft::link::tcp
