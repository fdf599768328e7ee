#include "link/udp/reply_delay.hpp"

#include <algorithm>
#include <utility>

namespace weft::link::udp {
namespace {

constexpr Duration kForMoreReplies = 250us;
constexpr Duration kForResponse = 20us;

// A reply that is this late has waited for the progress thread.
constexpr Duration kCostly = 300us;

// In the unit of the score.
constexpr int kCostOfWaiting = 8;
constexpr int kCostOfAbsence = 256;
constexpr int kLeastToHold = 16;

}  // namespace

void ReplyDelay::await_more_replies(Output output, Time now) {
  held_ = output;
  until_ = std::min({until_, now + kForMoreReplies, output.ack_due});
  replied_ = kNever;
}

void ReplyDelay::await_response(Output output, Time now) {
  if (std::exchange(replied_, now) != kNever) add_to_score(-kCostOfWaiting);
  held_ = output;
  until_ = score_ >= kLeastToHold ? now + kForResponse : kNever;
}

void ReplyDelay::on_response(Time now) {
  if (replied_ == kNever) return;
  holds({}, now);
  add_to_score(now - replied_ < kForResponse ? 1 : -kCostOfWaiting);
  replied_ = kNever;
}

bool ReplyDelay::holds(Output output, Time now) {
  if (until_ == kNever) return false;
  if (now < until_ && output == held_) return true;
  if (replied_ != kNever && now - until_ >= kCostly) score_ -= kCostOfAbsence;
  until_ = kNever;
  return false;
}

// Only an absence takes the score below zero.
void ReplyDelay::add_to_score(int change) {
  score_ = std::clamp(score_ + change, std::min(score_, 0), kCostOfAbsence + 2 * kLeastToHold);
}

}  // namespace weft::link::udp
