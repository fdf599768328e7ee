#include "link/udp/reply_delay.hpp"

#include <gtest/gtest.h>

namespace weft::test {
namespace {

class ReplyDelay : public testing::Test {
 protected:
  static constexpr link::udp::ReplyDelay::Output kReply{.bytes = 74};

  // Returns how many replies were held.
  int exchange(int count, Duration until_response) {
    int held = 0;
    for (int i = 0; i < count; ++i) {
      delay.await_response(kReply, now += 50us);
      held += delay.holds(kReply, now) ? 1 : 0;
      delay.on_response(now += until_response);
    }
    return held;
  }

  link::udp::ReplyDelay delay;
  Time now{1h};
};

TEST_F(ReplyDelay, OnlyACallerThatRespondsAtOnceIsWaitedFor) {
  EXPECT_EQ(exchange(100, 50us), 0);
  EXPECT_GT(exchange(100, 2us), 75);
  EXPECT_LT(exchange(100, 50us), 20);
}

TEST_F(ReplyDelay, ACallerThatOftenGoesAwaySeldomKeepsThePeerWaiting) {
  int costly = 0;
  for (int i = 0; i < 100; ++i) {
    exchange(30, 2us);
    costly += exchange(1, 1ms);
  }
  EXPECT_GT(costly, 0);
  EXPECT_LT(costly, 15);
}

TEST_F(ReplyDelay, RepliesWaitForEachOtherOnlySoLong) {
  const Time start = now;
  for (size_t bytes = 1; bytes < 100; ++bytes) {
    delay.await_more_replies({.bytes = bytes}, now);
    if (!delay.holds({.bytes = bytes}, now += 40us)) break;
  }
  EXPECT_GT(now - start, 100us);
  EXPECT_LT(now - start, 300us);
}

TEST_F(ReplyDelay, OtherFramesAndAcknowledgementsAreNotHeld) {
  delay.await_more_replies(kReply, now);
  EXPECT_FALSE(delay.holds({.bytes = 2 * kReply.bytes}, now));
  delay.await_more_replies(kReply, now);
  EXPECT_FALSE(delay.holds({kReply.bytes, now}, now));
  delay.await_more_replies({kReply.bytes, now + 30us}, now);
  EXPECT_EQ(delay.deadline(), now + 30us);
}

}  // namespace
}  // namespace weft::test
