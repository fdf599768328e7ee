#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace weft::test {

// Runs each test in a new network namespace, while /sys goes on showing the original one:
//
//   lan0   10.1.0.2/24, 10.3.0.2/24, fd01::2/64    MTU 9000
//   wan0   10.2.0.2/24                             the default route
//   six0   fd06::2/64, 169.254.0.2/32
//   boxes  172.17.0.1/16                           a bridge with only a veth on it
//   off0   10.4.0.2/24                             down
class PrivateNetwork : public testing::Test {
 protected:
  void SetUp() override {
    original_ = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    entered_ = original_ >= 0 && unshare(CLONE_NEWNET) == 0;
    if (!entered_) GTEST_SKIP() << "making a network namespace needs root";
    std::string commands = "link set lo up\nlink add name boxes type bridge\n";
    for (const std::string name : {"lan", "wan", "six", "off", "box"}) {
      commands.append("link add name ").append(name).append("0 type veth peer name ");
      commands.append(name).append("1\nlink set ").append(name).append("1 up\n");
    }
    ip(commands + R"(link set lan0 mtu 9000 address 02:00:00:00:00:0a up
        link set wan0 up
        link set six0 up
        link set box0 master boxes up
        link set boxes up
        address add 10.1.0.2/24 dev lan0
        address add 10.3.0.2/24 dev lan0
        address add fd01::2/64 dev lan0 nodad
        address add fe80::2/64 dev lan0 nodad
        address add 10.2.0.2/24 dev wan0
        address add 169.254.0.2/32 dev six0
        address add fd06::2/64 dev six0 nodad
        address add 172.17.0.1/16 dev boxes
        address add 10.4.0.2/24 dev off0
        route add default via 10.2.0.1)");
  }

  void TearDown() override {
    if (entered_) {
      EXPECT_EQ(setns(original_, CLONE_NEWNET), 0);
    }
    if (original_ >= 0) close(original_);
  }

  // Lines for `ip -batch`.
  static void ip(const std::string& commands) {
    const std::string script = "PATH=$PATH:/sbin ip -batch - <<END\n" + commands + "\nEND\n";
    ASSERT_EQ(std::system(script.c_str()), 0) << commands;
  }

 private:
  int original_ = -1;
  bool entered_ = false;
};

}  // namespace weft::test
