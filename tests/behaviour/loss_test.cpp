// Data that was accepted and cannot be delivered: who hears of it, on the real links.
#include <gmock/gmock.h>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/process.hpp"

namespace weft::behaviour {
namespace {

using Losses = LinkFixture;
RUN_ON(links_between_endpoints, Losses);

// More than any link holds for a peer that does not read.
constexpr size_t kFlood = 10'000;

size_t lines_naming(const std::string& output, const Address& peer) {
  std::istringstream text(output);
  size_t count = 0;
  for (std::string line; std::getline(text, line);) {
    count += line.starts_with("weft: peer " + peer.text()) ? 1 : 0;
  }
  return count;
}

// An EFA device acknowledges a frame for a stopped process, so there it counts as delivered.
std::vector<Link> links_that_know_what_was_read() {
  std::vector<Link> links = links_between_endpoints();
  std::erase_if(links, [](const Link& link) { return link.name == std::string_view("efa"); });
  return links;
}

using UnreadMessages = LinkFixture;
RUN_ON(links_that_know_what_was_read, UnreadMessages);

TEST_P(UnreadMessages, GiveOneEntryAndOneLineWhenTheirPeerIsKilled) {
  avoid_peer_timeout();
  const Node& node = add();
  Server victim(node);
  ASSERT_TRUE(victim.echoes(node));
  victim.stop();
  testing::internal::CaptureStderr();
  node.inject({}, victim.index);
  node.send(Buffer::patterned(2000), victim.index);
  node.sent();
  victim.kill();
  const VacantPort vacated(victim.address().port());
  const Completion failure = node.transmits->next();
  EXPECT_EQ(lines_naming(testing::internal::GetCapturedStderr(), victim.address()), 1U);
  EXPECT_EQ(failure.id, 0U);
  EXPECT_TRUE(failure.mentions(victim.address().text()));
  EXPECT_TRUE(node.transmits->stays_empty());
}

// Takes numbered messages until one receive fails, and tells how many it took.
const Role kCounter("counter", [](ControlSocket& parent) {
  const Node node;
  const fi_addr_t sender = parent.exchange_addresses(node);
  parent.send_value(uint64_t{0});  // until it has inserted the address, the parent is a stranger
  // An EFA device has no room left for the close, so there it shows as the sender's death.
  const fi_addr_t from = current_link().name == std::string_view("efa") ? sender : FI_ADDR_UNSPEC;
  const Buffer room = Buffer::blank(kKiB);
  for (uint64_t count = 0;; ++count) {
    node.receive(room, {.ignore = ~uint64_t{0}, .from = from});
    const Completion entry = node.receives->next();
    if (entry.error != 0) {
      EXPECT_TRUE(entry.mentions(parent.address().text()));
      return parent.send_value(count);
    }
    ASSERT_EQ(entry.tag, count);
  }
});

TEST_P(Losses, ALingerThatRunsOutGivesBothSidesAnEntryAfterAPrefix) {
  configure("LINGER", "50ms");
  configure("UDP_BUFFER", "1 MiB");
  Node& node = add();
  Process receiver(kCounter);
  const fi_addr_t to = receiver.exchange_addresses(node);
  receiver.receive_value();
  node.send({}, to, {.flags = FI_MATCH_COMPLETE});
  node.sent();
  receiver.stop();
  const Buffer message = Buffer::patterned(kKiB);
  for (uint64_t tag = 1; tag < kFlood; ++tag) node.inject(message, to, tag);

  testing::internal::CaptureStderr();
  const int closed = node.close(&node.ep->fid);
  EXPECT_EQ(lines_naming(testing::internal::GetCapturedStderr(), receiver.address()), 1U);
  ASSERT_EQ(closed, 0);
  EXPECT_TRUE(node.transmits->failure().mentions("FI_WEFT_LINGER"));
  receiver.resume();
  EXPECT_LT(receiver.receive_value(), kFlood);
  EXPECT_TRUE(receiver.succeeds());
}

TEST_P(Losses, ALingerThatRunsOutInTheFirstDialReachesThePeer) {
  configure("LINGER", "10ms");
  const Node& node = add();
  Process receiver(kCounter);
  const fi_addr_t to = receiver.exchange_addresses(node);
  receiver.receive_value();
  receiver.stop();
  node.inject({}, to);
  drop(node);
  receiver.resume();
  EXPECT_EQ(receiver.receive_value(), 0U);
  EXPECT_TRUE(receiver.succeeds());
}

TEST_P(Losses, AMessageThatItsSenderDroppedIsNotReplacedByTheNext) {
  open();
  flush();
  a->send(Buffer::patterned(kMiB), to_b, {.tag = 1});
  a->inject({}, to_b, 2);
  b->await_message({.tag = 2});
  // The failure of this operation shows that b has noticed the end.
  b->send({}, to_a, {.tag = 9, .flags = FI_MATCH_COMPLETE});
  a->await_message({.tag = 9});
  drop(*a);
  b->transmits->failure();
  for (const uintptr_t id : {1, 2})
    b->receive(Buffer::blank(kMiB), {.id = id, .ignore = ~uint64_t{0}});
  EXPECT_EQ(b->receives->failure().id, 1U);
  EXPECT_EQ(b->received().tag, 2U);
}

}  // namespace
}  // namespace weft::behaviour
