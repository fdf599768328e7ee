// What must hold on every provider.
#include <sys/mman.h>

#include <numeric>

#include "client/rig/sides.hpp"

namespace weft::library_test {
namespace {

TEST(OneSided, PutAndGetOfAnySizeAreCompleteAtTheTarget) {
  Sides sides(options(Mode::kOneSided), 2 * kMiB);
  for (const size_t size :
       {size_t{0}, size_t{1}, kCopiedSize, kCopiedSize + 1, 5 * kKiB, kMiB + 3}) {
    const Data sent = pattern(size, size);
    sides.context.put(sides.remote, 7, sent).wait();
    {
      const auto held = sides.far.hold();
      EXPECT_TRUE(std::equal(sent.begin(), sent.end(), sides.memory.begin() + 7)) << size;
      EXPECT_EQ(sides.memory[7 + size], std::byte{0});
    }
    Data fetched(size);
    sides.context.get(sides.remote, 7, fetched).wait();
    EXPECT_TRUE(fetched == sent) << size;
  }
}

template <class T>
void check_atomics(Sides& sides, size_t offset) {
  Context& context = sides.context;
  constexpr T kHigh = T{1} << (8 * sizeof(T) - 2);
  context.add<T>(sides.remote, offset, kHigh).wait();
  EXPECT_EQ(context.fetch_add<T>(sides.remote, offset, static_cast<T>(-1)).wait(), kHigh);
  EXPECT_EQ(context.swap<T>(sides.remote, offset, static_cast<T>(-5)).wait(), kHigh - 1);
  EXPECT_EQ(context.compare_swap<T>(sides.remote, offset, 4, 9).wait(), static_cast<T>(-5));
  EXPECT_EQ(context.compare_swap<T>(sides.remote, offset, static_cast<T>(-5), 9).wait(),
            static_cast<T>(-5));
  const auto held = sides.far.hold();
  EXPECT_EQ(load<T>(&sides.memory[offset]), 9);
  EXPECT_EQ(load<T>(&sides.memory[offset + sizeof(T)]), 0);
}

TEST(OneSided, AtomicsWorkOnBothWidths) {
  Sides sides(options(Mode::kOneSided));
  check_atomics<uint32_t>(sides, 4);
  check_atomics<int32_t>(sides, 16);
  check_atomics<uint64_t>(sides, 32);
  check_atomics<int64_t>(sides, 64);
}

TEST(OneSided, FlushWaitsForDroppedRequestsAndCallbacks) {
  constexpr uint32_t kCount = 600;  // more than the queue holds
  Sides sides(options(Mode::kOneSided), 8 * kKiB);
  std::vector<uint64_t> tickets;
  for (uint32_t i = 0; i < kCount; ++i) {
    sides.context.put(sides.remote, 8 + 4 * i, view(i + 1));
    sides.context.fetch_add<uint64_t>(sides.remote, 0, 1)
        .then([&, only_movable = std::make_unique<int>()](const Status& status, uint64_t ticket) {
          EXPECT_TRUE(status.ok()) << status.message();
          tickets.push_back(ticket);
        });
  }
  sides.context.flush();
  ASSERT_EQ(tickets.size(), kCount);
  std::sort(tickets.begin(), tickets.end());
  const auto held = sides.far.hold();
  for (uint32_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(tickets[i], i);
    ASSERT_EQ(load<uint32_t>(&sides.memory[8 + 4 * i]), i + 1);
  }
}

TEST(OneSided, AccessOutsideTheRegionOrItsRightsIsRefused) {
  Sides sides(options(Mode::kOneSided), 100);
  Context& context = sides.context;
  uint64_t word = 1;
  EXPECT_TRUE(fails(Code::kOutOfRange, "8 bytes at offset 93",
                    [&] { context.put(sides.remote, 93, view(word)); }));
  EXPECT_TRUE(fails(Code::kOutOfRange, "which has 100",
                    [&] { context.get(sides.remote, SIZE_MAX - 3, view(word)); }));
  EXPECT_TRUE(fails(Code::kOutOfRange, "", [&] { context.add<uint64_t>(sides.remote, 96, 1); }));
  EXPECT_TRUE(fails(Code::kInvalidArgument, "not aligned",
                    [&] { context.add<uint64_t>(sides.remote, 4, 1); }));
  EXPECT_TRUE(fails(Code::kInvalidArgument, "null", [&] {
    context.put(sides.remote, 0, {nullptr, 8});
  }));
  EXPECT_TRUE(fails(Code::kUnknownPeer, "empty", [&] { context.put({}, 0, view(word)); }));

  Region readable = sides.far.expose(view(word), Access::kRemoteRead);
  const RemoteRegion remote = sides.near.attach(sides.peer, readable.handle());
  EXPECT_TRUE(fails(Code::kAccessDenied, "kRemoteWrite", [&] { context.put(remote, 0, view(2)); }));
  EXPECT_TRUE(
      fails(Code::kAccessDenied, "kRemoteReadWrite", [&] { context.add<int>(remote, 0, 1); }));
  uint64_t copy = 0;
  context.get(remote, 0, view(copy)).wait();
  context.flush();
  EXPECT_EQ(copy, 1);
  const auto held = sides.far.hold();
  readable = {};
  EXPECT_EQ(sides.memory, Data(100));
}

// A cache that missed the change would move the old pages.
TEST(OneSided, MemoryMappedAgainAtTheSameAddressIsUsedAfresh) {
  constexpr size_t kSize = 64 * kKiB;
  Sides sides(options(Mode::kOneSided), kSize);
  void* place = nullptr;
  for (size_t round = 1; round <= 3; ++round) {
    place = mmap(place, kSize, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | (place != nullptr ? MAP_FIXED : 0), -1, 0);
    const Data expected = pattern(kSize, round);
    std::memcpy(place, expected.data(), kSize);
    sides.context.put(sides.remote, 0, {place, kSize}).wait();
    std::memset(place, 0, kSize);
    sides.context.get(sides.remote, 0, {place, kSize}).wait();
    EXPECT_EQ(std::memcmp(place, expected.data(), kSize), 0) << round;
  }
  munmap(place, kSize);
}

TEST(Messages, AnySizeArrivesWholeAndInOrder) {
  std::vector<Data> received;
  Sides sides(options(Mode::kTwoSided));
  sides.far.on(7, [&](const Message& message) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(message.data().data()) % 16, 0);
    received.emplace_back(message.data().begin(), message.data().end());
  });
  const size_t piece = sides.near.limits().message_piece;
  std::vector<Data> sent;
  for (const size_t size : {size_t{0}, size_t{8}, kCopiedSize + 1, piece, piece + 1, size_t{1},
                            300 * piece, 2 * piece, size_t{1500}}) {
    sides.context.send(sides.peer, 7, sent.emplace_back(pattern(size, size)));
    Data copied = pattern(size % (3 * piece), size + 1);
    sides.context.post(sides.peer, 7, copied);
    sent.push_back(copied);
    std::fill(copied.begin(), copied.end(), std::byte{0});
  }
  sides.context.flush();
  const auto held = sides.far.hold();
  EXPECT_TRUE(received == sent);
}

