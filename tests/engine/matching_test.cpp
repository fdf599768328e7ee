// The indexed queues against the obvious model: two lists, searched from the front.
#include "engine/msg/matching.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <list>

#include "base/bytes.hpp"
#include "engine/msg/unexpected_queue.hpp"

namespace weft::engine {
namespace {

constexpr std::array<uint64_t, 6> kMasks{0, 1, 6, 0xff, uint64_t{1} << 63, ~uint64_t{0}};
constexpr std::array<char, 3> kSources{};

bool model_fits(const MatchPattern& pattern, const MatchKey& key) {
  if (pattern.key.source != nullptr && pattern.key.source != key.source) return false;
  return (pattern.key.tag | pattern.ignore) == (key.tag | pattern.ignore);
}

struct Arrived {
  MatchKey own_key;
  uint32_t slot = 0;
  size_t* looks = nullptr;

  MatchKey key() const {
    if (looks != nullptr) ++*looks;
    return own_key;
  }
};

class Trial {
 public:
  explicit Trial(size_t index_limit) : arrived_(index_limit) {}

  // Each byte of `choice` picks one thing about the step.
  void step(uint64_t choice) {
    const auto pick = [&](size_t count) {
      return std::exchange(choice, choice >> 8) % 251 % count;
    };
    const MatchKey key{pick(12) | pick(2) << 63, &kSources[pick(kSources.size())]};
    const MatchPattern pattern{{key.tag, pick(3) == 0 ? nullptr : key.source},
                               kMasks[pick(3) == 0 ? pick(kMasks.size()) : 0]};
    const size_t action = pick(16);
    if (action < 7) return arrive(key);
    if (action < 15) return ask(pattern, action == 14);
    if (receives_.empty()) return;
    const auto cancelled =
        std::next(receives_.begin(), static_cast<ptrdiff_t>(pick(receives_.size())));
    const bool agrees = posted_.find_context(cancelled->context()) == &*cancelled;
    RC_ASSERT(agrees);
    posted_.remove(*cancelled);
    receives_.erase(cancelled);
  }

 private:
  void arrive(const MatchKey& key) {
    const auto oldest =
        std::find_if(receives_.begin(), receives_.end(),
                     [&](const Posted& receive) { return model_fits(receive.pattern(), key); });
    const bool agrees = posted_.find(key) == (oldest == receives_.end() ? nullptr : &*oldest);
    RC_ASSERT(agrees);
    if (oldest == receives_.end()) return arrived_.add(messages_.emplace_back(Arrived{key}));
    posted_.remove(*oldest);
    receives_.erase(oldest);
  }

  void ask(const MatchPattern& pattern, bool only_peek) {
    const auto oldest =
        std::find_if(messages_.begin(), messages_.end(),
                     [&](const Arrived& message) { return model_fits(pattern, message.key()); });
    const bool agrees = arrived_.find(pattern) == (oldest == messages_.end() ? nullptr : &*oldest);
    RC_ASSERT(agrees);
    if (only_peek) return;
    if (oldest == messages_.end())
      return posted_.add(receives_.emplace_back(pattern, reinterpret_cast<void*>(++contexts_)));
    arrived_.remove(*oldest);
    messages_.erase(oldest);
  }

  PostedQueue posted_;
  UnexpectedQueue<Arrived> arrived_;
  uintptr_t contexts_ = 0;
  std::list<Posted> receives_;
  std::list<Arrived> messages_;
};

TEST(Matching, AgreesWithTheReferenceModel) {
  // RC_PARAMS in the environment gives another seed.
  setenv("RC_PARAMS", "seed=1 max_success=60 max_size=3000", 0);
  EXPECT_TRUE(rc::check([] {
    // With the low limit, indexes are refused, thrown out and built again.
    Trial trial(*rc::gen::element(kKiB, kMiB));
    const auto choices = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint64_t>());
    for (const uint64_t choice : *rc::gen::container<std::vector<uint64_t>>(choices)) {
      trial.step(choice);
    }
  }));
}

TEST(Matching, LooksAtAFewMessagesForEachMaskHoweverManyWait) {
  constexpr uint64_t kMessages = 20'000;
  constexpr uint64_t kManyMasks = 32;
  size_t looks = 0;
  std::vector<Arrived> messages;
  for (uint64_t i = 0; i < kMessages; ++i)
    messages.push_back({{i << 8, kSources.data()}, 0, &looks});
  UnexpectedQueue<Arrived> queue(64 * kMiB);
  for (Arrived& message : messages) queue.add(message);
  for (uint64_t i = kMessages; i-- != 0;) {
    ASSERT_EQ(queue.find({{i << 8, nullptr}, i % kManyMasks}), &messages[i]);
    queue.remove(messages[i]);
  }
  EXPECT_LT(looks, 3 * kManyMasks * kMessages);
}

TEST(Matching, KeepsOrderWhileTheIndexesGrow) {
  PostedQueue posted;
  std::list<Posted> receives;
  constexpr uint64_t kTags = 1000;
  for (uint64_t i = 0; i < 3 * kTags; ++i) {
    posted.add(receives.emplace_back(MatchPattern{{i % kTags, nullptr}, 0}));
    ASSERT_EQ(posted.find({kTags, kSources.data()}), nullptr);
  }
  std::vector<Posted*> in_order;
  for (Posted& receive : receives) in_order.push_back(&receive);
  for (uint64_t tag = kTags; tag-- != 0;) {
    for (uint64_t round = 0; round < 3; ++round) {
      ASSERT_EQ(posted.find({tag, kSources.data()}), in_order[round * kTags + tag]);
      posted.remove(*in_order[round * kTags + tag]);
    }
  }
}

}  // namespace
}  // namespace weft::engine
