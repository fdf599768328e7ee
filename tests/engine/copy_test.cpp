// Payloads that a device copies: late, and at times not at all.
#include <gtest/gtest.h>

#include <random>

#include "engine/bare_engine.hpp"

namespace weft::engine {
namespace {

constexpr size_t kSize = 300 * kKiB;
constexpr uint64_t kKey = 7;

class EngineWithDevice final : public BareEngine {
 public:
  explicit EngineWithDevice(link::CopyMethod method) : method_(method) {}
  ~EngineWithDevice() override { end_session(); }

  // Ends the oldest copy. One that fails has spoiled its sink.
  void finish_copy(bool done) {
    const Job job = jobs.front();
    jobs.pop_front();
    if (!job.stopped) std::memset(job.to, 0xee, job.size);
    if (!job.stopped && done) std::memcpy(job.to, job.from, job.size);
    dispatcher.on_copied(peer, job.ticket, done && !job.stopped);
  }

  struct Job {
    void* to;
    const void* from;
    size_t size;
    uint32_t ticket;
    bool stopped;
  };
  std::deque<Job> jobs;
  int exposed_buffers = 0;

 private:
  wire::RemoteBuffer expose_buffer(ConstBytes memory, link::CopyRole /*role*/,
                                   memory::RegionId /*region*/) override {
    ++exposed_buffers;
    return {reinterpret_cast<uintptr_t>(memory.data()), 1};
  }
  void unexpose_buffer(const wire::RemoteBuffer& /*window*/) override { --exposed_buffers; }
  void revoke_buffers() override {
    for (Job& job : jobs) job.stopped = true;
  }
  link::CopyMethod choose_copy_method(const wire::RemoteBuffer& /*source*/, ConstBytes /*sink*/,
                                      bool /*rma_write*/) override {
    return method_;
  }
  link::CopyStatus read(const wire::RemoteBuffer& from, Bytes into, uint32_t ticket,
                        memory::RegionId /*region*/) override {
    jobs.push_back({into.data(), reinterpret_cast<void*>(from.address), into.size(), ticket});
    return link::CopyStatus::kUnderWay;
  }
  link::CopyStatus write(const wire::RemoteBuffer& to, ConstBytes from, uint32_t ticket,
                         memory::RegionId /*region*/) override {
    jobs.push_back({reinterpret_cast<void*>(to.address), from.data(), from.size(), ticket});
    return link::CopyStatus::kUnderWay;
  }

  link::CopyMethod method_;
};

enum class Kind { kMessage, kWrite, kRead };

class DeviceCopies : public testing::TestWithParam<std::tuple<link::CopyMethod, Kind>> {
 protected:
  DeviceCopies() {
    std::mt19937 random(1);
    for (std::byte& byte : source) byte = static_cast<std::byte>(random());
    const Kind kind = std::get<Kind>(GetParam());
    if (kind == Kind::kMessage) {
      target.receive(sink, 0);
      initiator.send(source, 0);
    } else if (kind == Kind::kWrite) {
      target.expose(region, sink, kKey, FI_REMOTE_WRITE);
      initiator.access(wire::Opcode::kWrite, source, 0, kKey);
    } else {
      target.expose(region, source, kKey, FI_REMOTE_READ);
      initiator.access(wire::Opcode::kRead, sink, 0, kKey);
    }
    deliver_frames();
  }

  void deliver_frames() {
    while (!initiator.outgoing.empty() || !target.outgoing.empty()) {
      for (auto [from, to] : {std::pair(&initiator, &target), std::pair(&target, &initiator)}) {
        for (const Frame& frame : std::exchange(from->outgoing, {})) {
          carried += frame.size();
          to->take(frame);
        }
        to->peer.transmit();
      }
    }
  }

  void finish_copy(bool done) {
    ASSERT_EQ(initiator.jobs.size() + target.jobs.size(), 1);
    ASSERT_TRUE(initiator.completions.entries.empty());
    ASSERT_TRUE(target.completions.entries.empty());
    EngineWithDevice& copier = initiator.jobs.empty() ? target : initiator;
    copier.finish_copy(done);
    copier.peer.transmit();
    deliver_frames();
    ASSERT_EQ(initiator.completions.entries.size(), 1);
    EXPECT_EQ(initiator.exposed_buffers + target.exposed_buffers, 0);
  }

  Frame source = Frame(kSize);
  Frame sink = Frame(kSize);
  RmaRegion region;
  size_t carried = 0;
  EngineWithDevice initiator{std::get<link::CopyMethod>(GetParam())};
  EngineWithDevice target{std::get<link::CopyMethod>(GetParam())};
};

TEST_P(DeviceCopies, TheOperationEndsOnlyWithTheCopy) {
  ASSERT_NO_FATAL_FAILURE(finish_copy(true));
  EXPECT_TRUE(initiator.completions.failures.empty());
  EXPECT_TRUE(sink == source);
  EXPECT_LT(carried, kKiB);
}

TEST_P(DeviceCopies, FramesTakeOverFromACopyThatFails) {
  ASSERT_NO_FATAL_FAILURE(finish_copy(false));
  EXPECT_TRUE(initiator.completions.failures.empty());
  EXPECT_TRUE(sink == source);
}

INSTANTIATE_TEST_SUITE_P(
    Each, DeviceCopies,
    testing::Combine(testing::Values(link::CopyMethod::kSinkReads, link::CopyMethod::kSourceWrites),
                     testing::Values(Kind::kMessage, Kind::kWrite, Kind::kRead)));

class RevokedCopies : public DeviceCopies {};

TEST_P(RevokedCopies, TheInitiatorHearsOfIt) {
  target.target.revoke(region);
  ASSERT_NO_FATAL_FAILURE(finish_copy(false));
  ASSERT_EQ(initiator.completions.failures.size(), 1);
  EXPECT_EQ(initiator.completions.failures.front().code, FI_EACCES);
}

INSTANTIATE_TEST_SUITE_P(Each, RevokedCopies,
                         testing::Combine(testing::Values(link::CopyMethod::kSinkReads,
                                                          link::CopyMethod::kSourceWrites),
                                          testing::Values(Kind::kWrite, Kind::kRead)));

}  // namespace
}  // namespace weft::engine
