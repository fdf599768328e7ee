// FI_EP_DGRAM.
#include <unistd.h>

#include "behaviour/rig/fixture.hpp"

namespace weft::behaviour {
namespace {

constexpr Operation kUntagged{.tagged = false};

Options datagrams(uint64_t mode = 0) {
  return {.type = FI_EP_DGRAM,
          .mode = mode,
          .capabilities = FI_MSG | FI_SOURCE,
          .order = FI_ORDER_NONE};
}

using Datagrams = LinkFixture;
RUN_ON(network_links, Datagrams);

TEST_P(Datagrams, ArriveUpToTheAdvertisedSizeAndNameTheirSource) {
  open(datagrams());
  EXPECT_EQ(a->info->domain_attr->name, GetParam().interface() + std::string("-dgrm"));
  const size_t longest = a->info->ep_attr->max_msg_size;
  for (const size_t size : {size_t{0}, size_t{1}, longest}) {
    const Buffer room = Buffer::blank(size);
    b->receive(room, kUntagged);
    a->send(Buffer::patterned(size), to_b, kUntagged);
    a->sent();
    const Completion received = b->received();
    EXPECT_EQ(received.size, size);
    EXPECT_EQ(received.source, to_a);
    EXPECT_TRUE(room.has_pattern());
  }
  EXPECT_EQ(a->try_send(Buffer::blank(64 * kKiB), to_b, kUntagged), -FI_EMSGSIZE);
}

TEST_P(Datagrams, LeaveThePrefixBehind) {
  open(datagrams(FI_MSG_PREFIX));
  ASSERT_EQ(a->info->mode, FI_MSG_PREFIX);
  const size_t prefix = a->info->ep_attr->msg_prefix_size;
  ASSERT_GT(prefix, 0U);
  const Node& plain = add(datagrams());
  const Buffer message = Buffer::patterned(prefix + 100);

  const Buffer room = Buffer::blank(prefix + 100);
  b->receive(room, kUntagged);
  a->send(message, to_b, kUntagged);
  EXPECT_EQ(b->received().size, prefix + 100);
  EXPECT_TRUE(room.from(prefix).equals(message.from(prefix)));

  plain.receive(room, kUntagged);
  a->send(message, a->insert(plain.address()), kUntagged);
  EXPECT_EQ(plain.received().size, 100U);
  EXPECT_TRUE(room.first(100).equals(message.from(prefix)));
  EXPECT_EQ(a->try_send(message.first(prefix - 1), to_b, kUntagged), -FI_EINVAL);
}

TEST_P(Datagrams, RefuseWhatNeedsAReliableEndpoint) {
  open(datagrams());
  const Buffer message = Buffer::blank(8);
  EXPECT_EQ(a->try_send(message, to_b), -FI_ENOSYS);
  EXPECT_EQ(a->try_send(message, to_b, {.flags = FI_REMOTE_CQ_DATA, .tagged = false}),
            -FI_EOPNOTSUPP);
  EXPECT_EQ(a->try_send(message, 99, kUntagged), -FI_EINVAL);
}

using UdpDatagrams = LinkFixture;
RUN_ON(udp_links, UdpDatagrams);

TEST_P(UdpDatagrams, ArePlainUdpAndWaitForAReceive) {
  const Node& node = add(datagrams());
  const Address to = node.address();
  const int stranger = socket(to.any.sa_family, SOCK_DGRAM, 0);
  ASSERT_EQ(sendto(stranger, "0123456789", 10, 0, &to.any, to.size()), 10);
  ::close(stranger);
  drive_for(kShortWait);
  node.receive(Buffer::blank(4), kUntagged);
  const Completion cut = node.receives->failure();
  EXPECT_EQ(cut.error, FI_ETRUNC);
  EXPECT_EQ(cut.overflow, 6U);
}

}  // namespace
}  // namespace weft::behaviour
