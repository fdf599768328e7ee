// Long writes to a TCP socket: the choice between the kernel's copy and splicing, and the ring.
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "link/tcp/socket_writer.hpp"
#include "link/udp_rig.hpp"

namespace weft::link::tcp {
namespace {

// A stream whose peer is 6 MiB behind, with costs in microseconds for each MiB.
class WriteMethods : public testing::Test {
 protected:
  struct Costs {
    int writing;
    int reading;
  };

  // Returns the share that was spliced.
  double run(size_t mebibytes) {
    size_t spliced = 0;
    for (size_t i = 0; i < mebibytes; ++i) {
      const Costs costs =
          std::array{copying, splicing, in_place}[static_cast<size_t>(chooser->method())];
      spliced += chooser->splices() ? 1 : 0;
      asked += chooser->wants_reports(reading.size() * kMiB) ? 1 : 0;
      chooser->on_written(kMiB, (costs.writing + pause()) * 1us, (reading.size() + 1) * kMiB);
      if (crosses) chooser->on_received(kMiB);
      reading.push_back(costs.reading);
      if (reading.size() <= 6 || !chooser->wants_reports(reading.size() * kMiB)) continue;
      const size_t read = reading.size() - 7;
      chooser->on_read(read * kMiB, (read + 1) * kMiB, reading[read] * 1us, reading.size() * kMiB);
    }
    return static_cast<double>(spliced) / static_cast<double>(mebibytes);
  }

  std::optional<WriteMethodChooser> chooser{WriteMethod::kSplice};
  Costs copying{100, 100};
  Costs splicing{130, 100};
  Costs in_place{};
  std::function<int()> pause = [] { return 0; };
  std::vector<int> reading;
  size_t asked = 0;
  bool crosses = true;
};

TEST_F(WriteMethods, AShortStreamIsNeitherSplicedNorReportedOn) {
  splicing = {10, 10};
  EXPECT_EQ(run(60), 0);
  EXPECT_EQ(asked, 0U);
}

TEST_F(WriteMethods, SplicingThatGainsLittleGetsOnlyTrials) {
  splicing = {90, 100};
  const double share = run(8000);
  EXPECT_GT(share, 0);
  EXPECT_LT(share, 0.02);
  EXPECT_LT(asked, 300U);
}

TEST_F(WriteMethods, TheReadersCostCountsAndTheChoiceFollowsAChange) {
  copying.reading = 300;
  run(100);
  EXPECT_GT(run(8000), 0.97);
  copying.reading = 100;
  run(2100);
  EXPECT_LT(run(8000), 0.02);
}

TEST_F(WriteMethods, ACopyThatBecomesSlowIsFoundAtOnce) {
  run(5000);
  copying.writing = 400;
  run(50);
  EXPECT_EQ(run(200), 1);
}

TEST_F(WriteMethods, InOneDirectionOnlyTheSlowerHostCounts) {
  copying = {200, 50};
  splicing = {140, 140};
  EXPECT_LT(run(8000), 0.02);
  crosses = false;
  run(2100);
  EXPECT_GT(run(8000), 0.97);
}

TEST_F(WriteMethods, AStreamThatEncryptsTakesTheCheapestOfThree) {
  chooser.emplace(WriteMethod::kSpliceInPlace);
  in_place = {50, 100};
  run(200);
  EXPECT_EQ(chooser->method(), WriteMethod::kSpliceInPlace);
  splicing = {20, 100};
  run(300);
  EXPECT_EQ(chooser->method(), WriteMethod::kSplice);
  copying = {10, 10};
  run(300);
  EXPECT_EQ(chooser->method(), WriteMethod::kCopy);
}

TEST_F(WriteMethods, AHostThatLosesItsCoreNowAndThenDoesNotSwayIt) {
  pause = [count = 0]() mutable { return ++count % 7 == 0 ? 5000 : 0; };
  EXPECT_LT(run(20000), 0.02);
}

// A connection on loopback. Each byte follows from its offset, and differs from that a ring
// earlier.
class Connection {
 public:
  explicit Connection(bool& ring_taken, bool makes_bytes = false)
      : writer(ring_taken, makes_bytes) {
    const Descriptor listener = Descriptor::open([] { return socket(AF_INET, SOCK_STREAM, 0); });
    wire::SocketAddress address{};
    address.any.sa_family = AF_INET;
    address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof(sockaddr_in);
    EXPECT_EQ(bind(listener.get(), &address.any, size), 0);
    EXPECT_EQ(listen(listener.get(), 1), 0);
    EXPECT_EQ(getsockname(listener.get(), &address.any, &size), 0);
    in = Descriptor::open([] { return socket(AF_INET, SOCK_STREAM, 0); });
    EXPECT_EQ(connect(in.get(), &address.any, size), 0);
    out =
        Descriptor::open([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK); });
    for (size_t i = 0; i < pattern_.size(); ++i) pattern_[i] = static_cast<std::byte>(i % kPeriod);
  }