TEST(Messages, AHandlerCanAnswerASenderThatItNeverAdded) {
  Sides sides(options(Mode::kTwoSided));
  sides.far.on(1, [&](const Message& message) {
    sides.far.transport.context().send(message.source(), 2, view(message.as<int>() * 2));
  });
  int sum = 0;
  int answers = 0;
  sides.context.on(2, [&](const Message& message) {
    EXPECT_EQ(message.source(), sides.peer);
    sum += message.as<int>();
    ++answers;
  });
  for (int i = 1; i <= 1000; ++i) sides.context.post(sides.peer, 1, view(i));
  while (answers < 1000) ASSERT_NE(sides.context.progress_for(kWaitTimeout), 0);
  EXPECT_EQ(sum, 1000 * 1001);
}

TEST(Messages, AnUnknownHandlerFailsThatMessageAlone) {
  std::atomic<int> handled = 0;
  Sides sides(options(Mode::kTwoSided));
  sides.far.on(1, [&](const Message&) { ++handled; });
  Request before = sides.context.send(sides.peer, 1);
  Request wrong = sides.context.send(sides.peer, 999);
  Request after = sides.context.send(sides.peer, 1);
  EXPECT_TRUE(fails(Code::kUnknownHandler, "handler 999", [&] { wrong.wait(); }));
  before.wait();
  after.wait();
  EXPECT_EQ(handled, 2);
  wrong = {};
  sides.context.flush();  // it has been reported

  sides.far.on(1, nullptr);
  sides.context.post(sides.peer, 1);
  sides.context.send(sides.peer, 2);
  EXPECT_TRUE(fails(Code::kUnknownHandler, "1 more", [&] { sides.context.flush(sides.peer); }));
  sides.context.flush();
}

