// The UDP link between two network namespaces.
#include <gmock/gmock.h>

#include "link/two_namespaces.hpp"

namespace weft::test {
namespace {

class UdpNetwork : public TwoNamespaces {};

TEST_F(UdpNetwork, SurvivesLossWithAndWithoutOffload) {
  for (const int side : {0, 1}) filter(side, "numgen random mod 10 0 drop");
  for (const bool offload : {true, false}) {
    UdpHost& left = host(0, 1, 1500, offload);
    auto [out, in] = join(left, host(1, 1, 1500, offload));
    in.send(kMiB, 64);
    EXPECT_TRUE(stream_until(
        out, in, [&] { return left.link.statistics().retransmitted_bytes > kMiB / 2; }));
    transfer(in, out, 0, 64);
  }
}

TEST_F(UdpNetwork, UsesBothInterfacesAndOutlivesEither) {
  auto [out, in] = join(host(0, 2), host(1, 2));
  for (const std::string name : {"two", "one"}) {
    const uint64_t before = bytes_received(1, name);
    EXPECT_TRUE(stream_until(out, in, [&] { return bytes_received(1, name) > before + kMiB; }));
    out.send(4 * kMiB);
    filter(1, "iifname " + name + " drop");
    transfer(out, in, 0);
    transfer(in, out, kMiB);
    filter(1, "accept");
  }
  const uint64_t before = bytes_received(1, "one");
  EXPECT_TRUE(stream_until(out, in, [&] { return bytes_received(1, "one") > before + kMiB; }));
  shell(spaces[0], "ip link set two down");
  transfer(out, in, 4 * kMiB);
}

TEST_F(UdpNetwork, AnIcmpErrorOnOnePathOfSeveralOnlyMarksIt) {
  UdpHost& left = host(0, 2);
  auto [out, in] = join(left, host(1, 2));
  ASSERT_TRUE(stream_until(out, in, [&] { return bytes_received(1, "two") > kMiB; }));
  filter(1, "iifname two meta l4proto udp reject");
  EXPECT_TRUE(stream_until(out, in, [&] { return left.link.statistics().path_failures > 0; }));
  transfer(out, in, 4 * kMiB);
}

TEST_F(UdpNetwork, AMessageGoesRoundASourcePortThatIsCut) {
  UdpHost& left = host(0);
  auto [out, in] = join(left, host(1));
  filter(1, fmt::format("udp sport {} drop", left.link.name().address.port));
  transfer(out, in, 8, 8);
  transfer(in, out, 8, 8);
}

TEST_F(UdpNetwork, TheSmallerMtuOfTheTwoEndsCounts) {
  auto [out, in] = join(host(0, 1, 9000), host(1, 1, 4000));
  EXPECT_TRUE(stream_until(out, in, [&out = out] { return out.longest_frame > 2000; }));
  EXPECT_EQ(out.longest_frame, 4000U - 28 - 34);
}

// With offload the filter would see whole batches.
TEST_F(UdpNetwork, FindsTheMtuWhenLongPacketsStartToVanish) {
  UdpHost& left = host(0, 1, 9000, false);
  auto [out, in] = join(left, host(1, 1, 9000, false));
  ASSERT_TRUE(stream_until(out, in, [&out = out] { return out.longest_frame == 9000 - 28 - 34; }));
  filter(1, "meta length > 3000 drop");
  EXPECT_TRUE(stream_until(out, in, [&out = out] {
    const size_t packet = std::exchange(out.longest_frame, 0) + 28 + 34;
    return packet > 2900 && packet <= 3000;
  }));
  EXPECT_GT(left.link.statistics().fragments, 0U);
}

TEST_F(UdpNetwork, SurvivesItsOwnInterfaceShrinking) {
  UdpHost& left = host(0, 1, 9000);
  auto [out, in] = join(left, host(1, 1, 9000));
  ASSERT_TRUE(stream_until(out, in, [&out = out] { return out.longest_frame > 8000; }));
  shell(spaces[0], "ip link set one mtu 1500");
  transfer(out, in, 4 * kMiB);
  EXPECT_GT(left.link.statistics().fragments, 0U);
}

TEST_F(UdpNetwork, SeesEcnMarks) {
  filter(1, "ip ecn ect0 ip ecn set ce");
  UdpHost& right = host(1);
  auto [out, in] = join(host(0), right);
  transfer(out, in, 200 * kKiB);
  EXPECT_GT(right.link.statistics().marked_datagrams, 0U);
}

TEST_F(UdpNetwork, SurvivesABottleneckWithATinyQueue) {
  shell(spaces[0], "tc qdisc add dev one root tbf rate 100mbit burst 4kb limit 8kb");
  auto [out, in] = join(host(0), host(1));
  transfer(out, in, kMiB);
}

TEST_F(UdpNetwork, HostsThatAreDownTakeNoRoomFromThoseThatLive) {
  link::LinkOptions options = options_for(0);
  options.settings.udp_buffer = 64 * kKiB;
  UdpHost& left = host(0, options);
  UdpHost& right = host(1);
  auto [out, in] = join(left, right);
  // ARP would otherwise give up after 3 s, and free the buffer.
  shell(spaces[0], "echo 100000 >/proc/sys/net/ipv4/neigh/one/retrans_time_ms");
  for (int i = 10; i < 250; ++i) left.dial({address_of(fmt::format("10.9.1.{}", i), 7000)});
  run_for(50ms);
  transfer(out, in, kMiB);
  auto [new_out, new_in] = join(left, right);
  transfer(new_out, new_in, 1000);
}

TEST_F(UdpNetwork, GoesOnAndConnectsWhereTheMtuFallsBelowTheSafeSize) {
  UdpHost& left = host(0);
  UdpHost& right = host(1);
  auto [out, in] = join(left, right);
  transfer(out, in, kMiB);
  for (const int side : {0, 1}) shell(spaces[side], "ip link set one mtu 576");
  transfer(out, in, kMiB);
  auto [new_out, new_in] = join(right, left);
  transfer(new_out, new_in, 100 * kKiB, 1024);
}

TEST_F(UdpNetwork, OpensOnAnInterfaceWhoseMtuIsBelowTheSafeSize) {
  for (const int side : {0, 1}) shell(spaces[side], "ip link set one mtu 1200");
  auto [out, in] = join(host(0, 1, 1200), host(1, 1, 1200));
  transfer(out, in, kMiB);
}

TEST_F(UdpNetwork, ATimeOutNamesTheNetworksError) {
  enter(spaces[0]);
  link::LinkOptions options = udp_options("10.9.1.1");
  options.settings.peer_timeout = 50ms;
  TestChannel& attempt = add(options).dial({address_of("10.9.3.1", 4000)});
  ASSERT_TRUE(run_until([&] { return attempt.close_info.has_value(); }));
  EXPECT_THAT(attempt.close_info->detail, testing::HasSubstr("unreachable"));
}

}  // namespace
}  // namespace weft::test
