#include "base/settings.hpp"

#include <gtest/gtest.h>

#include <cstdlib>

#include "base/error.hpp"

namespace weft {
namespace {

Settings with(const char* variable, const char* value) {
  struct Unset {
    const char* name;
    ~Unset() { unsetenv(name); }
  } const unset{variable};
  setenv(variable, value, 1);
  return Settings::from_environment();
}

TEST(Settings, EveryDefaultIsInAnAcceptedForm) {
  for (const Setting& setting : setting_table()) {
    Settings settings;
    EXPECT_TRUE(setting.parse(setting.default_value, settings)) << setting.name;
  }
}

TEST(Settings, TakeValuesAsPeopleTypeThem) {
  EXPECT_FALSE(with("FI_WEFT_LINKS", " UDP ").use_shm);
  EXPECT_TRUE(with("FI_WEFT_LINKS", "udp, Shm").use_shm);
  EXPECT_TRUE(with("FI_WEFT_LINKS", "").use_udp);
  EXPECT_EQ(with("FI_WEFT_UNEXPECTED_LIMIT", "64 KiB").unexpected_limit, 65536U);
}

TEST(Settings, ABadValueNamesTheVariableAndTheForms) {
  for (const Setting& setting : setting_table()) {
    if (setting.name == "AUTH_KEY") continue;  // any text is one
    const std::string variable = "FI_WEFT_" + std::string(setting.name);
    try {
      with(variable.c_str(), ",");
      ADD_FAILURE() << variable;
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find(variable), std::string::npos);
      EXPECT_NE(std::string_view(error.what()).find(setting.accepted), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace weft
