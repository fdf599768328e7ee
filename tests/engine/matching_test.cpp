// The indexed queues against the obvious model: two lists, searched from the front.
#include "engine/matching.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <list>

namespace weft::engine {
namespace {

// More masks than there are indexes, so that indexes are thrown out and built again.
constexpr std::array<uint64_t, 6> kMasks{0, 1, 6, 0xff, uint64_t{1} << 63, ~uint64_t{0}};
constexpr std::array<char, 3> kSources{};

bool model_fits(const Pattern& pattern, const Label& label) {
  if (pattern.label.source != nullptr && pattern.label.source != label.source) return false;
  return (pattern.label.tag | pattern.ignore) == (label.tag | pattern.ignore);
}

class Trial {
 public:
  // Each byte of `choice` picks one thing about the step.
  void step(uint64_t choice) {
    const auto pick = [&](size_t count) {
      return std::exchange(choice, choice >> 8) % 251 % count;
    };
    const Label label{pick(12) | pick(2) << 63, &kSources[pick(kSources.size())]};
    const Pattern pattern{{label.tag, pick(3) == 0 ? nullptr : label.source},
                          kMasks[pick(3) == 0 ? pick(kMasks.size()) : 0]};
    const size_t action = pick(16);
    if (action < 7) return arrive(label);
    if (action < 15) return ask(pattern, action == 14);
    if (receives_.empty()) return;
    const auto cancelled =
        std::next(receives_.begin(), static_cast<ptrdiff_t>(pick(receives_.size())));
    posted_.remove(*cancelled);
    receives_.erase(cancelled);
  }

 private:
  void arrive(const Label& label) {
    const auto oldest =
        std::find_if(receives_.begin(), receives_.end(),
                     [&](const Posted& receive) { return model_fits(receive.pattern(), label); });
    const bool agrees = posted_.find(label) == (oldest == receives_.end() ? nullptr : &*oldest);
    RC_ASSERT(agrees);
    if (oldest == receives_.end()) return arrived_.add(messages_.emplace_back(label));
    posted_.remove(*oldest);
    receives_.erase(oldest);
  }

  void ask(const Pattern& pattern, bool only_peek) {
    const auto oldest =
        std::find_if(messages_.begin(), messages_.end(),
                     [&](const Arrived& message) { return model_fits(pattern, message.label()); });
    const bool agrees = arrived_.find(pattern) == (oldest == messages_.end() ? nullptr : &*oldest);
    RC_ASSERT(agrees);
    if (only_peek) return;
    if (oldest == messages_.end()) return posted_.add(receives_.emplace_back(pattern));
    arrived_.remove(*oldest);
    messages_.erase(oldest);
  }

  PostedQueue posted_;
  ArrivedQueue arrived_;
  std::list<Posted> receives_;
  std::list<Arrived> messages_;
};

TEST(Matching, AgreesWithTheReferenceModel) {
  // RC_PARAMS in the environment gives another seed.
  setenv("RC_PARAMS", "seed=1 max_success=60 max_size=3000", 0);
  EXPECT_TRUE(rc::check([] {
    Trial trial;
    const auto choices = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint64_t>());
    for (const uint64_t choice : *rc::gen::container<std::vector<uint64_t>>(choices)) {
      trial.step(choice);
    }
  }));
}

TEST(Matching, KeepsOrderWhileTheIndexesGrow) {
  PostedQueue posted;
  std::list<Posted> receives;
  constexpr uint64_t kTags = 1000;
  for (uint64_t i = 0; i < 3 * kTags; ++i) {
    posted.add(receives.emplace_back(Pattern{{i % kTags, nullptr}, 0}));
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
