// A worker whose link always has input, and whose polls outlast the watchdog's time-out.
#include <gtest/gtest.h>

#include <thread>

#include "engine/worker.hpp"

namespace weft::engine {
namespace {

class SaturatedLink final : public link::Link {
 public:
  explicit SaturatedLink(int& callers_polls) : Link({.name = "test"}), polls_(callers_polls) {
    set_busy(true);
  }

  link::Channel* connect(const wire::Name& /*peer*/, const wire::SessionState& /*state*/,
                         Duration /*timeout*/) override {
    return nullptr;
  }
  bool poll() override {
    if (!ProgressThread::is_calling_thread()) ++polls_;
    std::this_thread::sleep_for(3 * Watchdog::kLongTimeout);
    return true;
  }
  void run_timers(Time /*now*/) override {}
  Time prepare_to_sleep(Time now) override { return now; }

 private:
  int& polls_;
};

TEST(CatchUp, ACallerIsNotKeptPollingByInputThatNeverEnds) {
  int polls = 0;
  const auto open_links = [&](link::Host& /*host*/, const link::LinkOptions& /*options*/,
                              links::LinkList& links) {
    links.push_back(std::make_unique<SaturatedLink>(polls));
    return links::Listening{};
  };
  const RegionTable regions;
  ProgressThread thread;
  Worker worker(
      {.links = {.interfaces = {{}}, .settings = Settings::defaults()}, .open_links = open_links},
      regions);
  worker.start(thread);

  constexpr int kCalls = 5;
  for (int i = 0; i < kCalls; ++i) {
    const Worker::DataPathLock locked(worker);
    worker.progress();
  }
  EXPECT_LE(polls, 2 * kCalls) << "each call may catch up with one poll";

  polls = 0;
  for (int i = 0; i < 20 * kCalls; ++i) const Worker::DataPathLock locked(worker);
  EXPECT_LE(polls, 10 * kCalls) << "one that has caught up leaves the next calls free";
}

}  // namespace
}  // namespace weft::engine
