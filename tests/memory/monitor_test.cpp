#include "memory/monitor.hpp"

#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <random>
#include <thread>

#include "base/time.hpp"
#include "memory/mappings.hpp"
#include "memory/range_index.hpp"
#include "memory/registration_cache.hpp"
#include "memory/userfaultfd.hpp"
#include "memory/watched_memory.hpp"

namespace weft::memory {
namespace {

using Watching = WithMonitor;

bool is_watched(Range range) {
  return Userfaultfd().watch(range) == EBUSY;
}

struct Recorder final : Monitor::Listener {
  void changed(Range range) noexcept override {
    const std::lock_guard lock(mutex);
    heard.push_back(range);
    news.notify_all();
  }

  bool hears(size_t count) {
    std::unique_lock lock(mutex);
    return news.wait_for(lock, 60s, [&] { return heard.size() == count; });
  }

  std::mutex mutex;
  std::condition_variable news;
  std::vector<Range> heard;
};

TEST(RangeIndex, FindsWhatASearchOfEveryRangeFinds) {
  std::mt19937 random(1);
  const auto any_range = [&] {
    const uintptr_t begin = random() % 2000;
    return Range{begin, begin + 1 + random() % (1U << random() % 10)};
  };
  RangeIndex<size_t> index;
  std::vector<Range> ranges;
  for (size_t round = 0; round < 600; ++round) {
    index.insert(ranges.emplace_back(any_range()), round);
    const size_t victim = random() % (2 * ranges.size());
    if (victim < ranges.size()) index.erase(std::exchange(ranges[victim], {}), victim);

    const Range wanted = round % 100 == 0 ? kEveryAddress : any_range();
    std::vector<size_t> expected;
    std::vector<size_t> found;
    for (size_t i = 0; i < ranges.size(); ++i) {
      if (ranges[i].overlaps(wanted)) expected.push_back(i);
    }
    index.any_overlapping(wanted, [&](size_t value) {
      found.push_back(value);
      return false;
    });
    std::sort(found.begin(), found.end());
    ASSERT_EQ(found, expected);
  }
}

TEST(Mappings, AreTheSameFromTheQueryAndFromTheText) {
  const Pages pages(200);
  std::vector<Mapping> expected;
  for (size_t i = 0; i < 200; ++i) {
    if (i % 2 == 1) {
      ASSERT_EQ(mmap(pages.at(i).address(), kPage, PROT_READ,
                     MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                pages.at(i).address());
    }
    expected.push_back({pages.at(i), i % 2 == 0});
  }
  const Mappings mappings;
  const Range inside{pages.all().begin + 1, pages.all().end - 1};
  EXPECT_EQ(mappings.overlapping(inside), expected);
  for (int round = 0; round < 2; ++round) EXPECT_EQ(mappings.read_overlapping(inside), expected);
}

TEST(Mappings, TellAFileOfHugePagesFromAnonymousOnes) {
  const Descriptor file =
      Descriptor::open([] { return memfd_create("huge", MFD_CLOEXEC | MFD_HUGETLB); });
  if (!file) GTEST_SKIP() << "the kernel has no huge pages";
  struct stat status {};
  ASSERT_EQ(fstat(file.get(), &status), 0);
  const auto size = static_cast<size_t>(status.st_blksize);
  for (const bool anonymous : {true, false}) {
    // Memory that is neither reserved nor touched needs no page from the pool.
    const int flags = MAP_PRIVATE | MAP_NORESERVE | (anonymous ? MAP_ANONYMOUS | MAP_HUGETLB : 0);
    void* address = mmap(nullptr, size, PROT_READ, flags, anonymous ? -1 : file.get(), 0);
    ASSERT_NE(address, MAP_FAILED);
    const Mapping expected{Range::of(address, size), anonymous};
    EXPECT_EQ(Mappings().overlapping(expected.range), std::vector{expected});
    munmap(address, size);
  }
}

TEST_F(Watching, LastsUntilTheLastSubscriptionToAMappingEnds) {
  const Pages pages(8);
  for (const Range range : {pages.at(1), pages.at(1), pages.at(5)}) {
    ASSERT_EQ(monitor_->subscribe(range), 0);
  }
  for (const Range range : {pages.at(1), pages.at(5), pages.at(1)}) {
    EXPECT_TRUE(is_watched(pages.at(1)));
    monitor_->unsubscribe(range);
  }
  EXPECT_FALSE(is_watched(pages.all()));
}

TEST_F(Watching, LetsTheKernelWriteToUntouchedPages) {
  const Pages pages(2);
  ASSERT_EQ(monitor_->subscribe(pages.all()), 0);
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  ASSERT_EQ(write(ends[1], "weft", 5), 5);
  EXPECT_EQ(read(ends[0], pages.at(1).address(), 5), 5);
  EXPECT_STREQ(static_cast<char*>(pages.at(1).address()), "weft");
  for (const int end : ends) close(end);
}

TEST_F(Watching, APartLeavesTheMappingInOnePieceForMremap) {
  const Pages pages(8);
  ASSERT_EQ(monitor_->subscribe(pages.at(3)), 0);
  EXPECT_EQ(Mappings().overlapping(pages.all()).size(), 1U);
}

TEST_F(Watching, RefusesWhatCanChangeUnseen) {
  const int file = memfd_create("watched", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(file, static_cast<off_t>(kPage)), 0);
  EXPECT_EQ(monitor_->subscribe(Pages(1, MAP_SHARED, file).all()), EINVAL);
  EXPECT_EQ(monitor_->subscribe(Pages(1, MAP_PRIVATE, file).all()), EINVAL);
  EXPECT_EQ(monitor_->subscribe(Pages(1, MAP_SHARED | MAP_ANONYMOUS).all()), EINVAL);
  close(file);

  const Pages pages(3);
  munmap(pages.at(1).address(), kPage);
  EXPECT_EQ(monitor_->subscribe(pages.all()), EFAULT);
  EXPECT_EQ(monitor_->subscribe({}), EINVAL);
  EXPECT_EQ(monitor_->subscribe(kEveryAddress), EINVAL);
}

TEST_F(Watching, LeavesAnotherUserfaultfdsRangeAlone) {
  const Pages pages(2);
  ASSERT_EQ(monitor_->subscribe(pages.all()), 0);
  ASSERT_TRUE(map_at(pages.all()));
  const Userfaultfd other;
  ASSERT_EQ(other.watch(pages.all()), 0);
  EXPECT_EQ(monitor_->subscribe(pages.all()), EBUSY);
  monitor_->unsubscribe(pages.all());
  EXPECT_TRUE(is_watched(pages.all()));
}

TEST_F(Watching, GoesOnWhileAListenerWaitsForTheUnmappingThread) {
  const Pages pages(3);
  Recorder recorder;
  monitor_->add(recorder);
  ASSERT_EQ(monitor_->subscribe(pages.all()), 0);
  {
    const std::lock_guard lock(recorder.mutex);
    discard(pages.at(0));
    discard(pages.at(1));
    EXPECT_FALSE(monitor_->valid(pages.at(0)));
    EXPECT_FALSE(monitor_->valid(pages.at(1)));
    EXPECT_TRUE(monitor_->valid(pages.at(2)));
  }
  EXPECT_TRUE(recorder.hears(2));
  monitor_->remove(recorder);
  EXPECT_TRUE(monitor_->valid(pages.all()));
  discard(pages.at(2));
  monitor_.reset();
  EXPECT_EQ(recorder.heard, (std::vector{pages.at(0), pages.at(1)}));
}

TEST_F(Watching, EndsWithTheLastHolderAndCanStartAgain) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  EXPECT_EQ(Monitor::shared(), monitor_);
  monitor_.reset();
  const auto before = descriptors();
  const Pages pages(1);
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(Monitor::shared()->subscribe(pages.all()), 0);
    EXPECT_FALSE(is_watched(pages.all()));
  }
  EXPECT_EQ(descriptors(), before);
}

// ThreadSanitizer lets no child of a threaded process start a thread.
#ifndef __SANITIZE_THREAD__

void deny(uint32_t call) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{std::size(steps), steps};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void give_up_root() {
  ASSERT_TRUE(geteuid() != 0 || setuid(65534) == 0);
}

void expect_a_working_monitor() {
  const std::shared_ptr<Monitor> monitor = Monitor::shared();
  const Pages pages(1);
  Monitor::Cursor cursor = monitor->log_end();
  ASSERT_EQ(monitor->subscribe(pages.all()), 0);
  discard(pages.all());
  ASSERT_TRUE(monitor->sync(Monitor::SyncLevel::kCompletedCalls));
  EXPECT_EQ(monitor->next_change(cursor), pages.all());
}

TEST_F(Watching, NeedsNoPrivilege) {
  expect_in_child([] {
    give_up_root();
    expect_a_working_monitor();
  });
}

TEST_F(Watching, UsesTheDeviceWhereTheCallIsDenied) {
  if (access("/dev/userfaultfd", R_OK | W_OK) != 0) GTEST_SKIP() << "needs /dev/userfaultfd";
  expect_in_child([] {
    deny(SYS_userfaultfd);
    expect_a_working_monitor();
  });
}

TEST_F(Watching, SaysWhyItCannotStart) {
  expect_in_child([] {
    deny(SYS_userfaultfd);
    deny(SYS_ioctl);
    EXPECT_THAT(RegistrationCache({1, kPage}).disabled_reason(),
                testing::ContainsRegex("userfaultfd.*not permitted"));
  });
}

TEST_F(Watching, StartsAfreshInAForkedChild) {
  const Pages pages(1);
  ASSERT_EQ(monitor_->subscribe(pages.all()), 0);
  expect_in_child([&] {
    EXPECT_EQ(monitor_->subscribe(pages.all()), EBADF);
    EXPECT_FALSE(monitor_->valid(pages.all()));
    discard(pages.all());
    expect_a_working_monitor();
    monitor_.reset();
  });
  EXPECT_TRUE(is_watched(pages.all()));
}

#endif

}  // namespace
}  // namespace weft::memory
