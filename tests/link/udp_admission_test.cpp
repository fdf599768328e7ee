// What the UDP link does with packets that a plain socket makes up.
#include <gmock/gmock.h>

#include <random>

#include "link/packet/credentials.hpp"
#include "link/udp/socket.hpp"
#include "link/udp_rig.hpp"
#include "wire/version.hpp"

namespace weft::test {
namespace {

using Buffer = std::vector<std::byte>;
using wire::PacketType;

constexpr uint64_t kId = 0x1234'5678'9abc'def0;

template <class Packet>
Buffer encode(const Packet& packet, size_t size = sizeof(Packet)) {
  Buffer buffer(std::max(size, sizeof packet));
  store(buffer.data(), packet);
  return buffer;
}

class UdpAdmission : public testing::Test, protected UdpHosts {
 protected:
  static link::udp::Socket open_socket() {
    return {udp_options().interfaces[0], Settings::defaults(), false};
  }

  void send(ConstBytes packet, link::udp::Socket* from = nullptr) {
    const wire::SocketAddress to = host.link.name().address.to_sockaddr();
    ASSERT_EQ((from != nullptr ? *from : socket).send(to, packet, packet.size()), 0);
  }

  // The next packet of this type.
  template <class Packet>
  Packet receive(PacketType type, link::udp::Socket* at = nullptr) {
    Buffer buffer(64 * kKiB);
    link::udp::ReceivedDatagram received;
    EXPECT_TRUE(run_until([&] {
      return (at != nullptr ? *at : socket).receive(buffer, received) &&
             load<wire::PacketHeader>(buffer.data()).type == type;
    }));
    last_size = received.size;
    return load<Packet>(buffer.data());
  }

  void send_hello(link::udp::Socket* from = nullptr) {
    hello.proof = link::packet::Credentials({}, "").proof(hello);
    send(encode(hello, wire::kMinDatagram), from);
  }

  void fetch_cookie() {
    send_hello();
    hello.cookie = receive<wire::CookieReply>(PacketType::kCookie).cookie;
  }

  // Returns the first sequence.
  uint32_t shake_hands() {
    fetch_cookie();
    send_hello();
    return receive<wire::Accept>(PacketType::kAccept).first_sequence;
  }

  // With the frame that a Conversation numbers 0.
  static Buffer data(uint32_t sequence, uint32_t acknowledged, wire::FrameLength length = 8) {
    Buffer packet = encode(wire::DataHeader{.header = wire::make_header(kId, PacketType::kData, 42),
                                            .sequence = sequence,
                                            .acknowledged = acknowledged,
                                            .acked_path = wire::PathId::kNone},
                           42);
    store(&packet[sizeof(wire::DataHeader)], length);
    return packet;
  }

  bool dropped(uint64_t count) {
    return run_until([&] { return host.link.statistics().dropped_datagrams == count; });
  }

