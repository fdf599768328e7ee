// A dmabuf of the kernel's own, which a peer in another process writes and reads. These run in the
// guest, which has /dev/udmabuf.
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/process.hpp"
#include "device/fixture.hpp"

namespace weft::behaviour {
namespace {

constexpr size_t kWhole = 512 * kKiB;
constexpr size_t kStart = 4 * kKiB + 24;
constexpr size_t kPart = 300 * kKiB;

const Role kVisitor("visits a dmabuf", [](ControlSocket& parent) {
  const Node node;
  const fi_addr_t to = parent.exchange_addresses(node);
  const Remote region = parent.receive_remote();
  const Buffer room = Buffer::blank(kPart);
  node.read(room, to, region);
  node.sent();
  EXPECT_TRUE(room.has_pattern(1));
  node.write(Buffer::patterned(kPart, 2), to, region);
  node.sent();
});

using Udmabuf = LinkFixture;
RUN_ON(links_between_endpoints, Udmabuf);

TEST_P(Udmabuf, IsWrittenAndReadByAPeer) {
  const Descriptor maker =
      Descriptor::open([] { return ::open("/dev/udmabuf", O_RDWR | O_CLOEXEC); });
  const Descriptor pages =
      Descriptor::open([] { return memfd_create("pages", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  ASSERT_EQ(ftruncate(pages.get(), kWhole), 0);
  ASSERT_EQ(fcntl(pages.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  udmabuf_create request{static_cast<uint32_t>(pages.get()), UDMABUF_FLAGS_CLOEXEC, 0, kWhole};
  Descriptor dmabuf =
      Descriptor::open([&] { return ioctl(maker.get(), UDMABUF_CREATE, &request); });
  ASSERT_TRUE(dmabuf);

  Node& node = add(kWithHmem);
  Region region;
  EXPECT_EQ(register_dmabuf(node, {pages.get(), 0, kPart}, region), -FI_EINVAL);
  EXPECT_EQ(register_dmabuf(node, {dmabuf.get(), kStart, kWhole}, region), -FI_EINVAL);
  ASSERT_EQ(register_dmabuf(node, {dmabuf.get(), kStart, kPart}, region), 0);
  dmabuf.reset();

  const Buffer bytes = Buffer::patterned(kPart, 1);
  ASSERT_EQ(pwrite(pages.get(), bytes.data(), kPart, kStart), ssize_t{kPart});
  Process visitor(kVisitor);
  visitor.exchange_addresses(node);
  visitor.send_value(region);
  EXPECT_TRUE(visitor.succeeds());
  ASSERT_EQ(pread(pages.get(), bytes.data(), kPart, kStart), ssize_t{kPart});
  EXPECT_TRUE(bytes.has_pattern(2));
}

TEST(UdmabufCommand, RegistersAndVerifies) {
  const test::Outcome outcome =
      test::run_weft({"mr-reg", "-m", "udmabuf", "--verify"}, {"FI_WEFT_IFACE=lo"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(
      test::holds(outcome.out, "verified within this host, with no RDMA device\ndmabuf    key "))
      << outcome.out;
}

}  // namespace
}  // namespace weft::behaviour
