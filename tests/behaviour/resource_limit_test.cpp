// Processes that run under tight resource limits.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/process.hpp"

namespace weft::behaviour {
namespace {

using ResourceLimits = Fixture;

void set_limit(int resource, rlim_t value) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(resource, &limit), 0);
  limit.rlim_cur = value;
  ASSERT_EQ(setrlimit(resource, &limit), 0);
}

const Role kSmallFiles("small files", [](ControlSocket& parent) {
  set_limit(RLIMIT_FSIZE, kMiB);
  const Node node;
  const Node other;
  EXPECT_TRUE(delivers(node, node.insert(other.address()), other, kMiB));
  parent.exchange_addresses(node);
  node.receive({});
  node.received();
});

TEST_F(ResourceLimits, AFileSizeLimitSendsLocalPeersToTheNetwork) {
  const Node& node = add();
  Process limited(kSmallFiles);
  node.send({}, limited.exchange_addresses(node), {.flags = FI_DELIVERY_COMPLETE});
  node.sent();
  EXPECT_TRUE(limited.succeeds());
}

constexpr size_t kManyPeers = 24;

const Role kFewDescriptors("few descriptors", [](ControlSocket& parent) {
  const Node node;
  const int lowest_free = dup(STDIN_FILENO);
  close(lowest_free);
  set_limit(RLIMIT_NOFILE, lowest_free + 16);
  for (size_t i = 0; i < kManyPeers; ++i) {
    const fi_addr_t peer = parent.exchange_addresses(node);
    if (i % 2 == 0) {
      node.send(Buffer::patterned(kMiB), peer);
      node.sent();
    } else {
      node.receive(Buffer::blank(kMiB));
      node.received();
    }
  }
  for (int i = 0; i < 4; ++i) EXPECT_GE(::open("/dev/null", O_RDONLY | O_CLOEXEC), 0);
  set_limit(RLIMIT_NOFILE, lowest_free + 64);  // the sanitizers open files at exit
});

TEST_F(ResourceLimits, PeersLeaveTheProgramDescriptorsOfItsOwn) {
  Node& node = add();
  Process limited(kFewDescriptors);
  for (size_t i = 0; i < kManyPeers; ++i) {
    const Endpoint endpoint = Endpoint::open(node, node);
    const fi_addr_t peer = limited.exchange_addresses(endpoint);
    if (i % 2 == 0) {
      endpoint.receive(Buffer::blank(kMiB));
      endpoint.received();
    } else {
      endpoint.send(Buffer::patterned(kMiB), peer);
      endpoint.sent();
    }
  }
  EXPECT_TRUE(limited.succeeds());
}

// UBSan opens a pipe to check the type of an exception, and reports a fault if it cannot.
#ifndef WEFT_SANITIZED
const Role kLastDescriptors("last descriptors", [](ControlSocket& parent) {
  Node node;
  const int lowest_free = dup(STDIN_FILENO);
  close(lowest_free);
  set_limit(RLIMIT_NOFILE, lowest_free + parent.receive_value());
  std::optional<Endpoint> endpoint;
  try {
    endpoint = Endpoint::open(node, node);
  } catch (const std::exception&) {
    parent.send_value(0);
  }
  if (endpoint) {
    parent.send_value(1);
    parent.exchange_addresses(*endpoint);
    endpoint->receive({});
    endpoint->received();
  }
  set_limit(RLIMIT_NOFILE, lowest_free + 64);
});

TEST_F(ResourceLimits, AnEndpointThatCouldOpenIsReachedWithNoDescriptorLeft) {
  const Node& node = add();
  size_t opened = 0;
  for (uint64_t room = 1; opened < 5 && room < 32; ++room) {
    Process limited(kLastDescriptors);
    limited.send_value(room);
    if (limited.receive_value() != 0) {
      ++opened;
      node.send({}, limited.exchange_addresses(node), {.flags = FI_DELIVERY_COMPLETE});
      node.sent();
    }
    EXPECT_TRUE(limited.succeeds()) << room << " descriptors";
  }
  EXPECT_EQ(opened, 5u);
}
#endif

// ulimit -u does not bind root. A stack that cannot be mapped fails with the same error.
const Role kNoThreads("no threads", [](ControlSocket& /*parent*/) {
  const Node node({.enabled = false});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{1} << 60);
  ASSERT_EQ(pthread_setattr_default_np(&attributes), 0);
  testing::internal::CaptureStderr();
  EXPECT_EQ(fi_enable(node.ep), -FI_ENOMEM);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("ulimit -u"));
});

TEST_F(ResourceLimits, AThreadThatCannotStartIsNamed) {
  EXPECT_TRUE(Process(kNoThreads).succeeds());
}

}  // namespace
}  // namespace weft::behaviour