  UdpHost& host = add();
  link::udp::Socket socket = open_socket();
  wire::Hello hello{
      .header = wire::make_header(kId, PacketType::kHello, wire::kMinDatagram),
      .version = wire::kVersion,
      .from = {socket.address()},
      .to = host.link.name(),
      .parameters = {.datagram_size = 1472, .credit = wire::to_credit(kMiB), .uses_udp = 1}};
  size_t last_size = 0;
};

TEST_F(UdpAdmission, GarbageIsCountedAndDisturbsNothing) {
  auto [out, in] = join(add(), host);
  const uint64_t before = host.link.statistics().dropped_datagrams;
  std::mt19937 random(1);
  for (uint64_t count = 1; count <= 200; ++count) {
    Buffer garbage(count == 1 ? 0 : random() % 2000);
    for (std::byte& byte : garbage) byte = static_cast<std::byte>(random());
    send(garbage);
    ASSERT_TRUE(dropped(before + count));
  }
  transfer(out, in, 100 * kKiB);
}

TEST_F(UdpAdmission, DataJoinedToAnAcceptComesAfterTheChannelOpens) {
  const TestChannel& tested = host.dial({socket.address()});
  const uint64_t id = receive<wire::Hello>(PacketType::kHello).header.connection;
  wire::Accept accept{.header = wire::make_header(id, PacketType::kAccept, sizeof accept),
                      .parameters = hello.parameters};
  accept.proof = link::packet::Credentials({}, "").proof(accept);
  Buffer joined = encode(accept);
  Buffer frame = data(0, 0);
  store(frame.data(), id);
  joined.insert(joined.end(), frame.begin(), frame.end());
  send(joined);
  EXPECT_TRUE(run_until([&] { return tested.received_frames == 1; }));
}

TEST_F(UdpAdmission, AnUnknownIdDrawsAShortResetAndAResetDrawsNothing) {
  send(encode(wire::make_header(1, PacketType::kReset, 16)));
  send(encode(wire::make_header(2, PacketType::kProbe, 16)));
  EXPECT_EQ(receive<wire::PacketHeader>(PacketType::kReset).connection, 2U);
  EXPECT_EQ(last_size, 16U);
}

TEST_F(UdpAdmission, AHandshakeHoldsNothingUntilTheCookieReturns) {
  fetch_cookie();
  EXPECT_LT(last_size, wire::kMinDatagram);
  const wire::Hello good = hello;
  link::udp::Socket elsewhere = open_socket();
  send_hello(&elsewhere);
  receive<wire::CookieReply>(PacketType::kCookie, &elsewhere);
  for (void* field : std::initializer_list<void*>{&hello.header.connection, &hello.cookie.digest,
                                                  &hello.cookie.issued, &hello.from.context}) {
    *static_cast<uint8_t*>(field) ^= 1;
    send_hello();
    receive<wire::CookieReply>(PacketType::kCookie);
    hello = good;
  }
  hello.header.length = sizeof hello;
  send(encode(hello));
  EXPECT_TRUE(dropped(1)) << "it was not padded";
  EXPECT_EQ(host.link.channel_count() + host.connect_requests, 0U);
}

TEST_F(UdpAdmission, ACookieExpires) {
  const link::packet::Credentials credentials({1}, "");
  const Time now = Clock::now();
  hello.cookie = credentials.issue_cookie(hello, socket.address(), now);
  EXPECT_TRUE(credentials.has_valid_cookie(hello, socket.address(), now + 10s));
  EXPECT_FALSE(credentials.has_valid_cookie(hello, socket.address(), now + 1min));
}

TEST_F(UdpAdmission, ARepeatedHelloGetsTheSameAccept) {
  const uint32_t first = shake_hands();
  send_hello();
  EXPECT_EQ(receive<wire::Accept>(PacketType::kAccept).first_sequence, first);
  EXPECT_EQ(host.connect_requests, 1U);
}

TEST_F(UdpAdmission, AHelloForAnotherVersionIsRefused) {
  ++hello.version;
  send_hello();
  const auto refuse = receive<wire::Refuse>(PacketType::kRefuse);
  EXPECT_EQ(refuse.reason, wire::Refusal::kWrongVersion);
  EXPECT_EQ(refuse.version, wire::kVersion);
}

TEST_F(UdpAdmission, AnotherVersionIsANamedError) {
  TestChannel& attempt = host.dial({socket.address()});
  const uint64_t id = receive<wire::Hello>(PacketType::kHello).header.connection;
  send(encode(wire::Refuse{wire::make_header(id, PacketType::kRefuse, sizeof(wire::Refuse)), 77,
                           wire::Refusal::kWrongVersion}));
  ASSERT_TRUE(run_until([&] { return attempt.close_info.has_value(); }));
  EXPECT_EQ(attempt.close_info->cause, link::CloseCause::kWrongVersion);
  EXPECT_THAT(attempt.close_info->detail, testing::HasSubstr("version 77"));
}

TEST_F(UdpAdmission, DataAheadOfTheAcceptIsNotResetAndTheAcceptMustShowTheKey) {
  TestChannel& attempt = host.dial({socket.address()});
  const uint64_t id = receive<wire::Hello>(PacketType::kHello).header.connection;
  Buffer early = data(0, 0);
  store(early.data(), id);
  send(early);
  send(encode(wire::make_header(2, PacketType::kProbe, 16)));
  EXPECT_EQ(receive<wire::PacketHeader>(PacketType::kReset).connection, 2U);

  wire::Accept accept{.header = wire::make_header(id, PacketType::kAccept, sizeof accept),
                      .parameters = hello.parameters};
  accept.proof = link::packet::Credentials({}, "another key").proof(accept);
  send(encode(accept));
  ASSERT_TRUE(run_until([&] { return attempt.close_info.has_value(); }));
  EXPECT_EQ(attempt.close_info->cause, link::CloseCause::kWrongKey);
}

TEST_F(UdpAdmission, BadDataIsDroppedAndGoodDataMayComeFromAnyPort) {
  const uint32_t first = shake_hands();
  send(data(first, first, 9));
  send(data(first, first + 1));
  send(data(first + wire::kSequenceWindow, first));
  ASSERT_TRUE(dropped(3));
  EXPECT_EQ(host.channels.back().received_frames, 0U);

  link::udp::Socket elsewhere = open_socket();
  send(data(first, first), &elsewhere);
  send(data(first, first));
  EXPECT_EQ(receive<wire::AckHeader>(PacketType::kAck).acknowledged, first + 1);
  ASSERT_TRUE(run_until([&] { return host.link.statistics().duplicate_datagrams == 1; }));
  EXPECT_EQ(host.channels.back().received_frames, 1U);
}

TEST_F(UdpAdmission, APeerIsFollowedOnlyWithTheKeyAndToWhereItAnswers) {
  const uint32_t first = shake_hands();
  link::udp::Socket elsewhere = open_socket();
  const auto check = [&](uint64_t response, const char* key, link::udp::Socket* from) {
    wire::PathCheck packet{wire::make_header(kId, PacketType::kPathCheck, sizeof packet), 7,
                           response, wire::PathCheck::kFromDialler | wire::PathCheck::kListens};
    packet.proof = link::packet::Credentials({}, key).proof(packet, link::KeyKind::kOwn);
    send(encode(packet), from);
  };
  check(0, "another key", &elsewhere);
  ASSERT_TRUE(dropped(1));
  check(0, "", &elsewhere);
  const auto answer = receive<wire::PathCheck>(PacketType::kPathCheck, &elsewhere);
  EXPECT_EQ(answer.response, 7U);

  link::udp::Socket third = open_socket();
  check(answer.challenge, "", &third);
  check(answer.challenge + 2, "", &elsewhere);
  send(data(first, first), &elsewhere);
  EXPECT_EQ(receive<wire::AckHeader>(PacketType::kAck).acknowledged, first + 1);

  check(answer.challenge, "", &elsewhere);
  send(data(first, first), &elsewhere);
  EXPECT_EQ(receive<wire::AckHeader>(PacketType::kAck, &elsewhere).acknowledged, first + 1);
}

// The kernel refuses to segment for a socket that sends no checksums.
TEST_F(UdpAdmission, ASocketOutlivesItsSegmentationOffload) {
  const int on = 1;
  ASSERT_EQ(setsockopt(socket.fd(), SOL_SOCKET, SO_NO_CHECK, &on, sizeof on), 0);
  for (uint64_t round = 1; round <= 2; ++round) {
    ASSERT_EQ(socket.send(host.link.name().address.to_sockaddr(), Buffer(2500), 1000), 0);
    EXPECT_TRUE(dropped(3 * round));
  }
}

}  // namespace
}  // namespace weft::test
