#include "link/tcp/socket_writer.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <utility>

#include "base/log.hpp"

namespace weft::link::tcp {
namespace {

// A shorter write is not worth the further system calls of a splice.
constexpr size_t kLongWrite = 32 * kKiB;

// For a report, while payloads cross. It is well below the time after which a sink gives up.
constexpr Duration kLongestWait = 5ms;
constexpr uint64_t kWithoutWaits = 256 * kMiB;

// The C library's wrapper is a cancellation point.
long copy_to(int socket, Pieces pieces, bool more) {
  const msghdr message{.msg_iov = const_cast<iovec*>(pieces.data()), .msg_iovlen = pieces.size()};
  return syscall(SYS_sendmsg, socket, &message, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
}

}  // namespace

long SocketWriter::write(int socket, Pieces pieces, bool more) {
  if (error_ != 0) {
    errno = error_;
    return -1;
  }
  const size_t size = size_of(pieces);
  const bool timed = size >= kLongWrite || holds_bytes();
  const Time start = timed ? Clock::now() : Time{};
  long taken = 0;
  if (size >= kLongWrite && may_splice(size)) {
    taken = ring_->write(socket, written_, pieces, more);
  } else {
    if (holds_bytes()) taken = ring_->write(socket, written_, {}, more || size != 0);
    if (taken == 0 && size != 0) taken = copy_to(socket, pieces, more);
  }
  const auto bytes = static_cast<size_t>(std::max(taken, 0L));
  written_ += bytes;
  if (timed) chooser_.on_written(bytes, Clock::now() - start, written_);
  if (taken < 0 && errno != EAGAIN && errno != EINTR) {
    error_ = errno;
    drop_ring();
    errno = error_;
  }
  return taken;
}

Bytes SocketWriter::next_place() {
  if (chooser_.method() != WriteMethod::kSpliceInPlace || !may_splice(SpliceRing::kChunk))
    return {};
  const Bytes place = ring_->place(written_);
  return place.size() < kLongWrite ? Bytes()
                                   : place.first(std::min(place.size(), SpliceRing::kChunk));
}

bool SocketWriter::may_splice(size_t size) {
  if (!chooser_.needs_ring() && !holds_bytes()) drop_ring();
  if (!chooser_.splices() || error_ != 0) return false;
  if (!ring_ && !ring_taken_) {
    try {
      ring_ = std::make_unique<SpliceRing>();
      ring_taken_ = true;
    } catch (const std::exception& error) {
      log::info("tcp: long writes are not spliced: {}", error.what());
    }
  }
  if (!ring_) chooser_.put_off_trial(written_);
  return ring_ && written_ + size <= read_ + SpliceRing::kSize;
}

// To wait costs nothing while much lies unread in the peer's socket. Bytes that are still under way
// do not count, so a long path is not held to the size of the ring.
bool SocketWriter::is_far_ahead(int socket) {
  const uint64_t unread = written_ - read_;
  int unacknowledged = 0;
  waits_ = ring_ && chooser_.splices() && unread >= SpliceRing::kSize / 2 &&
           written_ >= waits_from_ && ioctl(socket, SIOCOUTQ, &unacknowledged) == 0 &&
           unread >= static_cast<uint64_t>(unacknowledged) + wire::kBetweenReports;
  if (!waits_) crossed_since_ = kNever;
  return waits_;
}

// A report may be behind the peer's own payloads on a slower path, which must not slow this one.
void SocketWriter::on_received(size_t size, Time now) {
  chooser_.on_received(size);
  if (!waits_) return;
  crossed_since_ = std::min(crossed_since_, now);
  if (now - crossed_since_ >= kLongestWait) waits_from_ = written_ + kWithoutWaits;
}

bool SocketWriter::on_report(const wire::StreamReport& report) {
  if (error_ != 0) return true;  // some bytes of the write that failed may have left
  if (report.offset <= read_ || report.offset > written_) return false;
  crossed_since_ = kNever;
  chooser_.on_read(std::exchange(read_, report.offset), report.offset,
                   std::chrono::microseconds(report.reading_us), written_);
  return true;
}

void SocketWriter::drop_ring() {
  if (!ring_) return;
  ring_.reset();
  ring_taken_ = false;
}

}  // namespace weft::link::tcp
