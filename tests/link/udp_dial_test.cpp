// The first packets of a UDP connection, as a plain socket at the other end sees and answers them.
#include <gmock/gmock.h>

#include "link/udp/channel.hpp"
#include "link/udp/socket.hpp"
#include "link/udp_rig.hpp"

namespace weft::test {
namespace {

class UdpDial : public testing::Test, protected UdpHosts {
 protected:
  void open_socket(uint16_t port = 0) {
    link::LinkInterface interface = udp_options().interfaces[0];
    interface.address.port = port;
    socket.emplace(interface, Settings::defaults(), false);
  }

  void send_cookie(const TestChannel& attempt) {
    const uint64_t id = static_cast<link::udp::UdpChannel*>(attempt.channel)->id();
    const wire::CookieReply reply{wire::make_header(id, wire::PacketType::kCookie, sizeof reply),
                                  {.issued = 1},
                                  socket->address().port};
    const wire::SocketAddress to = attempt.host->link.name().address.to_sockaddr();
    ASSERT_EQ(socket->send(to, bytes_of(reply), sizeof reply), 0);
  }

  // Returns all that arrived, up to a hello with the cookie.
  std::string await_second_hello() {
    std::string all;
    std::vector<std::byte> buffer(64 * kKiB);
    link::udp::ReceivedDatagram received;
    EXPECT_TRUE(run_until([&] {
      if (!socket->receive(buffer, received)) return false;
      all.append(reinterpret_cast<const char*>(buffer.data()), received.size);
      return load<wire::Hello>(buffer.data()).cookie.issued != 0;
    }));
    return all;
  }

  std::optional<link::udp::Socket> socket;
};

TEST_F(UdpDial, ARefusalOfAnEarlierHelloDoesNotEndItButANewOneDoes) {
  UdpHost& host = add();
  open_socket();
  const wire::Address address = socket->address();
  socket.reset();
  const TestChannel& attempt = host.dial({address});  // the kernel's refusal now waits to be read
  open_socket(address.port);
  send_cookie(attempt);
  await_second_hello();
  run_for(10ms);
  ASSERT_FALSE(attempt.close_info) << attempt.close_info->detail;

  socket.reset();
  ASSERT_TRUE(run_until([&] { return attempt.close_info.has_value(); }));
  EXPECT_EQ(attempt.close_info->cause, link::CloseCause::kRefused);
}

TEST_F(UdpDial, ShowsNoPartOfTheKey) {
  link::LinkOptions options = udp_options();
  const std::string key = options.settings.auth_key = "correct horse battery staple";
  open_socket();
  send_cookie(add(options).dial({socket->address()}));
  const std::string seen = await_second_hello();
  for (size_t i = 0; i + 6 <= key.size(); ++i) {
    EXPECT_EQ(seen.find(key.substr(i, 6)), std::string::npos);
  }
}

}  // namespace
}  // namespace weft::test
