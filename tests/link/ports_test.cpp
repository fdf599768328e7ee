#include "net/ports.hpp"

#include <gmock/gmock.h>

#include <fstream>
#include <set>

#include "base/error.hpp"
#include "link/private_network.hpp"
#include "link/udp_rig.hpp"

namespace weft::test {
namespace {

// In a network of their own, where every port is free.
class PortRanges : public PrivateNetwork {
 protected:
  static link::LinkOptions within(PortRange range, uint16_t port = 0) {
    link::LinkOptions options = udp_options();
    options.settings.port_range = range;
    options.interfaces[0].address.port = port;
    return options;
  }

  static std::set<int> bound_ports() {
    std::ifstream table("/proc/thread-self/net/udp");
    std::set<int> ports;
    std::string line;
    std::getline(table, line);
    while (std::getline(table, line)) {
      ports.insert(std::stoi(line.substr(line.find(':', line.find(':') + 1) + 1), nullptr, 16));
    }
    return ports;
  }
};

TEST_F(PortRanges, HoldEverySocketAndKeepHalfForLaterEndpoints) {
  const link::LinkOptions options = within({7000, 7007});
  UdpHosts hosts;
  UdpHost& first = hosts.add(options);
  auto [from, to] = hosts.join(first, hosts.add(options));
  hosts.transfer(from, to, 16 * kMiB);
  EXPECT_GT(bound_ports().size(), 2U) << "the transfer took no further source port";
  hosts.add(options);
  hosts.add(options);
  EXPECT_THAT(bound_ports(), testing::Each(testing::AllOf(testing::Ge(7000), testing::Le(7007))));
}

TEST_F(PortRanges, OfOnePortForEachEndpointWorkAndThenSayThatTheyAreUsedUp) {
  const link::LinkOptions options = within({65534, 65535});
  UdpHosts hosts;
  UdpHost& first = hosts.add(options);
  auto [from, to] = hosts.join(first, hosts.add(options));
  hosts.transfer(from, to, 4 * kMiB);
  EXPECT_THAT([&] { hosts.add(options); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("FI_WEFT_PORT_RANGE=65534-65535")));
}

TEST_F(PortRanges, GiveWayToAPortThatTheCallerNames) {
  UdpHosts hosts;
  EXPECT_EQ(hosts.add(within({7000, 7007}, 9000)).link.name().address.port, 9000);
}

TEST(PortRangeSetting, TakesOnlyPortsInOrder) {
  const auto table = setting_table();
  const Setting& setting = *std::find_if(
      table.begin(), table.end(), [](const Setting& one) { return one.name == "PORT_RANGE"; });
  Settings settings;
  for (const char* text : {"5000-5010", " 5000 - 5010 ", "5000:5010"}) {
    ASSERT_TRUE(setting.parse(text, settings)) << text;
    EXPECT_EQ(settings.port_range.first, 5000);
    EXPECT_EQ(settings.port_range.last, 5010);
  }
  for (const char* text : {"0-10", "20-10", "1-65536", "5000-", "-5000", "1-2-3", "many"}) {
    EXPECT_FALSE(setting.parse(text, settings)) << text;
  }
}

}  // namespace
}  // namespace weft::test
