// When Weft calls the allocator, and what it does when that fails. The sanitizers have a malloc of
// their own, and Weft reuses no memory under them, so these cases are for plain builds.
#ifndef WEFT_SANITIZED

#include <sys/epoll.h>

#include <atomic>
#include <cerrno>
#include <functional>
#include <set>
#include <utility>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/resource_usage.hpp"

namespace {

std::atomic<size_t> allocations = 0;
thread_local size_t calls_until_failure = 0;  // 0: none fails
thread_local bool only_posting = false;
thread_local bool none_succeeds = false;

bool may_allocate() {
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (!none_succeeds && (calls_until_failure == 0 || --calls_until_failure != 0)) return true;
  errno = ENOMEM;
  return false;
}

}  // namespace

// The plug-in has its own operator new, which comes here.
#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t nmemb, size_t size);
void* __libc_realloc(void* ptr, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  return may_allocate() ? __libc_malloc(size) : nullptr;
}
void* calloc(size_t nmemb, size_t size) noexcept {
  return may_allocate() ? __libc_calloc(nmemb, size) : nullptr;
}
void* realloc(void* ptr, size_t size) noexcept {
  return may_allocate() ? __libc_realloc(ptr, size) : nullptr;
}
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return may_allocate() ? __libc_memalign(alignment, size) : nullptr;
}

// A post that makes overdue progress first begins here. A failure in that may end the connection.
int epoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
  if (only_posting) calls_until_failure = SIZE_MAX;
  return epoll_pwait(epfd, events, maxevents, timeout, nullptr);
}
}
#pragma GCC visibility pop

