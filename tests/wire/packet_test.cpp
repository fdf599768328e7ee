#include "wire/packet.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "wire/version.hpp"

namespace weft::wire {
namespace {

using Buffer = std::vector<std::byte>;

template <class... Parts>
Buffer join(const Parts&... parts) {
  Buffer buffer((sizeof parts + ...));
  std::byte* end = buffer.data();
  ((end = store(end, parts)), ...);
  return buffer;
}

Buffer sized(Buffer buffer, size_t size) {
  buffer.resize(size);
  return buffer;
}

constexpr Address kAddress{Address::Kind::kIpv4, 4000, {10, 0, 0, 1}};

TEST(Packet, TheDataHeaderIsLaidOutAsDocumented) {
  const DataHeader header{
      make_header(0x0807060504030201, PacketType::kData, 0x0a09, path_id(1, 2), 0x100f0e0d),
      0x14131211,
      0x18171615,
      0x1c1b1a19,
      0x1e1d,
      PathId::kNone,
      Credit{0x20}};
  const std::array<uint8_t, 32> expected{1,    2,  3,  4,  5,  6,  7,  8,  9,    10, 10,
                                         0x12, 13, 14, 15, 16, 17, 18, 19, 20,   21, 22,
                                         23,   24, 25, 26, 27, 28, 29, 30, 0xff, 32};
  EXPECT_EQ(join(header), join(expected));
  EXPECT_EQ(offsetof(Hello, version), 16U);
  EXPECT_EQ(offsetof(Refuse, version), 16U);
}

TEST(Packet, AHeaderMustFitAndBeKnown) {
  const auto decodes = [](PacketType type, size_t length, size_t size, uint8_t path = 0) {
    return decode_header(sized(join(make_header(1, type, length, PathId{path})), size)).has_value();
  };
  EXPECT_TRUE(decodes(PacketType::kProbe, 16, 16));
  EXPECT_TRUE(decodes(PacketType::kData, 100, 200)) << "another packet may follow";
  EXPECT_FALSE(decodes(PacketType::kProbe, 15, 15));
  EXPECT_FALSE(decodes(PacketType::kProbe, 0, 16));
  EXPECT_FALSE(decodes(PacketType::kProbe, 17, 16));
  EXPECT_FALSE(decodes(PacketType::kData, kMaxDatagram + 1, kMaxDatagram + 1));
  EXPECT_FALSE(decodes(PacketType{0}, 16, 16));
  EXPECT_FALSE(decodes(PacketType{21}, 16, 16));
  EXPECT_FALSE(decodes(PacketType::kProbe, 16, 16, 129));
}

TEST(Packet, FramesEndAtPaddingAndNeverOverrun) {
  const Buffer two = join(FrameLength{4}, uint32_t{7}, FrameLength{1}, uint8_t{9});
  ConstBytes rest = two;
  EXPECT_EQ(load<uint32_t>(take_frame(rest).data()), 7U);
  EXPECT_EQ(take_frame(rest).size(), 1U);
  EXPECT_TRUE(take_frame(rest).empty());
  for (const size_t padding : {0, 1, 2, 50}) EXPECT_TRUE(valid_frames(sized(two, 9 + padding)));
  for (const size_t size : {0, 1, 5, 8}) EXPECT_FALSE(valid_frames(sized(two, size))) << size;
  EXPECT_FALSE(valid_frames(Buffer(10)));
}

TEST(Packet, AckRangesMustAscendWithGaps) {
  const AckHeader header{.path_ack_count = 1};
  const Buffer good = join(header, PathAck{.number = 5}, AckRange{1, 3}, AckRange{4, 32768});
  const Ack ack = decode_ack(good).value_or(Ack{});
  ASSERT_EQ(ack.range_count, 2U);
  EXPECT_EQ(ack.path_ack(0).number, 5U);
  EXPECT_EQ(ack.range(1).begin, 4);
  for (const size_t size : {0, 23, 24, 35, 37, 43}) EXPECT_FALSE(decode_ack(sized(good, size)));
  for (const AckRange bad : {AckRange{3, 5}, AckRange{2, 5}, AckRange{5, 5}, AckRange{4, 32769}}) {
    EXPECT_FALSE(decode_ack(join(header, PathAck{}, AckRange{1, 3}, bad)));
  }
  EXPECT_FALSE(decode_ack(join(header, PathAck{}, AckRange{0, 3})));
  EXPECT_FALSE(decode_ack(sized(join(AckHeader{.path_ack_count = 34}), 24 + 34 * sizeof(PathAck))));
}

TEST(Packet, AFragmentMustBeExactlyItsShare) {
  const auto decodes = [](uint16_t index, uint16_t total, size_t size) {
    const FragmentHeader header{.index = index, .total = total};
    return decode_fragment(sized(join(header), sizeof header + size)).has_value();
  };
  EXPECT_TRUE(decodes(0, 2000, kFragmentBytes));
  EXPECT_TRUE(decodes(4, 2000, 2000 - 4 * kFragmentBytes));
  EXPECT_FALSE(decodes(4, 2000, kFragmentBytes));
  EXPECT_FALSE(decodes(2, 2000, 1));
  EXPECT_FALSE(decodes(0, 0, 0));
  EXPECT_FALSE(decodes(0, kMaxDatagram, kFragmentBytes));
}

TEST(Packet, AHelloMustBePaddedAndMakeSense) {
  const Hello good{
      .version = kVersion,
      .from = {kAddress},
      .to = {kAddress, 3},
      .parameters = {.datagram_size = 1472, .extra_count = 1, .extra_addresses = {kAddress}}};
  EXPECT_TRUE(decode_hello(sized(join(good), kMinDatagram)));
  EXPECT_FALSE(decode_hello(sized(join(good), kMinDatagram - 1)));
  const auto rejected = [&](auto spoil) {
    Hello hello = good;
    spoil(hello);
    return !decode_hello(sized(join(hello), kMinDatagram));
  };
  EXPECT_TRUE(rejected([](Hello& hello) { hello.from.address.port = 0; }));
  EXPECT_TRUE(rejected([](Hello& hello) { hello.to.reserved = 1; }));
  EXPECT_TRUE(rejected([](Hello& hello) { hello.parameters.datagram_size = kSafeDatagram - 1; }));
  EXPECT_TRUE(rejected([](Hello& hello) { hello.parameters.datagram_size = kMaxDatagram + 1; }));
  EXPECT_TRUE(rejected([](Hello& hello) { hello.parameters.extra_count = 2; }));
  EXPECT_TRUE(rejected([](Hello& hello) { hello.parameters.extra_count = 200; }));
}

TEST(Packet, UnknownReasonsAreMalformed) {
  EXPECT_TRUE(decode_close(join(Close{.cause = CloseReason::kViolation})));
  EXPECT_FALSE(decode_close(join(Close{.cause = CloseReason{3}})));
  EXPECT_TRUE(decode_refuse(join(Refuse{.reason = Refusal::kNoSuchContext})));
  EXPECT_FALSE(decode_refuse(join(Refuse{.reason = Refusal{0}})));
  EXPECT_FALSE(
      decode_cookie_reply(join(CookieReply{.cookie = {1}, .context_port = kMaxQueuePair + 1})));
}

TEST(Packet, CreditRoundsDownByAtMostAnEighth) {
  for (size_t bytes = 8; bytes < UINT32_MAX; bytes += bytes / 7) {
    const size_t granted = from_credit(to_credit(bytes));
    EXPECT_LE(granted, bytes);
    EXPECT_GE(granted, bytes - bytes / 8);
  }
}

TEST(Packet, ASequenceWidensAcrossTheWrap) {
  EXPECT_EQ(widen(2, 0x1'ffff'fffe), 0x2'0000'0002U);
  EXPECT_EQ(widen(0xffff'fffe, 0x2'0000'0002), 0x1'ffff'fffeU);
}

}  // namespace
}  // namespace weft::wire
