// The fixtures of the suite. A topic names one by an alias, and says on which links it runs:
//
//   using Messages = LinkFixture;
//   RUN_ON(every_link, Messages);
//   TEST_P(Messages, Arrive) { open(); EXPECT_TRUE(delivers(*a, to_b, *b)); }
#pragma once

#include <gtest/gtest.h>

#include <list>

#include "behaviour/rig/endpoint.hpp"
#include "behaviour/rig/link.hpp"

namespace weft::behaviour {

// For cases in which the link plays no part.
class Fixture : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Opens a and b, each in the other's AV. On the self link they are one endpoint.
  void open(const Options& options = {});

  // Opens one more endpoint, which knows nobody.
  Node& add(const Options& options = {});

  // Closes the node's endpoint, domain and all.
  void drop(const Node& node);

  // Returns once all that a has sent so far has reached b, matched or not.
  void flush();

  Node* a = nullptr;
  Node* b = nullptr;
  fi_addr_t to_a = FI_ADDR_NOTAVAIL;  // in b's AV
  fi_addr_t to_b = FI_ADDR_NOTAVAIL;  // in a's AV

 private:
  std::list<Node> nodes_;
};

class LinkFixture : public Fixture, public testing::WithParamInterface<Link> {
 protected:
  void SetUp() override;
};

#define RUN_ON(links, suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(links()), testing::PrintToStringParamName())

}  // namespace weft::behaviour