namespace weft::behaviour {
namespace {

// A frame that comes early is copied, and EFA shuffles them even when none is lost.
std::vector<Link> links_that_keep_order() {
  std::vector<Link> links = links_between_endpoints();
  std::erase_if(links, [](const Link& link) { return link.name == std::string_view("efa"); });
  return links;
}

using Allocation = LinkFixture;
RUN_ON(links_that_keep_order, Allocation);

// Unlike the rig's waits, this allocates nothing itself.
void take_entry(const Queue& queue) {
  const Clock::time_point deadline = Clock::now() + kWaitTimeout;
  fi_cq_tagged_entry entry;
  ssize_t result = 0;
  while ((result = fi_cq_read(queue.cq, &entry, 1)) == -FI_EAGAIN && Clock::now() < deadline) {
    drive_queues();
  }
  check(result, "fi_cq_read");
}

// Pools fill at first, and again after a pause, so this looks for one whole stretch without a call.
size_t fewest_allocations(const std::function<void()>& stretch) {
  size_t fewest = SIZE_MAX;
  for (int attempt = 0; attempt < 20 && fewest != 0; ++attempt) {
    const size_t before = allocations;
    stretch();
    fewest = std::min(fewest, allocations - before);
  }
  return fewest;
}

TEST_P(Allocation, SmallMessagesNeedNone) {
  open();
  flush();
  const Buffer message = Buffer::patterned(256);
  const Buffer room = Buffer::blank(message.size());
  const auto burst = [&](const Node& from, fi_addr_t to, const Node& at, size_t size) {
    for (int i = 0; i < 3; ++i) {
      check(fi_trecv(at.ep, room.data(), size, nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr), "fi_trecv");
    }
    check(fi_recv(at.ep, room.data(), size, nullptr, FI_ADDR_UNSPEC, nullptr), "fi_recv");
    check(fi_tinject(from.ep, message.data(), size, to, 1), "fi_tinject");
    check(fi_tinjectdata(from.ep, message.data(), size, 7, to, 1), "fi_tinjectdata");
    check(fi_tsend(from.ep, message.data(), size, nullptr, to, 1, nullptr), "fi_tsend");
    check(fi_send(from.ep, message.data(), size, nullptr, to, nullptr), "fi_send");
    for (int i = 0; i < 4; ++i) take_entry(*at.receives);
    for (int i = 0; i < 2; ++i) take_entry(*from.transmits);
  };

  const size_t made = fewest_allocations([&] {
    for (size_t size = 0; size <= message.size(); ++size) {
      burst(*a, to_b, *b, size);
      burst(*b, to_a, *a, size);
    }
  });
  EXPECT_EQ(made, 0U);
  EXPECT_TRUE(room.has_pattern());

  const size_t before = allocations;
  fid_av* av = nullptr;
  fi_av_attr attributes{};
  check(fi_av_open(a->domain, &attributes, &av, nullptr), "fi_av_open");
  EXPECT_GT(allocations, before) << "the plug-in's calls are not counted";
  a->own(&av->fid);
}

TEST_P(Allocation, SmallAccessesNeedNone) {
  open();
  flush();
  const Buffer source = Buffer::patterned(256);
  const Buffer room = Buffer::blank(source.size());
  const Region region = b->expose(Buffer::blank(source.size()));
  const size_t made = fewest_allocations([&] {
    for (size_t size = 1; size <= source.size(); ++size) {
      check(fi_inject_write(a->ep, source.data(), size, to_b, region.address, region.key),
            "fi_inject_write");
      check(fi_read(a->ep, room.data(), size, nullptr, to_b, region.address, region.key, nullptr),
            "fi_read");
      check(fi_fetch_atomic(a->ep, source.data(), size, nullptr, room.data(), nullptr, to_b,
                            region.address, region.key, FI_UINT8, FI_BOR, nullptr),
            "fi_fetch_atomic");
      for (int i = 0; i < 2; ++i) take_entry(*a->transmits);
    }
  });
  EXPECT_EQ(made, 0U);
  EXPECT_TRUE(room.has_pattern());
}

TEST_P(Allocation, AnEndpointThatFailedToStartIsNotEnabledByAskingAgain) {
  size_t refusals = 0;
  for (size_t failing = 1; failing < 200; ++failing) {
    Node& node = add({.enabled = false});
    const size_t threads = running_threads();
    calls_until_failure = failing;
    const int first = fi_enable(node.ep);
    const bool failed = std::exchange(calls_until_failure, 0) == 0;
    if (const int second = first == 0 ? 0 : fi_enable(node.ep); second == 0) {
      EXPECT_GT(running_threads(), threads) << "no progress thread after allocation " << failing;
    } else {
      EXPECT_EQ(second, -FI_EOPBADSTATE);
      ++refusals;
    }
    drop(node);
    wait_until("the progress thread to end", [&] { return running_threads() <= threads; });
    if (!failed) break;
  }
  EXPECT_GT(refusals, 0U);
}

// Makes that allocation of one post fail, and counts it if there were so many.
ssize_t post_failing(size_t failing, size_t& failures, const std::function<ssize_t()>& call) {
  only_posting = true;
  calls_until_failure = failing;
  const ssize_t result = call();
  failures += std::exchange(calls_until_failure, 0) == 0 ? 1 : 0;
  only_posting = false;
  return result;
}

// The results pile up, so that the tables of what is under way have to grow.
TEST_P(Allocation, AnAtomicThatRunsOutOfMemoryIsRefusedOrElseAppliesOnceAndCompletes) {
  constexpr uint64_t kAtomics = 40;
  size_t failures = 0;
  for (size_t failing = 1; failing <= 4; ++failing) {
    open();
    flush();
    const Buffer counter = Buffer::of({0});
    const Region region = b->expose(counter);
    const Atomic add{.operand = Buffer::of({1}), .result = Buffer::blank(8)};
    for (uint64_t i = 0; i < kAtomics; ++i) {
      const ssize_t result =
          post_failing(failing, failures, [&] { return a->try_atomic(add, to_b, region); });
      if (result != 0) {
        ASSERT_EQ(result, -FI_ENOMEM);
        a->atomic(add, to_b, region);
      }
    }
    a->transmits->successes(kAtomics);
    EXPECT_TRUE(a->transmits->stays_empty(1ms));
    EXPECT_EQ(counter.words(), Words{kAtomics}) << "allocation " << failing;
    drop(*a);
    drop(*b);
  }
  EXPECT_GT(failures, 0U);
}

// Each allocation of each of a new connection's first sends fails in turn. The completions pile up,
// so that their queue has to grow.
TEST_P(Allocation, ASendThatRunsOutOfMemoryIsRefusedOrElseArrivesAndCompletes) {
  constexpr size_t kSends = 40;
  size_t failures = 0;
  for (const size_t size : {8, 2000, 5000}) {
    for (size_t failing = 1; failing <= 4; ++failing) {
      open();
      flush();
      const Buffer room = Buffer::blank(size);
      for (uint64_t tag = 0; tag < kSends; ++tag) {
        const Buffer message = Buffer::patterned(size, tag);
        const ssize_t result = post_failing(
            failing, failures, [&] { return a->try_send(message, to_b, {.tag = tag}); });
        if (result != 0) {
          ASSERT_EQ(result, -FI_ENOMEM);
          a->send(message, to_b, {.tag = tag});
        }
      }
      for (uint64_t tag = 0; tag < kSends; ++tag) {
        b->receive(room, {.ignore = ~uint64_t{0}});
        ASSERT_EQ(b->received().tag, tag) << size << " bytes, allocation " << failing;
        ASSERT_TRUE(room.has_pattern(tag));
      }
      a->transmits->successes(kSends);
      EXPECT_TRUE(a->transmits->stays_empty(1ms));
      drop(*a);
      drop(*b);
    }
  }
  EXPECT_GT(failures, 0U);
}

TEST_P(Allocation, NoErrorEntryIsLostWhileNoneSucceeds) {
  constexpr uintptr_t kReceives = 100;
  const Node& node = add();
  for (uintptr_t id = 1; id <= kReceives; ++id) node.receive({}, {.id = id});
  none_succeeds = true;
  for (uintptr_t id = 1; id <= kReceives; ++id) fi_cancel(&node.ep->fid, context(id));
  none_succeeds = false;
  for (uintptr_t id = 1; id <= kReceives; ++id) {
    const Completion failure = node.receives->failure();
    ASSERT_EQ(failure.id, id);
    ASSERT_EQ(failure.error, FI_ECANCELED);
    ASSERT_FALSE(failure.text.empty());
  }
  EXPECT_TRUE(node.receives->stays_empty());
}

// Each allocation fails in turn while receives are posted and filled, whether they or their
// messages come first. The connection may be given up, but no receive may be left without an end.
TEST_P(Allocation, AReceiveEndsExactlyOnceWhicheverAllocationFails) {
  constexpr uintptr_t kReceives = 10;
  size_t failures = 0;
  for (const size_t size : {8, 5000, 100'000}) {
    for (const bool messages_first : {true, false}) {
      for (size_t failing = 1; failing <= 16; ++failing) {
        open();
        flush();
        const Buffer message = Buffer::patterned(size, 1);
        const Buffer room = Buffer::blank(size);
        for (uintptr_t id = 1; id <= kReceives; ++id) a->send(message, to_b, {.tag = id});
        if (messages_first) drive_for(2ms);

        uintptr_t accepted = 0;
        calls_until_failure = failing;
        for (uintptr_t id = 1; id <= kReceives; ++id) {
          if (fi_trecv(b->ep, room.data(), size, nullptr, FI_ADDR_UNSPEC, id, 0, context(id)) == 0)
            ++accepted;
        }
        for (const auto end = Clock::now() + 2ms; Clock::now() < end;) {
          fi_cq_read(b->receives->cq, nullptr, 0);
          const size_t left = std::exchange(calls_until_failure, 0);
          fi_cq_read(a->transmits->cq, nullptr, 0);
          calls_until_failure = left;
        }
        const bool failed = std::exchange(calls_until_failure, 0) == 0;

        for (uintptr_t id = 1; id <= kReceives; ++id) fi_cancel(&b->ep->fid, context(id));
        SCOPED_TRACE(testing::Message() << size << " bytes, allocation " << failing);
        std::set<uintptr_t> ended;
        // A session that is given up with no receive posted is reported by an entry of its own.
        bool may_hear_of_loss = failed;
        const auto take = [&](const Completion& entry) {
          if (entry.id != 0) return ended.insert(entry.id).second;
          return entry.error == FI_ECONNRESET && std::exchange(may_hear_of_loss, false);
        };
        while (ended.size() < accepted) ASSERT_TRUE(take(b->receives->next()));
        drive_for(1ms);
        while (const std::optional<Completion> entry = b->receives->poll()) {
          ASSERT_EQ(entry->id, 0U);
          ASSERT_TRUE(take(*entry));
        }
        drop(*a);
        drop(*b);
        if (!failed) break;
        ++failures;
      }
    }
  }
  EXPECT_GT(failures, 0U);
}

}  // namespace
}  // namespace weft::behaviour

#endif
