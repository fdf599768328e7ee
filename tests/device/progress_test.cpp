// The progress thread, beside a driver whose calls take long, abort or never return.
#include <atomic>
#include <csignal>
#include <thread>

#include "device/cuda_memory.hpp"

namespace weft::behaviour {
namespace {

// An eager send from a device waits for its copy, so a loop of them nearly always holds the
// worker's lock.
class BusySender : public OnCuda<LinkFixture> {
 protected:
  // `a` never polls, and each of its calls takes some milliseconds.
  void serves_reads(fi_threading threading) {
    constexpr size_t kReads = 20;
    constexpr size_t kMostCopies = 1000;
    constexpr size_t kPollsPerCopy = 2000;
    open({.threading = threading});
    flush();
    const Buffer message = Buffer::patterned(2 * kKiB);
    const Region region = a->expose({&word, sizeof word});
    const size_t before = driver.count("cuMemcpyAsync");
    for (word = 1; word <= kReads; ++word) {
      b->read({&copy, sizeof copy}, to_a, region);
      do {
        ASSERT_LT(driver.count("cuMemcpyAsync") - before, kMostCopies)
            << "with " << word - 1 << " reads served";
        driver.refuse(standin::kCopyIsDue, kPollsPerCopy);
        a->send(message, to_b);
      } while (std::atomic_ref(copy).load() != word);  // a poll of `b` would be a pause
      b->sent();
    }
  }

  uint64_t word = 0;
  uint64_t copy = 0;
};
RUN_ON(local_links, BusySender);

TEST_P(BusySender, StillServesItsPeers) {
  serves_reads(FI_THREAD_DOMAIN);
}

TEST_P(BusySender, StillServesItsPeersBehindAMutex) {
  serves_reads(FI_THREAD_SAFE);
}

std::atomic<bool> progress_stuck = false;

// Exposes device memory, and makes no more calls. The progress thread's first copy then runs
// `on_abort`.
void await_abort(ControlSocket& parent, void (*on_abort)(int)) {
  StandIn driver("cuda");
  select_memory("cuda");
  Node node;
  parent.exchange_addresses(node);
  const Region region = node.expose(Buffer::blank(8));
  std::signal(SIGABRT, on_abort);
  driver.refuse(standin::kSurvival, 1);
  parent.send_value(region);
  for (int waited = 0; waited < kWaitTimeoutMs && !progress_stuck; ++waited) {
    std::this_thread::sleep_for(1ms);
  }
  std::exit(progress_stuck ? 0 : 1);
}

// Exits from a signal handler, as does libinfinipath, which Debian's libfabric loads.
const Role kExitsOnProgressThread("exits on the progress thread", [](ControlSocket& parent) {
  await_abort(parent, [](int) { std::exit(0); });
});

const Role kExitsBesideProgressThread("exits beside the progress thread",
                                      [](ControlSocket& parent) {
                                        await_abort(parent, [](int) {
                                          progress_stuck = true;
                                          std::this_thread::sleep_for(2 * kWaitTimeout);
                                        });
                                      });

class FailingDriver : public LinkFixture {
 protected:
  testing::AssertionResult ends(const Role& role) {
    configure("LINGER", "10ms");
    const Node& node = add();
    Process target(role);
    const fi_addr_t to = target.exchange_addresses(node);
    node.write(Buffer::patterned(8), to, target.receive_remote());
    return target.succeeds();
  }
};
RUN_ON(local_links, FailingDriver);

TEST_P(FailingDriver, AnExitFromTheProgressThreadsAbortEndsTheProcess) {
  EXPECT_TRUE(ends(kExitsOnProgressThread));
}

TEST_P(FailingDriver, AnExitDoesNotWaitForAStuckProgressThread) {
  EXPECT_TRUE(ends(kExitsBesideProgressThread));
}

}  // namespace
}  // namespace weft::behaviour
