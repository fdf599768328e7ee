#include "engine/core/token_table.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace weft::engine {
namespace {

// The table never looks at a transfer, so any distinct addresses will do.
Transfer& stand_in(uint64_t& word) {
  return *reinterpret_cast<Transfer*>(&word);
}

TEST(TokenTable, FindsJustWhatIsInUseAndRepeatsNoToken) {
  constexpr size_t kSteps = 20000;
  std::vector<uint64_t> words(kSteps);
  std::mt19937 random(1);
  TokenTable table;
  std::map<wire::Token, Transfer*> expected;
  wire::Token last = 0;
  for (uint64_t& word : words) {
    const wire::Token foretold = table.next();
    ASSERT_GT(foretold, last);
    last = table.add(stand_in(word));
    ASSERT_EQ(last, foretold);
    expected[last] = &stand_in(word);
    // A few stay for long, and so stand in the way of later ones.
    if (random() % 16 != 0) {
      const auto victim = expected.lower_bound(random() % 2 == 0 ? last : random() % last);
      table.remove(victim->first);
      expected.erase(victim);
    }
  }
  ASSERT_GT(expected.size(), 1000U);
  for (wire::Token token = 0; token < 2 * last; ++token) {
    const auto found = expected.find(token);
    ASSERT_EQ(table.find(token), found == expected.end() ? nullptr : found->second) << token;
  }
}

}  // namespace
}  // namespace weft::engine
