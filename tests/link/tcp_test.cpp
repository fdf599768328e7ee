// The TCP carrier: where UDP does not pass, for large transfers, and when it breaks.
#include <gmock/gmock.h>

#include <filesystem>
#include <numeric>
#include <thread>

#include "base/error.hpp"
#include "link/two_namespaces.hpp"

namespace weft::test {
namespace {

using link::CloseCause;
using link::CopyRole;
using link::CopyStatus;

class Tcp : public TwoNamespaces {
 protected:
  Tcp() { use_tcp = true; }

  UdpHost& host_with(int side, const std::function<void(Settings&)>& change) {
    link::LinkOptions options = options_for(side);
    change(options.settings);
    return host(side, options);
  }
  UdpHost& tcp_only(int side) {
    return host_with(side, [](Settings& settings) { settings.use_udp = false; });
  }
  UdpHost& bulk_by_tcp(int side) {
    return host_with(side, [](Settings& settings) { settings.tcp_bulk = Settings::Choice::kYes; });
  }

  static bool on_tcp(const TestChannel& end) { return end.channel->stats().link == "tcp"; }

  void open_stream(TestChannel& from, TestChannel& to) {
    ASSERT_TRUE(stream_until(from, to, [&] {
      return from.channel->stats().bulk_link == "tcp" && to.channel->stats().bulk_link == "tcp";
    }));
  }

  CloseCause ending_of(TestChannel& tested) {
    EXPECT_TRUE(run_until([&] { return tested.close_info.has_value(); }));
    return tested.close_info ? tested.close_info->cause : CloseCause::kLocalFailure;
  }

