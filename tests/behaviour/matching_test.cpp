// Which receive gets which message: tags, sources, peeks, cancellation and multi-receive buffers.
#include <algorithm>

#include "behaviour/rig/fixture.hpp"

namespace weft::behaviour {
namespace {

constexpr uint64_t kAllBits = ~uint64_t{0};
constexpr uint64_t kData = 0x8899'aabb'ccdd'eeff;

using Matching = LinkFixture;
RUN_ON(every_link, Matching);

TEST_P(Matching, EachOfTheSixtyFourTagBitsCounts) {
  open();
  for (uintptr_t bit = 0; bit < 64; ++bit) b->receive({}, {.id = bit, .tag = uint64_t{1} << bit});
  for (int bit = 63; bit >= 0; --bit) a->inject({}, to_b, uint64_t{1} << bit);
  for (int i = 0; i < 64; ++i) {
    const Completion got = b->received();
    EXPECT_EQ(got.tag, uint64_t{1} << got.id);
  }

  for (int bit = 0; bit < 64; ++bit) a->inject({}, to_b, ~(uint64_t{1} << bit));
  flush();
  for (int bit = 63; bit >= 0; --bit) {
    b->receive({}, {.tag = ~(uint64_t{1} << bit)});
    EXPECT_EQ(b->received().tag, ~(uint64_t{1} << bit));
  }
}

TEST_P(Matching, IgnoredBitsMayDifferOnEitherSideAndOthersMayNot) {
  open();
  constexpr uint64_t kIgnore = 0xff00'0000'0000'00f0;
  b->receive({}, {.tag = 0xaa00'0000'0000'1234, .ignore = kIgnore});
  a->inject({}, to_b, 0xaa00'0000'0000'1235);
  a->inject({}, to_b, 0xaa80'0000'0000'1234);
  a->inject({}, to_b, 0x5500'0000'0000'12c4);
  EXPECT_EQ(b->received().tag, 0x5500'0000'0000'12c4u);

  b->receive({}, {.tag = 0x1234, .ignore = 0xffff'0000'0000'0000});
  EXPECT_EQ(b->received().tag, 0xaa80'0000'0000'1234);
}

TEST_P(Matching, TheOldestFittingReceiveWinsWhetherExactOrWild) {
  open();
  b->receive({}, {.id = 1, .tag = 6});
  b->receive({}, {.id = 2, .tag = 5, .from = to_a});
  b->receive({}, {.id = 3, .ignore = kAllBits});
  b->receive({}, {.id = 4, .tag = 5});
  b->receive({}, {.id = 5, .ignore = kAllBits, .from = to_a});
  b->receive({}, {.id = 6, .tag = 5, .from = to_a});
  for (const uintptr_t id : {2, 3, 4, 5, 6}) {
    a->inject({}, to_b, 5);
    EXPECT_EQ(b->received().id, id);
  }
}

TEST_P(Matching, TheOldestFittingMessageWinsWhetherTheReceiveIsExactOrWild) {
  open();
  uint64_t number = 0;
  for (const uint64_t tag : {7, 8, 7, 9, 8}) {
    a->send({}, to_b, {.tag = tag, .flags = FI_REMOTE_CQ_DATA, .data = number++});
  }
  flush();
  const auto taken_by = [&](const Operation& how) {
    b->receive({}, how);
    return b->received().data;
  };
  EXPECT_EQ(taken_by({.tag = 8}), 1u);
  EXPECT_EQ(taken_by({.ignore = kAllBits}), 0u);
  EXPECT_EQ(taken_by({.tag = 8, .ignore = 1, .from = to_a}), 3u);
  EXPECT_EQ(taken_by({.tag = 7, .from = to_a}), 2u);
  EXPECT_EQ(taken_by({.ignore = kAllBits}), 4u);
}

TEST_P(Matching, TaggedAndUntaggedMessagesDoNotMix) {
  open();
  b->receive(Buffer::blank(8), {.id = 1, .tagged = false});
  a->inject(Buffer::patterned(3), to_b);
  flush();
  EXPECT_TRUE(b->receives->stays_empty());
  a->send(Buffer::patterned(4), to_b, {.tagged = false});
  EXPECT_EQ(b->received().size, 4u);

  a->send(Buffer::patterned(5), to_b, {.tagged = false});
  b->receive(Buffer::blank(8), {.ignore = kAllBits});
  EXPECT_EQ(b->received().size, 3u);
  b->receive(Buffer::blank(8), {.ignore = kAllBits});
  EXPECT_TRUE(b->receives->stays_empty());
}

TEST_P(Matching, ADirectedReceiveTakesOnlyItsSendersMessages) {
  open();
  const Node& c = add();
  const fi_addr_t c_to_b = c.insert(b->address());
  const fi_addr_t to_c = b->insert(c.address());
  for (const bool tagged : {false, true}) {
    b->receive(Buffer::blank(8), {.from = to_c, .tagged = tagged});
    a->send(Buffer::patterned(1), to_b, {.tagged = tagged});
    flush();
    c.send(Buffer::patterned(2), c_to_b, {.tagged = tagged});
    c.send(Buffer::patterned(3), c_to_b, {.tagged = tagged});
    ASSERT_TRUE(delivers(c, c_to_b, *b));
    b->receive(Buffer::blank(8), {.from = to_c, .tagged = tagged});
    b->receive(Buffer::blank(8), {.from = to_a, .tagged = tagged});
    for (const size_t size : {2, 3, 1}) {
      const Completion got = b->received();
      EXPECT_EQ(got.size, size);
      EXPECT_EQ(got.source, size == 1 ? to_a : to_c);
    }
  }
}

TEST_P(Matching, TheSourceOfAReceiveIsIgnoredWithoutDirectedReceive) {
  open({.capabilities = FI_TAGGED});
  ASSERT_EQ(b->info->caps & FI_DIRECTED_RECV, 0u);
  b->receive({}, {.id = 1, .from = b->insert(add().address())});
  a->inject({}, to_b);
  EXPECT_EQ(b->received().id, 1u);
}

TEST_P(Matching, AMessageTooLongIsTruncatedAndReported) {
  open();
  for (const size_t size : kTypicalSizes) {
    for (const size_t fits : {size_t{0}, size_t{5}, size - 1}) {
      for (const bool expected : {true, false}) {
        SCOPED_TRACE(testing::Message() << fits << " of " << size << ", expected " << expected);
        const Buffer room = Buffer::blank(size);
        const Operation receive{.id = 2, .ignore = 0xff};
        if (expected) b->receive(room.first(fits), receive);
        a->send(Buffer::patterned(size), to_b,
                {.tag = 9, .flags = FI_REMOTE_CQ_DATA, .data = kData});
        flush();
        if (!expected) b->receive(room.first(fits), receive);

        const Completion got = b->receives->failure();
        EXPECT_EQ(got.error, FI_ETRUNC);
        EXPECT_EQ(got.id, 2u);
        EXPECT_EQ(got.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
        EXPECT_EQ(got.size, fits);
        EXPECT_EQ(got.overflow, size - fits);
        EXPECT_EQ(got.tag, 9u);
        EXPECT_EQ(got.data, kData);
        EXPECT_TRUE(room.first(fits).has_pattern());
        EXPECT_TRUE(room.from(fits).is_blank());
        a->sent();
      }
    }
  }
}

TEST_P(Matching, ACancelledReceiveEndsOnceAndTakesNothing) {
  open();
  for (const bool tagged : {false, true}) {
    for (const fi_addr_t from : {FI_ADDR_UNSPEC, to_a}) {
      const Buffer spared = Buffer::blank(8);
      b->receive(Buffer::blank(8), {.id = 1, .from = from, .tagged = tagged});
      b->receive(spared, {.id = 2, .from = from, .tagged = tagged});
      b->receive(Buffer::blank(8), {.id = 3, .from = from, .tagged = tagged});
      EXPECT_EQ(fi_cancel(&b->ep->fid, context(2)), 0);
      const Completion cancelled = b->receives->failure();
      EXPECT_EQ(cancelled.error, FI_ECANCELED);
      EXPECT_EQ(cancelled.id, 2u);
      EXPECT_EQ(cancelled.flags, FI_RECV | (tagged ? FI_TAGGED : FI_MSG));

      for (const uintptr_t id : {1, 3}) {
        a->send(Buffer::patterned(8), to_b, {.tagged = tagged});
        EXPECT_EQ(b->received().id, id);
        fi_cancel(&b->ep->fid, context(id));
      }
      fi_cancel(&b->ep->fid, context(2));
      EXPECT_TRUE(spared.is_blank());
    }
  }
  EXPECT_TRUE(b->receives->stays_empty());
}

TEST_P(Matching, CancelEndsOnlyOneOfSeveralReceivesWithTheSameContext) {
  open();
  b->receive({}, {.id = 1});
  b->receive({}, {.id = 1});
  EXPECT_EQ(fi_cancel(&b->ep->fid, context(1)), 0);
  EXPECT_EQ(b->receives->failure().error, FI_ECANCELED);
  a->inject({}, to_b);
  EXPECT_EQ(b->received().id, 1u);
}

TEST_P(Matching, CancellingAMatchedReceiveDoesNotLoseItsMessage) {
  open();
  const Buffer room = Buffer::blank(4 * kMiB);
  a->send(Buffer::patterned(room.size()), to_b);
  b->await_message({});
  b->receive(room, {.id = 1});
  fi_cancel(&b->ep->fid, context(1));
  EXPECT_EQ(b->received().id, 1u);
  EXPECT_TRUE(room.has_pattern());
  a->sent();
}

using Peeks = LinkFixture;
RUN_ON(every_link, Peeks);

TEST_P(Peeks, AMissIsAnErrorEntryAndLeavesNothingPosted) {
  open();
  a->inject({}, to_b, 2);
  flush();
  const Completion miss = b->peek({.id = 5, .tag = 1});
  EXPECT_EQ(miss.error, FI_ENOMSG);
  EXPECT_EQ(miss.flags & (FI_RECV | FI_TAGGED), FI_RECV | FI_TAGGED);
  EXPECT_EQ(b->peek({.tag = 2, .from = b->insert(add().address())}).error, FI_ENOMSG);
  a->inject({}, to_b, 1);
  flush();
  EXPECT_TRUE(b->receives->stays_empty());
  EXPECT_EQ(b->peek({.tag = 1, .from = to_a}).error, 0);
}

TEST_P(Peeks, AHitDescribesTheMessageAndLeavesIt) {
  open();
  for (const size_t size : kTypicalSizes) {
    a->send(Buffer::patterned(size), to_b,
            {.tag = 0x123, .flags = FI_REMOTE_CQ_DATA, .data = kData});
    b->await_message({.tag = 0x123});
    const Buffer room = Buffer::blank(size);
    b->receive(room, {.id = 4, .tag = 0x100, .ignore = 0xff, .flags = FI_PEEK});
    const Completion seen = b->received();
    EXPECT_EQ(seen.id, 4u);
    EXPECT_EQ(seen.flags & ~FI_PEEK, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(seen.size, size);
    EXPECT_EQ(seen.tag, 0x123u);
    EXPECT_EQ(seen.data, kData);
    EXPECT_EQ(seen.source, to_a);
    EXPECT_EQ(seen.buffer, nullptr);
    EXPECT_TRUE(room.is_blank());

    b->receive(room, {.tag = 0x123});
    EXPECT_EQ(b->received().size, size);
    EXPECT_TRUE(room.has_pattern());
  }
}

TEST_P(Peeks, AClaimedMessageIsFoundOnlyByItsContext) {
  open();
  fi_context claims[2];
  const auto id = [&](int i) { return reinterpret_cast<uintptr_t>(&claims[i]); };
  for (const size_t size : kTypicalSizes) {
    for (uint64_t i = 0; i < 3; ++i) {
      a->send(Buffer::patterned(size, i), to_b, {.tag = 3, .flags = FI_REMOTE_CQ_DATA, .data = i});
    }
    EXPECT_EQ(b->await_message({.id = id(0), .tag = 3, .flags = FI_CLAIM}).data, 0u);
    EXPECT_EQ(b->await_message({.id = id(1), .tag = 3, .flags = FI_CLAIM}).data, 1u);
    const Buffer room = Buffer::blank(size);
    b->receive(room, {.tag = 3});
    EXPECT_EQ(b->received().data, 2u);
    EXPECT_EQ(b->peek({.tag = 3}).error, FI_ENOMSG);

    // Open MPI passes address 0 and no tag here.
    for (const int i : {1, 0}) {
      b->receive(room, {.id = id(i), .flags = FI_CLAIM, .from = 0});
      const Completion got = b->received();
      EXPECT_EQ(got.id, id(i));
      EXPECT_EQ(got.tag, 3u);
      EXPECT_EQ(got.source, to_a);
      EXPECT_TRUE(room.has_pattern(i));
    }
    a->transmits->successes(3);
  }
}

TEST_P(Peeks, ADiscardedMessageIsGoneAndItsSendCompletes) {
  open();
  fi_context claim;
  const auto id = reinterpret_cast<uintptr_t>(&claim);
  for (const size_t size : kTypicalSizes) {
    for (const bool claimed : {false, true}) {
      for (const uint64_t level : {FI_INJECT_COMPLETE, FI_MATCH_COMPLETE}) {
        a->send(Buffer::patterned(size), to_b, {.flags = level});
        b->await_message({.id = id, .flags = claimed ? FI_CLAIM : FI_DISCARD});
        if (claimed) {
          const Buffer room = Buffer::blank(8);
          b->receive(room, {.id = id, .flags = FI_CLAIM | FI_DISCARD});
          EXPECT_EQ(b->received().id, id);
          EXPECT_TRUE(room.is_blank());
        }
        a->sent();
        EXPECT_EQ(b->peek({}).error, FI_ENOMSG);
      }
    }
  }
}

class MultiReceive : public LinkFixture {
 protected:
  static constexpr Operation kPlain{.tagged = false};

  void open_with_minimum(size_t minimum, const Options& options = {}) {
    open(options);
    check(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum),
          "fi_setopt");
  }

  void post_buffer(Buffer room, uintptr_t id) {
    b->receive(room, {.id = id, .flags = FI_MULTI_RECV, .tagged = false});
  }

  // The messages of a buffer up to its release, by their place in it.
  std::vector<Completion> until_released(uintptr_t id) {
    std::vector<Completion> messages;
    for (bool released = false; !released;) {
      const Completion entry = b->receives->take(id);
      released = (entry.flags & FI_MULTI_RECV) != 0;
      if ((entry.flags & FI_RECV) != 0) messages.push_back(entry);
    }
    std::sort(messages.begin(), messages.end(),
              [](const Completion& x, const Completion& y) { return x.buffer < y.buffer; });
    return messages;
  }
};
RUN_ON(every_link, MultiReceive);

TEST_P(MultiReceive, PacksMessagesUntilLessThanTheMinimumIsLeft) {
  open_with_minimum(512);
  // The large message may finish after those behind it, and the release must still come last.
  constexpr size_t kSizes[] = {64, 512 * kKiB, 8, 12 * kKiB, 256};
  for (const bool expected : {true, false}) {
    const Buffer room = Buffer::blank(64 + 512 * kKiB + 8 + 12 * kKiB + 256 + 504);
    if (expected) post_buffer(room, 1);
    for (const size_t size : kSizes) a->send(Buffer::patterned(size, size), to_b, kPlain);
    a->send(Buffer::patterned(16), to_b, kPlain);
    flush();
    if (!expected) post_buffer(room, 1);

    const std::vector<Completion> messages = until_released(1);
    ASSERT_EQ(messages.size(), std::size(kSizes));
    Buffer rest = room;
    for (size_t i = 0; i < messages.size(); ++i) {
      EXPECT_EQ(messages[i].error, 0);
      EXPECT_EQ(messages[i].flags & ~FI_MULTI_RECV, FI_RECV | FI_MSG);
      EXPECT_EQ(messages[i].size, kSizes[i]);
      EXPECT_EQ(messages[i].buffer, rest.data());
      EXPECT_TRUE(rest.first(kSizes[i]).has_pattern(kSizes[i]));
      rest = rest.from(kSizes[i]);
    }
    EXPECT_TRUE(rest.is_blank());
    b->receive(Buffer::blank(16), kPlain);
    EXPECT_EQ(b->received().size, 16u);
  }
}

TEST_P(MultiReceive, KeepsABufferWithExactlyTheMinimumAndThenMovesToTheNext) {
  open_with_minimum(64);
  const Buffer second = Buffer::blank(192);
  post_buffer(Buffer::blank(192), 1);
  post_buffer(second, 2);
  for (uint64_t i = 0; i < 6; ++i) a->send(Buffer::patterned(64, i), to_b, kPlain);
  EXPECT_EQ(until_released(1).size(), 3u);
  EXPECT_EQ(until_released(2).size(), 3u);
  EXPECT_TRUE(second.first(64).has_pattern(3));
  EXPECT_TRUE(b->receives->stays_empty());
}

TEST_P(MultiReceive, TruncatesAMessageLargerThanWhatIsLeft) {
  open_with_minimum(16);
  const Buffer room = Buffer::blank(256);
  post_buffer(room.first(128), 1);
  a->send(Buffer::patterned(64), to_b, kPlain);
  b->received();
  a->send(Buffer::patterned(100, 1), to_b, kPlain);
  const std::vector<Completion> messages = until_released(1);
  ASSERT_EQ(messages.size(), 1u);
  EXPECT_EQ(messages[0].error, FI_ETRUNC);
  EXPECT_EQ(messages[0].size, 64u);
  EXPECT_EQ(messages[0].overflow, 36u);
  EXPECT_TRUE(room.slice(64, 64).has_pattern(1));
  EXPECT_TRUE(room.from(128).is_blank());
}

TEST_P(MultiReceive, ReportsTheReleaseEvenWhenCompletionsAreSuppressed) {
  open_with_minimum(8, {.receive_flags = FI_MULTI_RECV, .selective = true});
  const Buffer room = Buffer::blank(24);
  post([&] { return fi_recv(b->ep, room.data(), 24, nullptr, FI_ADDR_UNSPEC, context(1)); });
  for (const uint64_t word : {4, 5, 6}) a->send(Buffer::of({word}), to_b, kPlain);
  const Completion release = b->received();
  EXPECT_EQ(release.id, 1u);
  EXPECT_NE(release.flags & FI_MULTI_RECV, 0u);
  EXPECT_EQ(room.words(), (Words{4, 5, 6}));
}

TEST_P(MultiReceive, APartlyUsedBufferCanBeCancelled) {
  open_with_minimum(8);
  const Buffer room = Buffer::blank(64);
  post_buffer(room, 1);
  a->send(Buffer::patterned(8), to_b, kPlain);
  EXPECT_EQ(b->received().flags & FI_MULTI_RECV, 0u);
  EXPECT_EQ(fi_cancel(&b->ep->fid, context(1)), 0);
  EXPECT_EQ(b->receives->failure().error, FI_ECANCELED);
  a->send(Buffer::patterned(8), to_b, kPlain);
  flush();
  EXPECT_TRUE(room.from(8).is_blank());
}

}  // namespace
}  // namespace weft::behaviour
