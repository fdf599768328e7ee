#include "link/shm/direct_copy.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/unix_socket.hpp"
#include "link/shm/control_socket.hpp"
#include "memory/segments.hpp"

namespace weft::link::shm {
namespace {

constexpr Duration kRevocationPause = 50us;

// A peer that the scheduler keeps from finishing a copy of a few hundred microseconds for this long
// is as good as gone.
constexpr Duration kLongestRevocation = 2s;

// In a remote buffer's key.
constexpr uint64_t kListBit = uint64_t{1} << 62;

using PieceList = memory::SegmentList<kMaxListPieces>;

// Shorter than asked for if the list is.
PieceList cut(const ListRange& range) {
  PieceList result;
  size_t skip = range.offset;
  for (const iovec& piece : range.pieces) {
    const size_t skipped = std::min(skip, piece.iov_len);
    skip -= skipped;
    if (const size_t size = std::min(piece.iov_len - skipped, range.size - result.size()))
      result.add({static_cast<std::byte*>(piece.iov_base) + skipped, size});
  }
  return result;
}

void publish(SharedList& list, Pieces pieces) {
  for (size_t i = 0; i < pieces.size(); ++i) {
    list[i].address.store(reinterpret_cast<uintptr_t>(pieces[i].iov_base),
                          std::memory_order_relaxed);
    list[i].size.store(pieces[i].iov_len, std::memory_order_relaxed);
  }
}

}  // namespace

DirectCopy::DirectCopy(Side own, Side peers, const Descriptor& socket)
    : own_(own),
      peers_(peers),
      socket_(&socket),
      peer_(unix_socket::peer_of_same_user(socket).value_or(0)) {}

wire::RemoteBuffer DirectCopy::expose_buffer(ConstBytes memory) {
  if (peer_ == 0) return {};
  has_exposed_ = true;
  return {reinterpret_cast<uintptr_t>(memory.data()), own_.guard->revocations.load() + 1};
}

wire::RemoteBuffer DirectCopy::expose_list(Pieces pieces) {
  static_assert(std::tuple_size_v<ExposedLists> == 8 * sizeof taken_slots_);
  if (peer_ == 0 || ~taken_slots_ == 0) return {};
  const auto slot = static_cast<size_t>(std::countr_one(taken_slots_));
  taken_slots_ |= 1U << slot;
  publish((*own_.lists)[slot], pieces);
  return {slot, expose_buffer({}).key | kListBit};
}

void DirectCopy::unexpose_buffer(const wire::RemoteBuffer& buffer) {
  if ((buffer.key & kListBit) != 0) taken_slots_ &= ~(1U << buffer.address);
}

void DirectCopy::revoke_buffers() {
  if (!std::exchange(has_exposed_, false)) return;
  CmaGuard& guard = *own_.guard;
  ++guard.revocations;
  const uint64_t copy = guard.copies.load();
  if (copy % 2 == 0) return;
  // From the end, so that a kernel which reads them meanwhile sees no piece behind an empty one.
  for (size_t i = guard.pieces.size(); i-- != 0;) guard.pieces[i].size.store(0);
  const Time deadline = Clock::now() + kLongestRevocation;
  while (guard.copies.load() == copy && !hung_up(*socket_) && Clock::now() < deadline) {
    std::this_thread::sleep_for(kRevocationPause);
  }
}

bool DirectCopy::copy(const wire::RemoteBuffer& buffer, ConstBytes local, Call call) {
  const iovec theirs{reinterpret_cast<void*>(buffer.address), local.size()};
  const iovec own{const_cast<std::byte*>(local.data()), local.size()};
  return copy(buffer.key, {&theirs, 1}, {&own, 1}, call);
}

bool DirectCopy::copy(const wire::RemoteBuffer& list, const ListRange& local, Call call) {
  if (peer_ == 0 || (list.key & kListBit) == 0 || list.address >= peers_.lists->size())
    return false;
  // What an older list has left behind this one's end is beyond the range.
  std::array<iovec, kMaxListPieces> theirs;
  std::ranges::transform((*peers_.lists)[list.address], theirs.begin(), [](const auto& piece) {
    return iovec{reinterpret_cast<void*>(piece.address.load(std::memory_order_relaxed)),
                 piece.size.load(std::memory_order_relaxed)};
  });
  return copy(list.key & ~kListBit, cut({theirs, local.offset, local.size}).segments(),
              cut(local).segments(), call);
}

bool DirectCopy::copy(uint64_t key, Pieces remote, Pieces local, Call call) {
  // Once the peer is gone, its process id may be another's.
  if (peer_ == 0 || hung_up(*socket_)) return false;
  CmaGuard& guard = *peers_.guard;
  publish(guard.pieces, remote);
  ++guard.copies;
  ssize_t copied = 0;
  if (guard.revocations.load() + 1 == key) {
    copied = call(peer_, local.data(), local.size(),
                  reinterpret_cast<const iovec*>(guard.pieces.data()), remote.size(), 0);
  }
  const int error = copied < 0 ? errno : 0;
  ++guard.copies;
  // EFAULT is about these pages, such as a device's. Anything else would happen again.
  if (error != 0 && error != EFAULT) {
    log::info("large local transfers go through shared memory: a direct copy gave \"{}\"",
              errno_text(error));
    peer_ = 0;
  }
  return copied == static_cast<ssize_t>(size_of(local)) && guard.revocations.load() + 1 == key;
}

bool DirectCopy::read(const wire::RemoteBuffer& from, Bytes into) {
  return copy(from, into, process_vm_readv);
}

bool DirectCopy::write(const wire::RemoteBuffer& to, ConstBytes from) {
  return copy(to, from, process_vm_writev);
}

bool DirectCopy::read(const wire::RemoteBuffer& from, const ListRange& into) {
  return copy(from, into, process_vm_readv);
}

bool DirectCopy::write(const wire::RemoteBuffer& to, const ListRange& from) {
  return copy(to, from, process_vm_writev);
}

}  // namespace weft::link::shm
