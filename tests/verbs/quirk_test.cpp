// Devices and hosts that differ from Soft-RoCE, imitated by tests/rigs/faulty_verbs.
#include <sys/mount.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "rigs/faulty_verbs/faulty_verbs.h"
#include "verbs/support.hpp"

namespace weft::behaviour {
namespace {

class Quirks : public VerbsFixture {
 protected:
  void TearDown() override {
    VerbsFixture::TearDown();
    device = {.most_inline = UINT32_MAX};
  }

  void use_both_kinds_of_queue_pair() {
    open();
    EXPECT_TRUE(delivers(*a, to_b, *b, 8));
    EXPECT_TRUE(delivers(*a, to_b, *b, 64 * kKiB));
    EXPECT_EQ(close_and_count(*b).at("rdma_read_bytes"), 64 * kKiB);
  }

  faulty_verbs_quirks& device = *FAULTY_VERBS_FUNCTION(faulty_verbs_device)();
};
RUN_WITH_DEVICE(faulty_ud_links, Quirks);

TEST_P(Quirks, TheInlineSizeIsLoweredThoughTheDriverGivesNoReason) {
  device.most_inline = 96;
  use_both_kinds_of_queue_pair();
  EXPECT_EQ(device.inline_size, 96U);
}

TEST_P(Quirks, PayloadsAreRegisteredWithRelaxedOrdering) {
  use_both_kinds_of_queue_pair();
  EXPECT_NE(device.access & IBV_ACCESS_RELAXED_ORDERING, 0U);
}

TEST_P(Quirks, ThePartitionIsTheFirstWithFullMembershipOrTheOneNamed) {
  std::ranges::copy(std::array<uint16_t, 4>{0x7fff, 0x8000, 0x8012, 0x8034}, device.pkeys);
  for (const auto& [setting, index] : {std::pair("auto", 2), {"0x34", 3}, {"0xFFFF", 0}}) {
    configure("VERBS_PKEY", setting);
    use_both_kinds_of_queue_pair();
    EXPECT_EQ(device.ud_pkey_index, index) << setting;
    EXPECT_EQ(device.rc_pkey_index, index) << setting;
  }
  configure("VERBS_PKEY", "0x8056");
  EXPECT_FALSE(find_info({}));
  EXPECT_TRUE(logged("not in partition 0x8056 (FI_WEFT_VERBS_PKEY)"));
}

TEST_P(Quirks, TheTrafficClassIsTheHostsOrTheOneNamed) {
  ASSERT_EQ(mount("none", "/sys/kernel", "tmpfs", 0, nullptr), 0);
  const std::string port = "/sys/kernel/config/rdma_cm/rxe0/ports/1";
  std::filesystem::create_directories(port);
  std::ofstream(port + "/default_roce_tos") << "106\n";
  configure("VERBS_SERVICE_LEVEL", "3");
  for (const auto& [setting, expected] : {std::pair("auto", 106), {"160", 160}}) {
    configure("VERBS_TRAFFIC_CLASS", setting);
    use_both_kinds_of_queue_pair();
    for (const ibv_ah_attr& route : {device.ud_route, device.rc_route}) {
      EXPECT_EQ(route.grh.traffic_class, expected);
      EXPECT_EQ(route.sl, 3);
    }
  }
  umount("/sys/kernel");
}

TEST_P(Quirks, TheGidIndexCanBeNamed) {
  use_both_kinds_of_queue_pair();
  const int usual = device.ud_route.grh.sgid_index;
  const std::string address = find_info({})->nic->link_attr->address;
  configure("VERBS_GID_INDEX", std::to_string(usual));
  EXPECT_EQ(find_info({})->nic->link_attr->address, address);
  configure("VERBS_GID_INDEX", "200");
  EXPECT_FALSE(find_info({}));
  EXPECT_TRUE(logged("has no GID 200 (FI_WEFT_VERBS_GID_INDEX)"));
}

std::vector<Link> links_not_yet_tried() {
  return std::getenv("WEFT_TEST_NO_UD") != nullptr ? faulty_ud_links() : std::vector<Link>();
}

using WithoutUd = Quirks;
RUN_WITH_DEVICE(links_not_yet_tried, WithoutUd);

TEST_P(WithoutUd, ADeviceIsNotOffered) {
  device.lacks_ud = true;
  configure("LINKS", "");
  configure("IFACE", "lo,rxe0");
  fi_info* found = nullptr;
  ASSERT_EQ(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, nullptr, &found), 0);
  EXPECT_STREQ(found->domain_attr->name, "lo");
  fi_freeinfo(found);
  EXPECT_TRUE(logged("rxe0: ibv_create_qp, for UD: Operation not supported"));
}

}  // namespace
}  // namespace weft::behaviour