  // The sockets of one side.
  static ptrdiff_t descriptors(const UdpHost& on_side) {
    const auto is_there = [&](const std::filesystem::directory_entry& entry) {
      wire::SocketAddress own;
      socklen_t size = sizeof own;
      return getsockname(std::stoi(entry.path().filename()), &own.any, &size) == 0 &&
             own.any.sa_family == AF_INET &&
             net::address_of(own).host == on_side.link.name().address.host;
    };
    return std::count_if(std::filesystem::directory_iterator("/proc/self/fd"), {}, is_there);
  }
};

TEST_F(Tcp, ConnectsWhereUdpIsDroppedOrRejectedInEitherDirection) {
  for (const char* verdict : {"drop", "reject"}) {
    for (const int side : {0, 1}) {
      filter(side, std::string("meta l4proto udp ") + verdict);
      auto [out, in] = join(host(0), host(1));
      transfer(out, in, kMiB);
      transfer(in, out, kMiB);
      transfer(out, in, 8, 8);
      out.channel->close(CloseCause::kClosed, {});
      EXPECT_EQ(ending_of(in), CloseCause::kClosed) << verdict << " on " << side;
      filter(side, "accept");
    }
  }
}

TEST_F(Tcp, TakesOverWhenUdpStopsAndHandsBackWhenItReturns) {
  for (const char* verdict : {"drop", "reject"}) {
    const auto impatient = [](Settings& settings) { settings.peer_timeout = 5s; };
    auto [out, in] = join(host_with(0, impatient), host_with(1, impatient));
    out.send(8 * kMiB);
    for (const int side : {0, 1}) filter(side, std::string("meta l4proto udp ") + verdict);
    transfer(out, in, 0);
    transfer(in, out, kMiB);
    EXPECT_TRUE(on_tcp(out) && on_tcp(in)) << verdict;
    for (const int side : {0, 1}) filter(side, "accept");
    EXPECT_TRUE(run_until([&out = out, &in = in] { return !on_tcp(out) && !on_tcp(in); }));
    transfer(out, in, kMiB);
  }
}

TEST_F(Tcp, AnEndpointWithoutUdpMeetsOneWithBothButNotOneWithoutTcp) {
  UdpHost& both = host(0);
  UdpHost& only = tcp_only(1);
  for (auto [from, to] : {std::pair(&both, &only), std::pair(&only, &both)}) {
    auto [out, in] = join(*from, *to);
    transfer(out, in, kMiB);
    EXPECT_TRUE(on_tcp(out) && on_tcp(in));
  }
  use_tcp = false;
  UdpHost& udp = host(0);
  EXPECT_EQ(ending_of(udp.dial(only.link.name())), CloseCause::kRefused);
  EXPECT_EQ(ending_of(only.dial(udp.link.name())), CloseCause::kRefused);
}

TEST_F(Tcp, AClosedPortIsRefusedThoughTcpIsDropped) {
  filter(1, "meta l4proto tcp drop");
  EXPECT_EQ(ending_of(host(0).dial({address_of("10.9.1.2", 7000)})), CloseCause::kRefused);
}

TEST_F(Tcp, FindsAKilledPeerAndARestartedOne) {
  UdpHost& left = tcp_only(0);
  for (const CloseCause cause : {CloseCause::kRefused, CloseCause::kReset}) {
    UdpHost& right = tcp_only(1);
    auto [out, in] = join(left, right);
    link::LinkOptions same = options_for(1);
    same.interfaces[0].address = right.link.name().address;
    kill(right);
    if (cause == CloseCause::kReset) host(1, same);
    EXPECT_EQ(ending_of(out), cause);
  }
}

TEST_F(Tcp, BrokenConnectionsLoseNothing) {
  for (const bool udp : {true, false}) {
    auto [out, in] = udp ? join(bulk_by_tcp(0), bulk_by_tcp(1)) : join(tcp_only(0), tcp_only(1));
    filter(1, "meta l4proto tcp numgen random mod 40 0 reject with tcp reset");
    in.send(8 * kMiB);
    EXPECT_TRUE(stream_until(
        out, in, [&out = out] { return out.host->link.statistics().retransmitted_bytes > kMiB; }));
    transfer(in, out, 0);
    filter(1, "accept");
  }
}

TEST_F(Tcp, LargeTransfersGoByUdpWhereTcpIsDropped) {
  auto [out, in] = join(bulk_by_tcp(0), bulk_by_tcp(1));
  open_stream(out, in);
  filter(1, "meta l4proto tcp drop");
  transfer(out, in, 8 * kMiB);
  auto [new_out, new_in] = join(*out.host, *in.host);
  transfer(new_out, new_in, 8 * kMiB);
}

TEST_F(Tcp, AStreamOpensThoughTheWindowKeepsBatchesShort) {
  const auto little_credit = [](Settings& settings) {
    settings.tcp_bulk = Settings::Choice::kYes;
    settings.udp_buffer = 16 * kKiB;
  };
  auto [out, in] = join(host_with(0, little_credit), host_with(1, little_credit));
  open_stream(out, in);
}

TEST_F(Tcp, AServerGetsAStreamThroughTheClientsFirewall) {
  filter(0, "ct state new drop");
  auto [out, in] = join(bulk_by_tcp(0), bulk_by_tcp(1));
  open_stream(in, out);
}

TEST_F(Tcp, AStoppedClientBehindNatIsNotTakenForDead) {
  shell(spaces[0],
        "ip address add 10.9.1.9/24 dev one; nft 'table ip t { chain out { "
        "type nat hook postrouting priority 100; snat to 10.9.1.9; }; }'");
  auto [out, in] = join(tcp_only(0), tcp_only(1));
  out.host->stopped = true;
  in.send(8, 8);
  run_for(2500ms);
  out.host->stopped = false;
  transfer(in, out, 0);
}

TEST_F(Tcp, AStoppedClientWhoseFirewallRejectsIsNotTakenForDead) {
  filter(0, "meta l4proto tcp ct state new reject with tcp reset");
  auto [out, in] = join(tcp_only(0), tcp_only(1));
  out.host->stopped = true;
  in.send(8, 8);
  run_for(3s);
  ASSERT_FALSE(in.close_info);
  out.host->stopped = false;
  transfer(in, out, 0);
}

TEST_F(Tcp, AStoppedClientThatCannotBeDialledHearsOfAClose) {
  filter(0, "ct state new drop");
  auto [out, in] = join(tcp_only(0), tcp_only(1));
  out.host->stopped = true;
  in.send(8, 8);
  in.channel->close(CloseCause::kClosed, {});
  ASSERT_TRUE(run_until([&in = in] { return in.host->link.closes_finished(); }));
  kill(*in.host);
  out.host->stopped = false;
  EXPECT_EQ(ending_of(out), CloseCause::kClosed);
}

TEST_F(Tcp, AStreamThatEndsWithinAPacketLeavesAGap) {
  shell(spaces[0], "echo 4096 4096 4096 > /proc/sys/net/ipv4/tcp_rmem");
  shell(spaces[1], "echo 4096 4096 4096 > /proc/sys/net/ipv4/tcp_wmem");
  for (const bool backed_up : {false, true}) {
    auto [out, in] = join(tcp_only(0), tcp_only(1));
    out.host->stopped = true;
    in.send(backed_up ? kMiB : 8);
    run_for(10ms);
    kill(*in.host);
    out.host->stopped = false;
    ASSERT_EQ(ending_of(out), CloseCause::kRefused);
    EXPECT_EQ(out.close_info.value_or(link::CloseInfo{}).left_gap, backed_up);
  }
}

TEST_F(Tcp, DescriptorsDoNotGrowWithPeers) {
  constexpr size_t kPeers = 12;
  UdpHost& server = host_with(1, [](Settings& settings) {
    settings.use_udp = false;
    settings.tcp_connections = 4;
  });
  std::vector<UdpHost*> clients(kPeers);
  for (UdpHost*& client : clients) client = &tcp_only(0);
  const ptrdiff_t before = descriptors(server);
  const ptrdiff_t before_at_clients = descriptors(*clients[0]);
  for (UdpHost* client : clients) client->dial(server.link.name()).send(kMiB);
  ptrdiff_t most = 0;
  ptrdiff_t most_at_clients = 0;
  ASSERT_TRUE(run_until([&] {
    for (TestChannel& in : server.channels) {
      if (in.sent_bytes + in.bytes_to_send == 0) in.send(kMiB);
    }
    most = std::max(most, descriptors(server) - before);
    most_at_clients = std::max(most_at_clients, descriptors(*clients[0]) - before_at_clients);
    return std::all_of(clients.begin(), clients.end(), [](UdpHost* client) {
      return client->channels[0].done() && client->channels[0].received_bytes >= kMiB;
    });
  }));
  EXPECT_EQ(most, 4);
  EXPECT_LE(most_at_clients, kPeers + 4) << "one each, and those that the server dials back";
}

TEST_F(Tcp, ASwampedServerIsStillReachedWhereUdpIsDropped) {
  UdpHost& server = host(1);
  UdpHost& late = host(0);
  filter(1, "udp sport " + std::to_string(late.link.name().address.port) + " drop");
  UdpHost& crowd = host(0);
  TestChannel& out = late.dial(server.link.name());
  const Time start = Clock::now();
  ASSERT_TRUE(run_until([&] {
    while (Clock::now() > start + 400us * crowd.channels.size()) crowd.dial(server.link.name());
    return out.open;
  }));
  EXPECT_TRUE(on_tcp(out));
}

TEST_F(Tcp, AHelloIsRedirectedToItsContext) {
  link::LinkOptions options = options_for(1);
  options.settings.use_udp = false;
  options.context_ports = std::make_shared<link::ContextPorts>();
  options.interfaces[0].address = host(1, options).link.name().address;
  options.context = 3;
  auto [out, in] = join(tcp_only(0), host(1, options));
  transfer(out, in, kMiB);
}

TEST_F(Tcp, APortThatAnotherProgramHasForTcpLeavesUdp) {
  link::LinkOptions options = options_for(1);
  Poller poller;
  link::tcp::StreamSet other(poller, options.settings);
  options.interfaces[0].address.port = 7000;
  other.listen(options.interfaces[0].address.to_sockaddr());
  UdpHost& server = host(1, options);
  auto [out, in] = join(bulk_by_tcp(0), server);
  transfer(out, in, kMiB);
  kill(server);
  options.settings.use_udp = false;
  EXPECT_THROW(host(1, options), Error);
}

class TcpRead : public Tcp {
 protected:
  void SetUp() override {
    Tcp::SetUp();
    if (IsSkipped()) return;
    auto [out, in] = join(bulk_by_tcp(0), bulk_by_tcp(1));
    source = &out;
    sink = &in;
    open_stream(out, in);
    std::iota(from.begin(), from.end(), 1);
  }

