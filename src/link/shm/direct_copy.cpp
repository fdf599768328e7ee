#include "link/shm/direct_copy.hpp"

#include <cerrno>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/unix_socket.hpp"
#include "link/shm/control_socket.hpp"

namespace weft::link::shm {
namespace {

constexpr Duration kRevocationPause = 50us;

// A peer that the scheduler keeps from finishing a copy of a few hundred microseconds for this long
// is as good as gone.
constexpr Duration kLongestRevocation = 2s;

}  // namespace

DirectCopy::DirectCopy(CmaGuard& own, CmaGuard& peers, const Descriptor& socket)
    : own_(&own),
      peers_(&peers),
      socket_(&socket),
      peer_(unix_socket::peer_of_same_user(socket).value_or(0)) {}

wire::RemoteBuffer DirectCopy::expose_buffer(ConstBytes memory) {
  if (peer_ == 0) return {};
  has_exposed_ = true;
  return {reinterpret_cast<uintptr_t>(memory.data()), own_->revocations.load() + 1};
}

void DirectCopy::revoke_buffers() {
  if (!std::exchange(has_exposed_, false)) return;
  ++own_->revocations;
  const uint64_t copy = own_->copies.load();
  if (copy % 2 == 0) return;
  own_->size.store(0);
  const Time deadline = Clock::now() + kLongestRevocation;
  while (own_->copies.load() == copy && !hung_up(*socket_) && Clock::now() < deadline) {
    std::this_thread::sleep_for(kRevocationPause);
  }
}

template <class Call>
bool DirectCopy::copy(const wire::RemoteBuffer& buffer, ConstBytes local, Call call) {
  // Once the peer is gone, its process id may be another's.
  if (peer_ == 0 || hung_up(*socket_)) return false;
  peers_->address.store(buffer.address, std::memory_order_relaxed);
  peers_->size.store(local.size(), std::memory_order_relaxed);
  ++peers_->copies;
  ssize_t copied = 0;
  if (peers_->revocations.load() + 1 == buffer.key) {
    const iovec own_side{const_cast<std::byte*>(local.data()), local.size()};
    copied = call(peer_, &own_side, 1, reinterpret_cast<const iovec*>(&peers_->address), 1, 0);
  }
  const int error = copied < 0 ? errno : 0;
  ++peers_->copies;
  // EFAULT is about these pages, such as a device's. Anything else would happen again.
  if (error != 0 && error != EFAULT) {
    log::info("large local transfers go through shared memory: a direct copy gave \"{}\"",
              errno_text(error));
    peer_ = 0;
  }
  return copied == static_cast<ssize_t>(local.size()) &&
         peers_->revocations.load() + 1 == buffer.key;
}

bool DirectCopy::read(const wire::RemoteBuffer& from, Bytes into) {
  return copy(from, into, process_vm_readv);
}

bool DirectCopy::write(const wire::RemoteBuffer& to, ConstBytes from) {
  return copy(to, from, process_vm_writev);
}

}  // namespace weft::link::shm
