// A peer on this host that belongs to another user.
#include <unistd.h>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/process.hpp"
#include "behaviour/rig/resource_usage.hpp"

namespace weft::behaviour {
namespace {

constexpr uid_t kNobody = 65534;

class OtherUsers : public Fixture {
 protected:
  void SetUp() override {
    Fixture::SetUp();
    if (geteuid() != 0) GTEST_SKIP() << "becoming another user needs root";
  }
};

size_t shared_segments() {
  const std::vector<std::string> paths = shared_mappings();
  return std::count_if(paths.begin(), paths.end(),
                       [](const std::string& path) { return path.starts_with("/memfd:"); });
}

enum Part : uint64_t { kAnswers, kCalls, kAnswersHavingChangedLate };

// Tells how its send ended.
const Role kNobodysPeer("nobody's peer", [](ControlSocket& parent) {
  const uint64_t part = parent.receive_value();
  find_info({});  // that user may be unable to read the plug-in
  if (part != kAnswersHavingChangedLate) check(setresuid(kNobody, kNobody, 0), "setresuid");
  const Node node;
  if (part == kAnswersHavingChangedLate) check(setresuid(kNobody, kNobody, 0), "setresuid");
  const fi_addr_t to = parent.exchange_addresses(node);
  if (part == kCalls) {
    node.send({}, to, {.flags = FI_DELIVERY_COMPLETE});
    parent.send_value(node.transmits->next().error);
  }
  parent.receive_value();
  check(setresuid(0, 0, 0), "setresuid");
});

TEST_F(OtherUsers, AreReachedOverTheNetworkAndShareNoMemory) {
  for (const Part part : {kAnswers, kCalls, kAnswersHavingChangedLate}) {
    const Node& node = add();
    const size_t before = shared_segments();
    Process peer(kNobodysPeer);
    peer.send_value(part);
    const fi_addr_t to = peer.exchange_addresses(node);
    if (part == kCalls) {
      EXPECT_EQ(peer.receive_with_progress(), 0U) << part;
    }
    node.send(Buffer::patterned(100), to, {.flags = FI_DELIVERY_COMPLETE});
    node.sent();
    // A listening socket shows the user that made it, so this side has already made its segment.
    EXPECT_LE(shared_segments(), before + (part == kAnswersHavingChangedLate ? 1 : 0)) << part;
    peer.send_value();
    EXPECT_TRUE(peer.succeeds());
  }
}

TEST_F(OtherUsers, AreRefusedWhereOnlySharedMemoryIsAllowed) {
  configure("LINKS", "shm");
  const Node& node = add();
  Process peer(kNobodysPeer);
  peer.send_value(kCalls);
  node.send({}, peer.exchange_addresses(node));
  const Completion failure = node.transmits->failure();
  EXPECT_TRUE(failure.mentions(peer.address().text()));
  EXPECT_TRUE(failure.mentions("user"));
  EXPECT_EQ(peer.receive_with_progress(), static_cast<uint64_t>(failure.error));
  EXPECT_EQ(node.peek({}).error, FI_ENOMSG);
  peer.send_value();
  EXPECT_TRUE(peer.succeeds());
}

}  // namespace
}  // namespace weft::behaviour