  long write(size_t size) {
    std::byte* from = &pattern_[written % kPeriod];
    std::array<iovec, 3> pieces{{{from, size / 3}, {}, {from + size / 3, size - size / 3}}};
    if (const Bytes place = writer.next_place(); !place.empty()) {
      size = std::min(size, place.size());
      std::copy_n(from, size, place.data());
      pieces = {{{}, {}, {place.data(), size}}};
      made_in_place += size;
    }
    const long taken = writer.write(out.get(), pieces, false);
    written += static_cast<size_t>(std::max(taken, 0L));
    return taken;
  }

  // Reads all that was written. The reports say that it took long, unless `cheap`.
  void read(bool cheap, bool reports = true) {
    for (const Time end = Clock::now() + 60s; taken_ < written;) {
      ASSERT_LT(Clock::now(), end);
      write(0);
      ASSERT_NO_FATAL_FAILURE(read_some());
    }
    if (!reports || taken_ - reported_ < wire::kBetweenReports) return;
    ASSERT_TRUE(writer.on_report(
        {.offset = reported_ = taken_, .reading_us = cheap ? 0U : 1'000'000'000U}));
  }

  void read_some() {
    const ssize_t size = recv(in.get(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (size <= 0) return;
    ASSERT_TRUE(std::equal(buffer_.begin(), buffer_.begin() + size, &pattern_[taken_ % kPeriod]));
    taken_ += static_cast<size_t>(size);
  }

  // Until splicing has won its first trial, if there was a ring for that.
  void stream(const bool& cheap) {
    while (written < 100 * kMiB && !testing::Test::HasFatalFailure()) {
      write(700'001);
      read(cheap);
    }
  }

  void get_far_ahead() {
    for (const size_t end = written + SpliceRing::kSize; written < end;) {
      write(kMiB);
      ASSERT_NO_FATAL_FAILURE(read(true, false));
    }
  }

  // Until the socket is full, and the writer holds bytes.
  void fill() {
    const int size = 64 * kKiB;
    setsockopt(out.get(), SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    setsockopt(in.get(), SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    while (write(kMiB) > 0) continue;
  }

  SocketWriter writer;
  Descriptor in;
  Descriptor out;
  size_t written = 0;
  size_t made_in_place = 0;

 private:
  static constexpr size_t kPeriod = 251;

  std::vector<std::byte> pattern_ = std::vector<std::byte>(kMiB + kPeriod);
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kMiB);
  size_t taken_ = 0;
  size_t reported_ = 0;
};

class Splicing : public testing::Test {
 protected:
  void SetUp() override {
    if (!test::can_splice()) GTEST_SKIP() << "vmsplice is forbidden here";
    connection.stream(ring_taken);
    ASSERT_TRUE(ring_taken);
  }

  bool ring_taken = false;
  Connection connection{ring_taken};
};

TEST_F(Splicing, HeldBytesLeaveBeforeShortWritesAndLongOnes) {
  for (const size_t size : {size_t{10}, kMiB}) {
    connection.fill();
    ASSERT_TRUE(connection.writer.holds_bytes());
    for (const Time end = Clock::now() + 60s; connection.write(size) <= 0;) {
      ASSERT_EQ(errno, EAGAIN);
      ASSERT_LT(Clock::now(), end);
      connection.read_some();
    }
    connection.read(true);
    EXPECT_FALSE(connection.writer.holds_bytes());
  }
}

// On loopback the reader's socket has the ring's own pages, long after TCP has acknowledged them.
TEST_F(Splicing, BytesThatThePeerHasNotReadAreNotOverwritten) {
  const int size = 4 * SpliceRing::kSize;
  if (setsockopt(connection.in.get(), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof size) != 0 ||
      setsockopt(connection.out.get(), SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof size) != 0)
    GTEST_SKIP() << "a socket buffer of that size needs root";
  const size_t end = connection.written + 2 * SpliceRing::kSize;
  while (connection.written < end) ASSERT_GT(connection.write(kMiB), 0);
  connection.read(true);
}

TEST_F(Splicing, AWriterWaitsOnlyForAPeerThatOwesItAReport) {
  EXPECT_FALSE(connection.writer.is_far_ahead(connection.out.get()));
  connection.get_far_ahead();
  EXPECT_TRUE(connection.writer.is_far_ahead(connection.out.get()));
  connection.read(true);
  EXPECT_FALSE(connection.writer.is_far_ahead(connection.out.get()));
}

TEST_F(Splicing, AReportOfBytesThatWereNotWrittenOrAreKnownIsRefused) {
  EXPECT_FALSE(connection.writer.on_report({.offset = connection.written + 1}));
  EXPECT_FALSE(connection.writer.on_report({.offset = kMiB}));
}

TEST_F(Splicing, AWriterStopsWaitingForAReportThatThePeersPayloadsHoldUp) {
  connection.get_far_ahead();
  ASSERT_TRUE(connection.writer.is_far_ahead(connection.out.get()));
  const Time first = Clock::now() + 1h;
  connection.writer.on_received(1000, first);
  EXPECT_TRUE(connection.writer.is_far_ahead(connection.out.get()));
  connection.writer.on_received(1000, first + 10ms);
  EXPECT_FALSE(connection.writer.is_far_ahead(connection.out.get()));
}

TEST_F(Splicing, ABrokenStreamRaisesNoSignalGivesUpItsRingAndTakesLateReports) {
  const auto before = signal(SIGPIPE, SIG_DFL);
  shutdown(connection.out.get(), SHUT_WR);
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(connection.write(kMiB), -1);
    EXPECT_EQ(errno, EPIPE);
    EXPECT_FALSE(ring_taken);
  }
  EXPECT_TRUE(connection.writer.on_report({.offset = connection.written + 1}));
  signal(SIGPIPE, before);
}

TEST_F(Splicing, AProgramThatBlocksSigpipeGetsOnlyItsOwn) {
  sigset_t sigpipe;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, nullptr);
  shutdown(connection.out.get(), SHUT_WR);
  iovec piece{&sigpipe, sizeof sigpipe};
  const timespec no_wait{};
  for (const bool raised : {false, true}) {
    if (raised) raise(SIGPIPE);
    EXPECT_EQ(SpliceRing().write(connection.out.get(), 0, {&piece, 1}, false), -1);
    EXPECT_EQ(sigtimedwait(&sigpipe, nullptr, &no_wait), raised ? SIGPIPE : -1);
  }
  pthread_sigmask(SIG_UNBLOCK, &sigpipe, nullptr);
}

TEST_F(Splicing, BytesThatAreMadeInTheRingArrive) {
  connection.writer.drop_ring();
  Connection maker(ring_taken, true);
  while (maker.written < 200 * kMiB && !HasFatalFailure()) {
    const size_t before = maker.made_in_place;
    maker.write(700'001);
    maker.read(maker.made_in_place != before);
  }
  EXPECT_GT(maker.made_in_place, 50 * kMiB);
}

TEST_F(Splicing, ALinkHasOneRingAtATime) {
  Connection second(ring_taken);
  second.stream(false);
  EXPECT_TRUE(ring_taken);  // a ring of its own would have lost its trial, and been given back
  connection.writer.drop_ring();
  EXPECT_FALSE(ring_taken);
}

// Podman's default profile does that. A filter stays with its thread.
TEST(SplicingRefused, TheKernelCopiesWhereASandboxForbidsVmsplice) {
  bool confined = false;
  std::thread([&] {
    sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_vmsplice, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog program{std::size(steps), steps};
    confined = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
               prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
    if (!confined) return;
    bool ring_taken = false;
    Connection connection(ring_taken);
    connection.stream(ring_taken);
    EXPECT_FALSE(ring_taken);
  }).join();
  if (!confined) GTEST_SKIP() << "this system has no seccomp filters";
}

}  // namespace
}  // namespace weft::link::tcp
