// Mixed traffic between two test hosts joined by two links, while packets are lost, links are cut,
// and peers are stopped, killed and replaced. It runs under `testnet with`.
//
// The seed, which WEFT_TEST_SEED sets, decides the faults and each member's choices, but not how
// they interleave. WEFT_TEST_SECONDS sets the length.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <thread>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/soak/member.hpp"

namespace weft::behaviour::soak {
namespace {

// Far longer than a short cut, even on a loaded machine.
constexpr auto kPeerTimeout = 6s;

std::vector<Link> two_hosts() {
  return {{.name = "two_hosts", .allowed = "shm,udp,tcp"}};
}

uint64_t number_from(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

void shell(const std::string& script) {
  const std::string whole = "set -e; PATH=$PATH:/usr/sbin:/sbin; " + script;
  if (std::system(whole.c_str()) != 0) throw std::runtime_error("failed: " + script);
}

void on_both_hosts(const std::string& command) {
  shell("for host in a b; do ip netns exec $TESTNET-$host " + command + "; done");
}

class Soak : public LinkFixture {
 protected:
  void SetUp() override {
    if (std::getenv("TESTNET") == nullptr) GTEST_SKIP() << "it runs under tests/rigs/testnet with";
    LinkFixture::SetUp();
    configure("IFACE", "eth0,eth1");
    configure("PEER_TIMEOUT", std::to_string(kPeerTimeout.count()));
    configure("UNEXPECTED_LIMIT", "256 KiB");
    configure("LINGER", "200ms");
    shell(R"(ip link add eth1 netns $TESTNET-a type veth peer name eth1 netns $TESTNET-b
        ip -n $TESTNET-a address add 10.77.1.1/24 dev eth1
        ip -n $TESTNET-b address add 10.77.1.2/24 dev eth1)");
    on_both_hosts("ip link set eth1 up");
    on_both_hosts(
        "sh -c 'for i in $(seq 250); do ip link show eth1 | grep -q \"state UP\" && exit; "
        "sleep 0.02; done; exit 1'");
  }

  size_t below(size_t limit) { return random() % limit; }
  size_t some_mortal() { return kSteadySeats + below(kSeats - kSteadySeats); }
  void pause() { std::this_thread::sleep_for(below(longest_pause / 1ms) * 1ms); }

  void seat_member(size_t seat) {
    configure("TCP_BULK", below(2) == 0 ? "yes" : "auto");
    const Process& member = members.at(seat).emplace(kMember);
    member.send_value(seat);
    member.send_value(seed + ++lives);
  }

  // A member that has found a fault is gone, and cannot be told anything.
  void tell_all(uint64_t word) {
    for (const auto& member : members) member->send_value(word);
  }

  static void lose(int permille) {
    shell(WEFT_TESTNET " loss $TESTNET " + std::to_string(permille) + " udp");
  }

  void cut(
      const std::string& links, const std::function<void()>& meanwhile = [] {}) {
    on_both_hosts("nft 'table inet cut { chain in { type filter hook prerouting priority 0; " +
                  ("iifname { " + links + " } drop; }; }'"));
    meanwhile();
    pause();
    on_both_hosts("nft delete table inet cut");
  }

  void cut_past_the_timeout() {
    tell_all(kLongCut);
    cut("eth0, eth1", [] { std::this_thread::sleep_for(kPeerTimeout + 500ms); });
    tell_all(kHealed);
  }

  void replace(size_t seat) {
    if (below(2) == 0) pause();
    seat_member(seat);
    members.at(seat)->receive_value();
    members.at(seat)->send_value();
  }

  void kill(size_t seat) {
    members.at(seat)->stop();  // throws if it has ended by itself
    members.at(seat)->kill();
  }

  void kill_and_replace(bool unseen) {
    const size_t seat = some_mortal();
    unseen ? cut("eth0, eth1", [&] { kill(seat); }) : kill(seat);
    replace(seat);
  }

  void dismiss_and_replace(Order how) {
    const size_t seat = some_mortal();
    members.at(seat)->send_value(how);
    ASSERT_TRUE(members.at(seat)->succeeds());
    replace(seat);
  }

  void suspend(size_t seat, Clock::duration at_least) {
    members.at(seat)->stop();
    std::this_thread::sleep_for(at_least);
    pause();
    members.at(seat)->resume();
  }

  const uint64_t seed = number_from("WEFT_TEST_SEED", std::random_device()());
  const std::chrono::seconds length{number_from("WEFT_TEST_SECONDS", scaled(1, 600))};
  const bool is_long = length > 2 * kPeerTimeout;
  const Clock::duration longest_pause = is_long ? 1000ms : 200ms;
  std::mt19937_64 random{seed};
  std::array<std::optional<Process>, kSeats> members;
  uint64_t lives = 0;
};
RUN_ON(two_hosts, Soak);

TEST_P(Soak, MixedTrafficOutlivesLossCutsAndDeaths) {
  std::printf("WEFT_TEST_SEED=%s\n", std::to_string(seed).c_str());
  std::fflush(stdout);
  for (size_t seat = 0; seat < kSeats; ++seat) seat_member(seat);
  for (const auto& member : members) member->receive_value();
  tell_all(kCarryOn);

  std::vector<std::function<void()>> faults = {
      [&] { cut("eth0"); },
      [&] { cut("eth1"); },
      [&] { cut("eth0, eth1"); },
      [&] { cut_past_the_timeout(); },
      [&] { kill_and_replace(false); },
      [&] { kill_and_replace(true); },
      [&] { dismiss_and_replace(kClose); },
      [&] { dismiss_and_replace(kExit); },
      [&] { suspend(below(kSeats), 0s); },
      [&] { suspend(some_mortal(), is_long && below(2) == 0 ? kPeerTimeout : 0s); }};
  // Each fault comes at least once.
  const Clock::time_point end = Clock::now() + length;
  for (size_t count = 0; count < faults.size() || Clock::now() < end; ++count) {
    if (count % faults.size() == 0) std::shuffle(faults.begin(), faults.end(), random);
    lose(std::array{0, 1, 10, 10, 50, 100}.at(below(6)));
    std::this_thread::sleep_for(longest_pause / 2);
    ASSERT_NO_FATAL_FAILURE(faults[count % faults.size()]());
    tell_all(kCarryOn);
  }

  lose(0);
  tell_all(kFinish);
  uint64_t successes = 0;
  uint64_t errors = 0;
  for (const auto& member : members) {
    successes += member->receive_value();
    errors += member->receive_value();
  }
  tell_all(kCarryOn);
  for (auto& member : members) EXPECT_TRUE(member->succeeds());
  std::cout << lives << " members; the last six saw " << successes << " operations succeed and "
            << errors << " fail\n";
}

}  // namespace
}  // namespace weft::behaviour::soak
