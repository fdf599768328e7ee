// The key that `weft run` gives each launch.
#include <cstdlib>

#include "behaviour/rig/fixture.hpp"

namespace weft::behaviour {
namespace {

class JobKeys : public LinkFixture {
 protected:
  // A domain reads the environment as it opens.
  Node& add_of_launch(const char* key, bool rank, const Options& options = {}) {
    configure("JOB_KEY", key);
    if (rank) setenv("PMI_RANK", "0", 1);
    Node& node = add(options);
    unsetenv("PMI_RANK");
    unsetenv("FI_WEFT_JOB_KEY");
    return node;
  }

  static int error_of_send(const Node& from, const Node& to) {
    from.send({}, from.insert(to.address()), {.id = 1, .flags = FI_DELIVERY_COMPLETE});
    return from.transmits->next().error;
  }
};
RUN_ON(links_between_endpoints, JobKeys);

TEST_P(JobKeys, ARankTakesOnlyPeersOfItsLaunch) {
  const Node& rank = add_of_launch("one", true);
  EXPECT_EQ(error_of_send(add_of_launch("one", true), rank), 0);
  EXPECT_EQ(error_of_send(add_of_launch("two", true), rank), FI_EKEYREJECTED);
  EXPECT_EQ(error_of_send(add_of_launch("two", false), rank), FI_EKEYREJECTED);
  EXPECT_EQ(error_of_send(add(), rank), FI_EKEYREJECTED);
  EXPECT_EQ(error_of_send(rank, add()), FI_EKEYREJECTED);
}

TEST_P(JobKeys, AProgramThatIsNoRankMeetsItsLaunchsRanksAndKeylessPeers) {
  const Node& program = add_of_launch("one", false);
  EXPECT_EQ(error_of_send(program, add_of_launch("one", true)), 0);
  EXPECT_EQ(error_of_send(add_of_launch("one", true), program), 0);
  EXPECT_EQ(error_of_send(program, add_of_launch("two", false)), 0);
  EXPECT_EQ(error_of_send(add(), program), 0);
  EXPECT_EQ(error_of_send(add_of_launch("two", true), program), FI_EKEYREJECTED);
}

TEST_P(JobKeys, AKeyOfTheProgramsOwnShutsOutTheLaunch) {
  const Node& program = add_of_launch("one", false, {.endpoint_key = "own"});
  EXPECT_EQ(error_of_send(add_of_launch("one", true), program), FI_EKEYREJECTED);
}

// Open MPI 5's btl/ofi would pass over an entry with no context, and the job would hang.
TEST_P(JobKeys, ARankReadsALostInjectAsTheFailureOfItsQueue) {
  for (const fi_cq_format format : {FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_TAGGED}) {
    const Node& rank = add_of_launch("one", true, {.format = format});
    rank.inject({}, rank.insert(add().address()));
    fi_cq_tagged_entry entry{};
    ssize_t result = -FI_EAGAIN;
    for (const auto end = Clock::now() + kWaitTimeout;
         result == -FI_EAGAIN && Clock::now() < end;) {
      result = fi_cq_read(rank.transmits->cq, &entry, 1);
    }
    EXPECT_EQ(result, -FI_EKEYREJECTED);
  }
}

}  // namespace
}  // namespace weft::behaviour
