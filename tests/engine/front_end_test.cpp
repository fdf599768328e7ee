// Whole workers driven with no provider, as another front end would drive them.
#include <gtest/gtest.h>

#include <mutex>
#include <thread>

#include "engine/progress/exit.hpp"
#include "engine/worker.hpp"
#include "links/interfaces.hpp"

namespace weft::engine {
namespace {

Worker::Options on_loopback() {
  Settings settings = Settings::defaults();
  settings.interfaces = {"lo"};
  const auto offered = links::offered_interfaces(settings);
  const net::NetworkInterface& home = offered.at(0);
  return {.links = links::options_on(offered, home, home.addresses.at(0).address, settings)};
}

struct Outcome {
  Completion completion;
  int error;
};

// A worker whose completions go to a callback, and which only its progress thread polls.
class FrontEnd {
 public:
  FrontEnd() {
    worker.router().set_callback(record, this);
    worker.peers().use_addresses(&addresses, 0);
    worker.start(thread_);
  }

  int send(Bytes message, uint64_t tag, uint64_t flags = FI_COMPLETION) {
    const iovec segment{message.data(), message.size()};
    const Worker::DataPathLock locked(worker);
    return worker.send(
        0, {{&segment, 1}, message.size(), FI_TAGGED | FI_SEND | flags, message.data(), 0, tag});
  }

  int receive(Bytes room, uint64_t tag) {
    const iovec segment{room.data(), room.size()};
    const Worker::DataPathLock locked(worker);
    return worker.receive(
        FI_ADDR_UNSPEC,
        {{&segment, 1}, room.size(), FI_TAGGED | FI_RECV | FI_COMPLETION, room.data(), 0, tag}, 0);
  }

  // All that the callback has seen, once that is `count` or a minute has passed.
  std::vector<Outcome> await(size_t count) {
    const Time deadline = Clock::now() + 60s;
    while (true) {
      std::this_thread::sleep_for(1ms);
      const std::lock_guard lock(mutex_);
      if (outcomes_.size() >= count || Clock::now() >= deadline) return outcomes_;
    }
  }

 private:
  static void record(void* context, const Completion& completion, const Failure* failure) noexcept {
    auto& self = *static_cast<FrontEnd*>(context);
    const std::lock_guard lock(self.mutex_);
    self.outcomes_.push_back({completion, failure == nullptr ? 0 : failure->code});
  }

  std::mutex mutex_;
  std::vector<Outcome> outcomes_;
  RegionTable regions_;
  ProgressThread thread_;
  DrainAtExit drain_{thread_, 60s};

 public:
  AddressTable addresses;
  Worker worker{on_loopback(), regions_};
};

class FrontEnds : public testing::Test {
 protected:
  FrontEnds() { sender.addresses.insert(receiver.worker.name().address); }

  std::vector<std::byte> message = std::vector(200 * kKiB, std::byte{7});
  std::vector<std::byte> room = std::vector<std::byte>(message.size());
  FrontEnd sender;
  FrontEnd receiver;
};

TEST_F(FrontEnds, TheCallbackTakesEachSuccessOnce) {
  size_t count = 0;
  for (const size_t size : {size_t{8}, size_t{8}, 10 * kKiB, message.size()}) {
    ASSERT_EQ(receiver.receive(room, size), 0);
    ASSERT_EQ(sender.send(Bytes(message).first(size), size), 0);
    const std::vector<Outcome> sent = sender.await(++count);
    const std::vector<Outcome> received = receiver.await(count);
    ASSERT_EQ(sent.size(), count);
    ASSERT_EQ(received.size(), count);
    EXPECT_EQ(sent.back().error, 0);
    EXPECT_EQ(sent.back().completion.context, message.data());
    EXPECT_EQ(received.back().error, 0);
    EXPECT_EQ(received.back().completion.context, room.data());
    EXPECT_EQ(received.back().completion.size, size);
    EXPECT_EQ(received.back().completion.tag, size);
  }
  EXPECT_TRUE(room == message);
}

TEST_F(FrontEnds, TheCallbackTakesFailures) {
  ASSERT_EQ(receiver.receive(Bytes(room).first(4), 1), 0);
  ASSERT_EQ(sender.send(Bytes(message).first(8), 1), 0);
  const std::vector<Outcome> received = receiver.await(1);
  ASSERT_EQ(received.size(), 1U);
  EXPECT_EQ(received[0].error, FI_ETRUNC);
  EXPECT_EQ(received[0].completion.context, room.data());
}

TEST_F(FrontEnds, ADirectionWithAStreamKeepsIt) {
  CompletionStream stream;
  ASSERT_EQ(receiver.receive(room, 1), 0);
  const ControlLock locked(receiver.worker.lock());
  receiver.worker.router().bind(FI_RECV, stream);
  EXPECT_TRUE(receiver.worker.receives().cancel(room.data()));
  receiver.worker.router().unbind(FI_RECV);
  EXPECT_EQ(stream.failures.size(), 1U);
  EXPECT_TRUE(receiver.await(0).empty());
}

TEST_F(FrontEnds, TheExitDrainsAndClosesEachWorker) {
  ASSERT_EQ(sender.send(Bytes(message).first(8), 1, FI_INJECT), 0);
  drain_at_exit();
  resume_after_drain();
  EXPECT_FALSE(sender.worker.losses().loss_at_close());
  EXPECT_EQ(sender.send(Bytes(message).first(8), 1), -FI_EOPBADSTATE);
}

}  // namespace
}  // namespace weft::engine