  wire::RemoteBuffer expose(std::span<const uint64_t> words) {
    source->host->enter();
    return source->channel->expose_buffer(std::as_bytes(words), CopyRole::kSource);
  }

  void start(const wire::RemoteBuffer& remote, std::span<uint64_t> words, uint32_t ticket) {
    sink->host->enter();
    ASSERT_EQ(sink->channel->read(remote, std::as_writable_bytes(words), ticket),
              CopyStatus::kUnderWay);
  }

  bool outcome(uint32_t ticket) {
    EXPECT_TRUE(run_until([&] { return sink->copies.contains(ticket); }));
    return sink->copies[ticket];
  }

  TestChannel* source = nullptr;
  TestChannel* sink = nullptr;
  std::vector<uint64_t> from = std::vector<uint64_t>(4 * kMiB);  // more than socket buffers hold
  std::vector<uint64_t> into = std::vector<uint64_t>(from.size());
};

// Without UDP there is no time-out on a stalled read, which a slow test machine would run into.
TEST_F(TcpRead, ReadsOfAnySizeArriveWholeBetweenFrames) {
  auto [out, in] = join(tcp_only(0), tcp_only(1));
  source = &out;
  sink = &in;
  const wire::RemoteBuffer first = expose(from);
  out.send(8 * kMiB);
  uint32_t ticket = 0;
  size_t size = 1;
  for (; 3 * size < from.size(); size *= 3)
    start(expose(from) + size * 8, std::span(into).subspan(size, 2 * size), ++ticket);
  start(first, std::span(into).first(1), ++ticket);
  for (; ticket != 0; --ticket) EXPECT_TRUE(outcome(ticket));
  EXPECT_TRUE(std::equal(from.begin(), from.begin() + size, into.begin()));
  EXPECT_EQ(into[size], 0U);
  transfer(out, in, 0);
}

// They go on through each side's first trial of splicing. The hosts take long turns, so that
// with large socket buffers both wait for a report, and with small ones the ring holds bytes.
TEST_F(TcpRead, SplicedReadsThatCrossArriveWhole) {
  if (!can_splice()) GTEST_SKIP() << "vmsplice is forbidden here";
  const auto pipes = [] {
    return std::count_if(std::filesystem::directory_iterator("/proc/self/fd"), {},
                         [](const auto& entry) { return entry.is_fifo(); });
  };
  std::vector<uint64_t> back(from.size());
  for (const auto& [buffers, encrypts] :
       {std::pair("4096 30000000 30000000", false), std::pair("4096 200000 200000", false),
        std::pair("4096 200000 200000", true)}) {
    SCOPED_TRACE(std::string(buffers) + (encrypts ? ", encrypted" : ""));
    std::array<UdpHost*, 2> hosts{};
    for (const int side : {0, 1}) {
      shell(spaces[side],
            std::string("echo ") + buffers + " | tee /proc/sys/net/ipv4/tcp_[rw]mem >/dev/null");
      link::LinkOptions options = options_for(side);
      options.settings.use_udp = false;
      if (encrypts) encrypt(options);
      hosts[side] = &host(side, options);
    }
    auto [out, in] = join(*hosts[0], *hosts[1]);
    const ptrdiff_t before = pipes();
    ptrdiff_t most = 0;
    for (uint32_t round = 0, with_ring = 0; round < 12 && with_ring < 3; ++round) {
      std::iota(from.begin(), from.end(), round * from.size());
      for (auto [end, other, to] : {std::tuple(&out, &in, &into), std::tuple(&in, &out, &back)}) {
        source = end;
        sink = other;
        start(expose(from), *to, round);
      }
      ASSERT_TRUE(run_until([&, &out = out, &in = in, step = 0]() mutable {
        hosts[0]->stopped = ++step / 16 % 2 == 0;
        hosts[1]->stopped = !hosts[0]->stopped;
        if (step % 16 == 0) most = std::max(most, pipes());
        return out.copies.contains(round) && in.copies.contains(round);
      }));
      EXPECT_TRUE(into == from && back == from);
      with_ring += most > before ? 1 : 0;
    }
    EXPECT_GT(most, before);
    for (UdpHost* one : hosts) kill(*one);
  }
}

TEST_F(TcpRead, AReadMayTakeLongerThanTheTimeOut) {
  const auto impatient = [](Settings& settings) {
    settings.use_udp = false;
    settings.peer_timeout = 2s;
  };
  auto [out, in] = join(host_with(0, impatient), host_with(1, impatient));
  source = &out;
  sink = &in;
  shell(spaces[0], "tc qdisc add dev one root tbf rate 4mbit burst 16kb latency 50ms");
  from.resize(2 * kMiB / sizeof from[0]);
  into.resize(from.size());
  start(expose(from), into, 1);
  ASSERT_TRUE(run_until([&] { return sink->copies.contains(1) || sink->close_info; }));
  ASSERT_FALSE(source->close_info || sink->close_info);
  EXPECT_TRUE(into == from);
}

TEST_F(TcpRead, OnlyWhatIsExposedCanBeRead) {
  uint32_t ticket = 0;
  const auto fails = [&](const wire::RemoteBuffer& remote, size_t words) {
    start(remote, std::span(into).first(words), ++ticket);
    EXPECT_FALSE(outcome(ticket)) << ticket;
    EXPECT_EQ(into[0], 0U);
    transfer(*source, *sink, 8, 8);
    open_stream(*source, *sink);
  };
  fails(expose(std::span(from).first(100)), 101);
  fails(expose(std::span(from).first(100)) + ~uint64_t{7}, 2);
  const wire::RemoteBuffer gone = expose(from);
  source->channel->unexpose_buffer(gone);
  fails(gone, 1);
  const wire::RemoteBuffer revoked = expose(from);
  source->channel->revoke_buffers();
  fails(revoked, 1);
}

TEST_F(TcpRead, MemoryThatIsTakenBackMidwayIsLeftAlone) {
  for (const uint32_t way : {1, 2, 3}) {
    std::fill(into.begin(), into.end(), 0);
    std::vector<uint64_t> copy = from;
    const wire::RemoteBuffer remote = expose(copy);
    start(remote, into, way);
    ASSERT_TRUE(run_until([&] { return into[0] != 0 || sink->copies.contains(way); }));
    if (way == 1) source->channel->unexpose_buffer(remote);
    if (way == 2) source->channel->revoke_buffers();
    if (way == 3) sink->channel->revoke_buffers();
    if (way != 3) std::fill(copy.begin(), copy.end(), ~uint64_t{0});
    const auto untouched = std::count(into.begin(), into.end(), 0);
    EXPECT_FALSE(outcome(way));
    EXPECT_EQ(std::count(into.begin(), into.end(), ~uint64_t{0}), 0);
    if (way == 3) {
      EXPECT_EQ(std::count(into.begin(), into.end(), 0), untouched);
    }
    source->channel->unexpose_buffer(remote);
    transfer(*source, *sink, 8, 8);
    open_stream(*source, *sink);
  }
}

TEST_F(TcpRead, StreamsThatCloseJustBeforeASleepKeepTheLinkAwake) {
  auto [other_out, other_in] = join(*source->host, *sink->host);
  open_stream(other_out, other_in);
  for (TestChannel* reader : {std::exchange(sink, &other_in), &other_in}) {
    sink = reader;
    start({.key = 1}, into, 1);
    sink->channel->revoke_buffers();
  }
  const Time now = Clock::now();
  EXPECT_EQ(sink->host->link.prepare_to_sleep(now), now);
  EXPECT_FALSE(outcome(1));
}

class TcpSpeculation : public TcpRead {
 protected:
  // Without UDP, a read that waits for ever has no time-out to hide it.
  void SetUp() override {
    TcpRead::SetUp();
    if (IsSkipped()) return;
    auto [out, in] = join(tcp_only(0), tcp_only(1));
    source = &out;
    sink = &in;
    from.resize(kWords);
    into.resize(kWords);
  }

