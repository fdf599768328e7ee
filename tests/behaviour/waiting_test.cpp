// Blocking: fi_cq_sread, fi_cq_signal, fi_cntr_wait, and descriptors with fi_trywait.
//
// A lost wake-up shows as a wait that lasts its whole, very long, time-out.
#include <poll.h>

#include <atomic>
#include <random>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/process.hpp"
#include "behaviour/rig/resource_usage.hpp"
#include "behaviour/rig/thread_group.hpp"

namespace weft::behaviour {
namespace {

enum class WaitMethod { kRead, kDescriptor, kCounter };

int descriptor_of(fid* object) {
  int descriptor = -1;
  check(fi_control(object, FI_GETWAIT, &descriptor), "FI_GETWAIT");
  return descriptor;
}

// Sleeps on the object's descriptor, as fi_poll(3) describes, until `done`.
void sleep_until(const Domain& owner, fid* object, const std::function<bool()>& done) {
  pollfd watched{.fd = descriptor_of(object), .events = POLLIN};
  const Clock::time_point deadline = Clock::now() + kWaitTimeout;
  while (!done()) {
    check(Clock::now() < deadline ? 0 : -FI_ETIMEDOUT, "waiting on a descriptor");
    const int result = fi_trywait(owner.fabric, &object, 1);
    if (result == -FI_EAGAIN) continue;
    check(result, "fi_trywait");
    check(poll(&watched, 1, kWaitTimeoutMs) == 0 ? -FI_ETIMEDOUT : 0, "poll");
  }
}

// Blocks until the node's receive number `count` has completed, and takes its entry.
void block_for_receive(WaitMethod method, const Node& node, uint64_t count) {
  fid_cq* cq = node.receives->cq;
  fi_cq_tagged_entry entry;
  const Clock::time_point start = Clock::now();
  if (method == WaitMethod::kRead) {
    check(fi_cq_sread(cq, &entry, 1, nullptr, kWaitTimeoutMs), "fi_cq_sread");
  } else if (method == WaitMethod::kDescriptor) {
    sleep_until(node, &cq->fid, [&] { return fi_cq_read(cq, &entry, 1) == 1; });
  } else {
    check(fi_cntr_wait(node.counters.receive, count, kWaitTimeoutMs), "fi_cntr_wait");
    node.received();
  }
  check(Clock::now() - start < kWaitTimeout ? 0 : -FI_ETIMEDOUT,
        "a wait that slept through its event");
}

const Options kBlocking{.threading = FI_THREAD_SAFE, .wait = FI_WAIT_FD, .counters = true};

using Waiting = LinkFixture;
RUN_ON(every_link, Waiting);

TEST_P(Waiting, EveryWaitObjectWakesABlockedReader) {
  for (const fi_wait_obj wait : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
    open({.threading = FI_THREAD_SAFE, .wait = wait});
    const Buffer room = Buffer::blank(kMiB);
    b->receive(room, {.id = 3});
    ThreadGroup threads;
    threads.start([&] {
      std::this_thread::sleep_for(kShortWait);
      a->send(Buffer::patterned(kMiB), to_b);
    });
    fi_cq_tagged_entry entries[2];
    fi_addr_t sources[2];
    ASSERT_EQ(fi_cq_sreadfrom(b->receives->cq, entries, 2, sources, nullptr, kWaitTimeoutMs), 1);
    EXPECT_EQ(entries[0].op_context, context(3));
    EXPECT_EQ(sources[0], to_a);
    EXPECT_TRUE(room.has_pattern());
  }
}

TEST_P(Waiting, NoWakeUpIsLostInAPingPong) {
  const uint64_t rounds = scaled(300, 30'000);
  for (const WaitMethod method :
       {WaitMethod::kRead, WaitMethod::kDescriptor, WaitMethod::kCounter}) {
    SCOPED_TRACE(static_cast<int>(method));
    open(kBlocking);
    // The pauses move each send across the moment at which the other side falls asleep.
    const auto serve = [&](const Node& node, fi_addr_t to, std::minstd_rand& random) {
      const Clock::time_point end = Clock::now() + std::chrono::microseconds(random() % 150);
      while (Clock::now() < end) continue;
      check(fi_tinject(node.ep, nullptr, 0, to, 0), "fi_tinject");
    };
    for (uint64_t i = 0; i < rounds; ++i) {
      b->receive({});
      if (a != b) a->receive({});
    }
    std::minstd_rand random(1);
    ThreadGroup threads;
    threads.start([&] {
      std::minstd_rand own_random(2);
      for (uint64_t i = 1; i <= rounds; ++i) {
        if (a != b) block_for_receive(method, *b, i);
        serve(*b, to_a, own_random);
      }
    });
    for (uint64_t i = 1; i <= rounds; ++i) {
      if (a != b) serve(*a, to_b, random);
      block_for_receive(method, *a, i);
    }
    EXPECT_EQ(fi_cntr_read(a->counters.receive), rounds);
  }
}

TEST_P(Waiting, ALargeTransferFinishesWhileBothSidesSleep) {
  open(kBlocking);
  const Buffer room = Buffer::blank(16 * kMiB);
  b->receive(room);
  a->send(Buffer::patterned(room.size()), to_b, {.flags = FI_DELIVERY_COMPLETE});
  ThreadGroup threads;
  threads.start([&] {
    fid_cntr* counter = a->counters.send;
    sleep_until(*a, &counter->fid, [&] { return fi_cntr_read(counter) == 1; });
  });
  block_for_receive(WaitMethod::kDescriptor, *b, 1);
  EXPECT_TRUE(room.has_pattern());
}

TEST_P(Waiting, AnErrorEndsAWait) {
  open(kBlocking);
  b->receive({});
  ThreadGroup threads;
  threads.start([&] {
    fi_cq_tagged_entry entry;
    EXPECT_EQ(fi_cq_sread(b->receives->cq, &entry, 1, nullptr, kWaitTimeoutMs), -FI_EAVAIL);
  });
  std::this_thread::sleep_for(kShortWait);
  a->inject(Buffer::patterned(8), to_b);
}

TEST_P(Waiting, TrywaitRefusesWhileAnEntryIsQueued) {
  open(kBlocking);
  b->receive({});
  a->inject({}, to_b);
  await_count(b->counters.receive, 1);
  fid* queue = &b->receives->cq->fid;
  EXPECT_EQ(fi_trywait(b->fabric, &queue, 1), -FI_EAGAIN);
  b->received();

  // Once all is read the descriptor must fall silent, or its user would spin.
  pollfd watched{.fd = descriptor_of(queue), .events = POLLIN};
  wait_until("a silent descriptor",
             [&] { return fi_trywait(b->fabric, &queue, 1) == 0 && poll(&watched, 1, 20) == 0; });
}

using Waits = Fixture;

TEST_F(Waits, TimeOutNoSoonerThanAsked) {
  const Node& node = add(kBlocking);
  fi_cq_tagged_entry entry;
  for (const int milliseconds : {0, 30}) {
    const Clock::time_point start = Clock::now();
    EXPECT_EQ(fi_cq_sread(node.receives->cq, &entry, 1, nullptr, milliseconds), -FI_EAGAIN);
    EXPECT_GE(Clock::now() - start, std::chrono::milliseconds(milliseconds));
    EXPECT_EQ(fi_cntr_wait(node.counters.send, 1, milliseconds), -FI_ETIMEDOUT);
    EXPECT_GE(Clock::now() - start, std::chrono::milliseconds(2 * milliseconds));
  }
  EXPECT_EQ(fi_cntr_wait(node.counters.send, 0, -1), 0);
}

TEST_F(Waits, ASignalEndsOneWhetherItComesBeforeOrDuring) {
  for (const fi_threading threading : {FI_THREAD_SAFE, FI_THREAD_DOMAIN}) {
    const Node& node = add({.threading = threading, .wait = FI_WAIT_UNSPEC});
    for (const bool before : {true, false}) {
      ThreadGroup threads;
      if (before) {
        EXPECT_EQ(fi_cq_signal(node.receives->cq), 0);
      } else {
        threads.start([&] {
          std::this_thread::sleep_for(kShortWait);
          EXPECT_EQ(fi_cq_signal(node.receives->cq), 0);
        });
      }
      const Clock::time_point start = Clock::now();
      fi_cq_tagged_entry entry;
      EXPECT_EQ(fi_cq_sread(node.receives->cq, &entry, 1, nullptr, kWaitTimeoutMs), -FI_EAGAIN);
      EXPECT_LT(Clock::now() - start, kWaitTimeout);
    }
  }
}

TEST_F(Waits, AnotherThreadsChangeToACounterEndsThem) {
  fid_cntr* counter = add(kBlocking).open_counter();
  const Clock::time_point start = Clock::now();
  {
    ThreadGroup threads;
    for (const uint64_t threshold : {1, 2, 3}) {
      threads.start([=] { EXPECT_EQ(fi_cntr_wait(counter, threshold, kWaitTimeoutMs), 0); });
    }
    for (int i = 0; i < 3; ++i) {
      std::this_thread::sleep_for(kShortWait);
      fi_cntr_add(counter, 1);
    }
  }
  // Only an error during the wait is sure to end it, so errors keep coming until one has.
  std::atomic<bool> returned = false;
  ThreadGroup threads;
  threads.start([&] {
    EXPECT_EQ(fi_cntr_wait(counter, 4, kWaitTimeoutMs), -FI_EAVAIL);
    returned = true;
  });
  while (!returned) {
    std::this_thread::sleep_for(kShortWait);
    fi_cntr_adderr(counter, 1);
  }
  EXPECT_LT(Clock::now() - start, kWaitTimeout);
}

using BlockedProcess = LinkFixture;
RUN_ON(links_between_endpoints, BlockedProcess);

TEST_P(BlockedProcess, UsesAlmostNoProcessorTimeAndWakesWhenItsPeerDies) {
  avoid_peer_timeout();
  const Node& node = add({.wait = FI_WAIT_FD});
  Server server(node);
  ASSERT_TRUE(server.echoes(node));
  node.receive({}, {.from = server.index});
  server.stop();

  // One quiet spell is proof enough: a wait that spins has none.
  constexpr auto kSpell = 250ms;
  const bool emulated = GetParam().name == std::string_view("ud");  // and so ten times slower
  const std::chrono::nanoseconds allowed = kSpell / (emulated ? 10 : 100);
  fi_cq_tagged_entry entry;
  std::chrono::nanoseconds least = kSpell;
  for (int i = 0; i < 20 && least >= allowed; ++i) {
    const std::chrono::nanoseconds before = processor_time();
    ASSERT_EQ(fi_cq_sread(node.receives->cq, &entry, 1, nullptr, kSpell.count()), -FI_EAGAIN);
    least = std::min(least, processor_time() - before);
  }
  EXPECT_LT(least, allowed) << least.count() << " ns";

  server.kill();
  fid_cq* cq = node.receives->cq;
  sleep_until(node, &cq->fid, [&] { return fi_cq_read(cq, &entry, 1) == -FI_EAVAIL; });
  EXPECT_TRUE(node.receives->failure().mentions(server.address().text()));
}

}  // namespace
}  // namespace weft::behaviour
