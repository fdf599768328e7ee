#include "base/parse.hpp"

#include <gmock/gmock.h>

namespace weft {
namespace {

TEST(Parse, SizesInEveryAcceptedForm) {
  for (const char* text : {"65536", "64k", "64K", "64 KiB", " 64kb\r\n", "65536 B", "0.0625M",
                           "64Ki", "65536 bytes"}) {
    EXPECT_EQ(parse_size(text), 65536U) << text;
  }
  EXPECT_EQ(parse_size("5 GiB"), size_t{5} << 30);
}

TEST(Parse, RefusesWhatIsNotASize) {
  for (const char* text : {"", "k", "-1", "1.5", "64 kilos", "1e3", "0x10", "nan", "99999999T"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Parse, DurationsDefaultToSeconds) {
  EXPECT_EQ(parse_duration("10"), 10s);
  EXPECT_EQ(parse_duration("2.5 S"), 2500ms);
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1m"), 1min);
  EXPECT_EQ(parse_duration("30 seconds"), 30s);
  EXPECT_EQ(parse_duration("15 Minutes"), 15min);
  EXPECT_EQ(parse_duration("0"), 0s);
  EXPECT_EQ(parse_duration("soon"), std::nullopt);
}

TEST(Parse, BooleansAndListsTakeSpacesAndAnyCase) {
  EXPECT_EQ(parse_boolean(" Yes "), true);
  EXPECT_EQ(parse_boolean("OFF"), false);
  EXPECT_EQ(parse_boolean("2"), std::nullopt);
  EXPECT_THAT(split_list(" a , b c,,"), testing::ElementsAre("a", "b", "c"));
}

}  // namespace
}  // namespace weft