TEST(Messages, AHandlerThatThrowsFailsItsMessageAndNoOtherWait) {
  Options settings = options();
  settings.queue_depth = 1;
  Sides sides(settings);
  Context& context = sides.context;
  sides.far.on(0, [](const Message&) {});
  context.send(sides.peer, 0).wait();
  const Peer self = sides.near.add_peer(context.address());
  context.on(0, [](const Message&) { throw std::range_error("mine"); });
  Data fetched(sides.memory.size());

  auto held = sides.far.hold();
  Request waiting = context.send(sides.peer, 0);
  Request first = context.send(self, 0);
  Request second = context.send(self, 0);  // its handler runs while this waits for room
  EXPECT_TRUE(fails(Code::kHandlerFailed, "handler threw", [&] { first.wait(); }));
  EXPECT_TRUE(fails(Code::kHandlerFailed, "handler threw", [&] { second.wait(); }));
  EXPECT_FALSE(waiting.test());
  EXPECT_FALSE(context.flush_for(1ms));
  held.unlock();

  context.get(sides.remote, 0, fetched);
  context.flush(sides.peer);
  EXPECT_THROW(context.flush(), std::range_error);
  EXPECT_THROW(context.progress_for(kWaitTimeout), std::range_error);
  context.progress();
}

TEST(Messages, ASlowReceiverHoldsItsSenderBack) {
  std::atomic<size_t> handled = 0;
  Options settings = options(Mode::kTwoSided);
  settings.queue_depth = 10;
  Sides sides(settings);
  sides.far.on(0, [&](const Message&) { ++handled; });
  {
    const auto held = sides.far.hold();
    Request first = sides.context.send(sides.peer, 0);
    for (size_t i = 1; i < 10; ++i) {
      ASSERT_TRUE(sides.context.has_room(sides.peer));
      sides.context.post(sides.peer, 0);
    }
    EXPECT_FALSE(first.wait_for(20ms));
    EXPECT_FALSE(first.test());
    EXPECT_FALSE(sides.context.flush_for(1ms));
    EXPECT_FALSE(sides.context.has_room(sides.peer));
  }
  for (size_t sent = 11; sent <= 200; ++sent) {
    sides.context.post(sides.peer, 0);
    ASSERT_LE(sent - handled, 10);
  }
  ASSERT_TRUE(sides.context.flush_for(sides.peer, kWaitTimeout));
  EXPECT_EQ(handled, 200);
}

TEST(Messages, ATransportReachesItself) {
  Transport transport(options(Mode::kTwoSided));
  Context& context = transport.context();
  const Peer self = transport.add_peer(context.address());
  Peer source;
  context.on(0, [&](const Message& message) { source = message.source(); });
  context.send(self, 0).wait();
  EXPECT_EQ(source, self);
}