  wire::RemoteBuffer offer() { return source->channel->send_speculatively(expose(from), false); }
  static bool speculative(const wire::RemoteBuffer& remote) {
    return (remote.key & wire::kSpeculativeKey) != 0;
  }

  static constexpr size_t kWords = 1024;
};

TEST_F(TcpSpeculation, BytesArriveThoughTheSourceHearsNoRequest) {
  const wire::RemoteBuffer remote = offer();
  source->host->step();
  source->host->stopped = true;
  start(remote, into, 1);
  EXPECT_TRUE(outcome(1));
  EXPECT_EQ(into, from);
}

TEST_F(TcpSpeculation, BytesLeaveWithThePushOfTheirOfferAndNeedNoPoll) {
  const wire::RemoteBuffer remote = offer();
  source->send(8, 8);
  source->host->stopped = true;
  start(remote, into, 1);
  EXPECT_TRUE(outcome(1));
  EXPECT_EQ(into, from);
}

TEST_F(TcpSpeculation, HeldOffersAreUrgentOnceTheCallerHasLeftSomeWaiting) {
  const auto post_burst = [&] {
    for (int i = 0; i < 2; ++i) {
      source->channel->send_speculatively(expose(from), true);
      source->send(8, 8);
    }
    return std::exchange(source->host->last_held, link::Held::kNothing);
  };
  EXPECT_EQ(post_burst(), link::Held::kBulk);
  std::this_thread::sleep_for(2ms);
  source->host->step();
  EXPECT_EQ(post_burst(), link::Held::kMessages);
}

TEST_F(TcpSpeculation, ASinkThatExposesMuchWithoutPollingIsToldToPoll) {
  const std::vector<std::byte> payload(kMiB);
  const auto poll_due_at = [&](auto* side) {
    side->channel->expose_buffer(payload, link::CopyRole::kSource, {});
    return side->channel->is_poll_due();
  };
  EXPECT_FALSE(poll_due_at(source));
  bool due = false;
  // Payloads count as crossing only for a moment, which a busy machine may miss.
  for (uint32_t ticket = 1; ticket < 100 && !due; ++ticket) {
    start(offer(), into, ticket);
    ASSERT_TRUE(outcome(ticket));
    EXPECT_FALSE(sink->channel->is_poll_due());
    due = poll_due_at(sink);
  }
  EXPECT_TRUE(due);
}

TEST(BulkHolds, AreUrgentOnlyForAWhile) {
  link::packet::BulkHolds holds;
  holds.on_ended(2ms);
  for (int i = 0; i < 100; ++i) holds.on_ended(500us);
  EXPECT_EQ(holds.urgency(), link::Held::kMessages);
  for (int i = 0; i < 1000; ++i) holds.on_ended(500us);
  EXPECT_EQ(holds.urgency(), link::Held::kBulk);
}

TEST_F(TcpSpeculation, BytesThatNobodyReadsAreDroppedAndCanBeAskedForLater) {
  for (const uint32_t ticket : {1, 2}) {
    const wire::RemoteBuffer remote = offer();
    EXPECT_TRUE(speculative(remote)) << "one miss costs nothing more";
    for (int i = 0; i < 2; ++i) transfer(*source, *sink, 64 * kKiB);
    into.assign(kWords, 0);
    start(remote, into, ticket);
    EXPECT_TRUE(outcome(ticket));
    EXPECT_EQ(into, from);
  }
  int plain = 0;
  while (plain < 100 && !speculative(offer())) ++plain;
  EXPECT_GT(plain, 0) << "a second miss puts speculation off";
  EXPECT_LT(plain, 100);
}

TEST_F(TcpSpeculation, ReadsMayComeInAnotherOrderAndBetweenRequests) {
  const std::array remotes{offer(), expose(from), offer(), offer()};
  std::vector copies(remotes.size(), into);
  for (const uint32_t i : {3, 1, 0, 2}) start(remotes[i], copies[i], i);
  for (uint32_t i = 0; i < remotes.size(); ++i) {
    EXPECT_TRUE(outcome(i));
    EXPECT_EQ(copies[i], from);
  }
}

// Small socket buffers make a system call end within any of the parts that share it.
TEST_F(TcpSpeculation, PartsThatLeaveTogetherArriveWholeAfterShortWrites) {
  shell(spaces[0], "echo 4096 30000 30000 > /proc/sys/net/ipv4/tcp_wmem");
  auto [out, in] = join(tcp_only(0), tcp_only(1));
  source = &out;
  sink = &in;
  constexpr uint32_t kParts = 200;
  from.resize(kParts * kParts * 8);
  into.resize(from.size());
  std::iota(from.begin(), from.end(), 1);
  size_t offset = 0;
  for (uint32_t part = 0; part < kParts; ++part) {
    const size_t words = 1 + part * 37 % (kParts * 8);
    const wire::RemoteBuffer remote = expose(std::span(from).subspan(offset, words));
    start(out.channel->send_speculatively(remote, true), std::span(into).subspan(offset, words),
          part);
    offset += words;
  }
  for (uint32_t part = 0; part < kParts; ++part) EXPECT_TRUE(outcome(part));
  EXPECT_TRUE(std::equal(from.begin(), from.begin() + offset, into.begin()));
  EXPECT_EQ(into[offset], 0U);
}

TEST_F(TcpSpeculation, AShorterReadFailsAndNothingIsWritten) {
  start(offer(), std::span(into).first(kWords - 1), 1);
  EXPECT_FALSE(outcome(1));
  EXPECT_THAT(into, testing::Each(0U));
  transfer(*source, *sink, 64 * kKiB);
}

TEST_F(TcpSpeculation, ABufferThatIsUnexposedFirstIsNotSent) {
  const wire::RemoteBuffer remote = offer();
  source->channel->unexpose_buffer(remote);
  start(remote, into, 1);
  EXPECT_FALSE(outcome(1));
  EXPECT_THAT(into, testing::Each(0U));
}

TEST_F(TcpSpeculation, BytesThatWereLostWithAnEarlierStreamAreAskedFor) {
  const wire::RemoteBuffer remote = offer();
  std::vector<uint64_t> other(kWords);
  start(expose(from), other, 1);
  sink->channel->revoke_buffers();
  for (int i = 0; i < 2; ++i) transfer(*source, *sink, 64 * kKiB);
  start(remote, into, 2);
  EXPECT_TRUE(outcome(2));
  EXPECT_EQ(into, from);
}

TEST_F(TcpRead, ASourceThatLosesItsProcessorDoesNotFailTheRead) {
  source->host->stopped = true;
  start(expose(from), into, 1);
  run_for(100ms);
  EXPECT_FALSE(sink->copies.contains(1));
}

// TCP is tried here because UDP loses so much. The stream opens first, since a slow dial would
// count as a failure.
TEST_F(TcpRead, AStreamThatItsSinkGivesUpIsNotChosenAgainAtOnce) {
  const auto chooses = [](Settings& settings) { settings.tcp_bulk = Settings::Choice::kAuto; };
  auto [out, in] = join(host_with(0, chooses), bulk_by_tcp(1));
  source = &out;
  sink = &in;
  ASSERT_TRUE(stream_until(in, out, [&] { return sink->channel->stats().bulk_link == "tcp"; }));
  const std::string lossy = "meta l4proto udp meta length gt 1000 numgen random mod 4 0 drop";
  filter(1, lossy);
  wire::RemoteBuffer remote;
  const auto is_exposed = [&] { return static_cast<bool>(remote = expose(from)); };
  ASSERT_TRUE(stream_until(out, in, is_exposed));
  filter(1, "meta l4proto tcp meta length gt 1000 drop");
  start(remote, std::span(into).first(16 * kKiB), 1);
  ASSERT_FALSE(outcome(1));
  run_for(20ms);
  filter(1, lossy);
  out.channel->unexpose_buffer(remote);
  for (int i = 0; i < 4; ++i) {
    transfer(out, in, kMiB);
    EXPECT_FALSE(is_exposed());
  }
}

TEST_F(TcpRead, AStalledReadFailsWhileUdpWorks) {
  filter(1, "meta l4proto tcp drop");
  start(expose(from), into, 1);
  EXPECT_FALSE(outcome(1));
}

}  // namespace
}  // namespace weft::test
