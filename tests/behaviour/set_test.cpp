// Event queues, wait sets and poll sets.
#include <poll.h>

#include <atomic>
#include <csignal>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/thread_group.hpp"

namespace weft::behaviour {
namespace {

fid_eq* open_events(Domain& owner, fi_eq_attr attr) {
  fid_eq* events = nullptr;
  check(fi_eq_open(owner.fabric, &attr, &events, nullptr), "fi_eq_open");
  owner.own(&events->fid);
  return events;
}

using Events = Fixture;

TEST_F(Events, AreReadInOrderAndStayIfTheyDoNotFit) {
  Domain domain;
  fid_eq* events = open_events(domain, {.size = 1, .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC});
  fi_eq_entry entry{};
  uint32_t type = 0;
  EXPECT_EQ(fi_eq_sread(events, &type, &entry, sizeof entry, 1, 0), -FI_EAGAIN);
  for (entry.data = 0; entry.data < 3; ++entry.data) {
    ASSERT_EQ(fi_eq_write(events, FI_NOTIFY, &entry, sizeof entry, 0), ssize_t{sizeof entry});
  }
  EXPECT_EQ(fi_eq_read(events, &type, &entry, 1, 0), -FI_ETOOSMALL);
  EXPECT_EQ(fi_eq_read(events, &type, &entry, sizeof entry, FI_PEEK), ssize_t{sizeof entry});
  for (uint64_t expected = 0; expected < 3; ++expected) {
    ASSERT_EQ(fi_eq_read(events, &type, &entry, sizeof entry, 0), ssize_t{sizeof entry});
    EXPECT_EQ(entry.data, expected);
  }
}

TEST_F(Events, ReportAnAsynchronousInsertAndEachOfItsFailures) {
  Domain domain;
  fid_eq* events = open_events(domain, {});
  fi_av_attr attr{.flags = FI_EVENT};
  fid_av* av = nullptr;
  check(fi_av_open(domain.domain, &attr, &av, nullptr), "fi_av_open");
  domain.own(&av->fid);
  const sockaddr_in addresses[] = {Address::loopback(1000).v4, {}};
  fi_addr_t indices[2];
  EXPECT_EQ(fi_av_insert(av, addresses, 2, indices, 0, context(5)), -FI_ENOEQ);
  ASSERT_EQ(fi_av_bind(av, &events->fid, 0), 0);
  ASSERT_EQ(fi_av_insert(av, addresses, 2, indices, 0, context(5)), 0);

  fi_eq_entry entry{};
  fi_eq_err_entry failure{};
  uint32_t type = 0;
  ASSERT_EQ(fi_eq_read(events, &type, &entry, sizeof entry, 0), -FI_EAVAIL);
  ASSERT_GT(fi_eq_readerr(events, &failure, 0), 0);
  EXPECT_EQ(failure.data, 1U);
  ASSERT_GT(fi_eq_read(events, &type, &entry, sizeof entry, 0), 0);
  EXPECT_EQ(type, FI_AV_COMPLETE);
  EXPECT_EQ(entry.context, context(5));
  EXPECT_EQ(entry.data, 1U);
  EXPECT_EQ(domain.close(&events->fid), -FI_EBUSY);
}

TEST_F(Events, ASignalEndsAWait) {
  Domain domain;
  fid_eq* events = open_events(domain, {.wait_obj = FI_WAIT_FD});
  struct sigaction before {};
  struct sigaction harmless {};
  harmless.sa_handler = [](int) {};
  sigaction(SIGUSR1, &harmless, &before);
  const Clock::time_point start = Clock::now();
  {
    std::atomic<bool> returned = false;
    ThreadGroup threads;
    threads.start([&, waiter = pthread_self()] {
      for (; !returned; std::this_thread::sleep_for(kShortWait)) pthread_kill(waiter, SIGUSR1);
    });
    fi_eq_entry entry{};
    uint32_t type = 0;
    EXPECT_EQ(fi_eq_sread(events, &type, &entry, sizeof entry, kWaitTimeoutMs, 0), -FI_EAGAIN);
    returned = true;
  }
  EXPECT_LT(Clock::now() - start, kWaitTimeout);
  sigaction(SIGUSR1, &before, nullptr);
}

TEST_F(Events, ACancelledReceiveCanBeReadIntoAnEntryThatWasNotCleared) {
  const Node& node = add();
  node.receive(Buffer::blank(8), {.id = 1});
  ASSERT_EQ(fi_cancel(&node.ep->fid, context(1)), 0);
  fi_cq_err_entry entry{.err_data = context(1), .err_data_size = 100};
  ASSERT_EQ(fi_cq_readerr(node.receives->cq, &entry, 0), 1);
  EXPECT_STREQ(fi_cq_strerror(node.receives->cq, entry.prov_errno, entry.err_data, nullptr, 0),
               fi_strerror(FI_ECANCELED));
}

TEST_F(Events, ACounterWithNoWaitObjectCanBeWaitedOn) {
  open({.counters = true});
  b->receive(Buffer::blank(8));
  EXPECT_EQ(fi_cntr_wait(b->counters.receive, 1, 1), -FI_ETIMEDOUT);
  a->inject(Buffer::patterned(8), to_b);
  EXPECT_EQ(fi_cntr_wait(b->counters.receive, 1, kWaitTimeoutMs), 0);
}

using Sets = LinkFixture;
RUN_ON(links_between_endpoints, Sets);

TEST_P(Sets, AWaitSetWakesForAnyOfItsMembers) {
  const Node& sender = add({.threading = FI_THREAD_SAFE});
  Domain domain({.threading = FI_THREAD_SAFE, .enabled = false});
  fi_wait_attr wait_attr{.wait_obj = FI_WAIT_FD};
  fid_wait* set = nullptr;
  check(fi_wait_open(domain.fabric, &wait_attr, &set), "fi_wait_open");
  domain.own(&set->fid);
  fi_cntr_attr counter_attr{.wait_obj = FI_WAIT_SET, .wait_set = set};
  fid_cntr* counter = nullptr;
  check(fi_cntr_open(domain.domain, &counter_attr, &counter, nullptr), "fi_cntr_open");
  domain.own(&counter->fid);
  fid_eq* events =
      open_events(domain, {.flags = FI_WRITE, .wait_obj = FI_WAIT_SET, .wait_set = set});
  const Endpoint receiver = Endpoint::open(domain, {});
  check(fi_ep_bind(receiver.ep, &counter->fid, FI_RECV), "binding a counter");
  check(fi_enable(receiver.ep), "fi_enable");
  EXPECT_EQ(fi_wait(set, 1), -FI_ETIMEDOUT);
  EXPECT_EQ(domain.close(&set->fid), -FI_EBUSY);

  receiver.receive(Buffer::blank(8));
  const fi_addr_t to = sender.insert(receiver.address());
  const Buffer message = Buffer::patterned(8);
  {
    ThreadGroup threads;
    threads.start([&] {
      std::this_thread::sleep_for(kShortWait);
      sender.inject(message, to);
    });
    EXPECT_EQ(fi_wait(set, kWaitTimeoutMs), 0);
  }
  EXPECT_EQ(fi_cntr_read(counter), 1U);

  pollfd watched{.events = POLLIN};
  ASSERT_EQ(fi_control(&set->fid, FI_GETWAIT, &watched.fd), 0);
  fid* handle = &set->fid;
  wait_until("a quiet wait set", [&] { return fi_trywait(domain.fabric, &handle, 1) == 0; });
  const fi_eq_entry entry{};
  ASSERT_GT(fi_eq_write(events, FI_NOTIFY, &entry, sizeof entry, 0), 0);
  EXPECT_EQ(poll(&watched, 1, 0), 1);
  EXPECT_EQ(fi_trywait(domain.fabric, &handle, 1), -FI_EAGAIN);
}

TEST_P(Sets, APollSetNamesTheMembersWithNews) {
  open({.wait = FI_WAIT_FD, .counters = true});
  fi_poll_attr attr{};
  fid_poll* set = nullptr;
  check(fi_poll_open(b->domain, &attr, &set), "fi_poll_open");
  b->own(&set->fid);
  fid* members[] = {&b->transmits->cq->fid, &b->receives->cq->fid, &b->counters.receive->fid};
  for (uintptr_t i = 0; i < 3; ++i) {
    members[i]->context = context(i);
    ASSERT_EQ(fi_poll_add(set, members[i], 0), 0);
  }
  EXPECT_EQ(fi_poll_add(set, &b->ep->fid, 0), -FI_EINVAL);
  void* named[3];
  EXPECT_EQ(fi_poll(set, named, 3), 0);

  b->receive(Buffer::blank(8));
  a->inject(Buffer::patterned(8), to_b);
  await_count(b->counters.receive, 1);
  EXPECT_EQ(fi_trywait(b->fabric, &members[2], 1), -FI_EAGAIN) << "which must not use up the news";
  ASSERT_EQ(fi_poll(set, named, 3), 2);
  EXPECT_EQ(named[0], context(1));
  EXPECT_EQ(named[1], context(2));
  EXPECT_EQ(fi_poll(set, named, 3), 1) << "a counter is named once for each change";
  ASSERT_EQ(fi_poll_del(set, members[1], 0), 0);
  EXPECT_EQ(fi_poll(set, named, 3), 0);
}

}  // namespace
}  // namespace weft::behaviour