TEST(Peers, AddingTwiceGivesTheSameAndRemovingEndsIt) {
  Sides sides;
  EXPECT_EQ(sides.far.known_to(sides.near), sides.peer);
  sides.far.on(0, [](const Message&) {});
  Request put = sides.context.put(sides.remote, 0, view(5));
  Request message = sides.context.send(sides.peer, 0);
  sides.near.remove_peer(sides.peer);
  sides.near.remove_peer(sides.peer);
  put.wait();
  message.wait();
  sides.context.progress_for(300ms);  // for the old one's place to be freed

  const Peer again = sides.far.known_to(sides.near);
  EXPECT_NE(again, sides.peer);
  EXPECT_TRUE(fails(Code::kUnknownPeer, "removed", [&] { sides.context.post(sides.peer, 0); }));
  EXPECT_TRUE(
      fails(Code::kUnknownPeer, "removed", [&] { sides.context.add<int>(sides.remote, 0, 1); }));
  const RemoteRegion remote = sides.near.attach(again, sides.region.handle());
  EXPECT_EQ(sides.context.fetch_add<int>(remote, 0, 1).wait(), 5);
  sides.context.send(again, 0).wait();
}

TEST(Peers, ASenderThatIsRemovedLosesAndRepeatsNoMessage) {
  std::vector<int> received;
  Sides sides(options(Mode::kTwoSided));
  sides.far.on(0, [&](const Message& message) {
    received.push_back(message.as<int>());
    if (received.size() % 30 == 0) sides.far.transport.remove_peer(message.source());
  });
  std::vector<int> sent(100);
  std::iota(sent.begin(), sent.end(), 0);
  for (const int each : sent) sides.context.post(sides.peer, 0, view(each));
  sides.context.flush();
  const auto held = sides.far.hold();
  EXPECT_EQ(received, sent);
}

TEST(Peers, ADeadPeerFailsWhatWaitsOnIt) {
  const Data bulk(100 * kKiB);
  Options settings = options();
  settings.peer_timeout = on_weft() ? kWaitTimeout : 3s;
  Transport transport(settings);
  Context& context = transport.context();
  Victim victim(transport);
  context.send(victim.peer, 0).wait();
  context.put(victim.remote, 0, bulk).wait();
  victim.kill();

  Request put = context.put(victim.remote, 0, bulk);
  Code told = Code::kOk;
  context.send(victim.peer, 0).then([&](const Status& status) { told = status.code(); });
  context.post(victim.peer, 0);
  EXPECT_TRUE(fails(Code::kPeerLost, "message for handler 0 toward", [&] { context.flush(); }));
  EXPECT_EQ(told, Code::kPeerLost);
  EXPECT_TRUE(fails(Code::kPeerLost, "put of 102400 bytes toward", [&] { put.wait(); }));
}

TEST(Contexts, EachThreadHasItsOwn) {
  constexpr size_t kThreads = 3;
  constexpr size_t kEach = 50;
  std::array<size_t, kThreads> handled{};
  Options settings = options();
  settings.contexts = kThreads;
  Sides sides(settings);
  EXPECT_EQ(sides.near.limits().scalable_endpoint, on_weft() || provider() == "sockets");
  for (size_t index = 0; index < kThreads; ++index) {
    const auto held = sides.far.hold();
    sides.far.transport.context(index).on(0, [&, index](const Message& message) {
      EXPECT_EQ(message.as<size_t>(), index);
      ++handled[index];
    });
  }
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (size_t index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      const size_t theirs = (index + 1) % kThreads;
      Context& context = sides.near.context(index);
      const Peer peer = sides.near.add_peer(sides.far.transport.context(theirs).address());
      const RemoteRegion remote = sides.near.attach(peer, sides.region.handle());
      for (size_t i = 0; i < kEach; ++i) {
        context.add<uint64_t>(remote, 0, 1);
        context.post(peer, 0, view(theirs));
      }
      EXPECT_NO_THROW(context.flush());
    });
  }
  for (std::thread& thread : threads) thread.join();

  // One with a single context reaches any of them.
  Transport single(options());
  single.context().send(sides.far.known_to(single, 2), 0, view(size_t{2})).wait();
  sides.far.stop();
  EXPECT_EQ(load<uint64_t>(sides.memory.data()), kThreads * kEach);
  EXPECT_EQ(handled, (std::array{kEach, kEach, kEach + 1}));
}

}  // namespace
}  // namespace weft::library_test
