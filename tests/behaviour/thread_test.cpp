// Threading models, progress models, scalable endpoints, and objects that endpoints share.
#include <atomic>

#include "behaviour/rig/fixture.hpp"
#include "behaviour/rig/process.hpp"
#include "behaviour/rig/resource_usage.hpp"
#include "behaviour/rig/thread_group.hpp"

namespace weft::behaviour {
namespace {

constexpr size_t kThreads = 4;

size_t size_of_message(size_t number) {
  return number % 25 == 24 ? 200 * kKiB : number % 3 * 1000 + 8;
}

// Sends a stream of messages to `receiver`, and checks each of them there.
void stream(const Endpoint& sender, fi_addr_t to, const Endpoint& receiver, size_t count) {
  const Buffer message = Buffer::blank(200 * kKiB);
  const Buffer room = Buffer::blank(200 * kKiB);
  for (size_t i = 0; i < count; ++i) {
    const size_t size = size_of_message(i);
    message.first(size).fill(i);
    receiver.receive(room);
    sender.send(message.first(size), to);
    int ends = 0;
    wait_until("a message of a stream", [&] {
      for (Queue* queue : {sender.transmits, receiver.receives}) {
        const std::optional<Completion> entry = queue->poll();
        if (!entry) continue;
        check(-entry->error, "a message of a stream");
        ++ends;
      }
      return ends == 2;
    });
    ASSERT_TRUE(room.first(size).has_pattern(i));
  }
}

using Threads = LinkFixture;
RUN_ON(every_link, Threads);

TEST_P(Threads, ManyMayUseOneEndpointAndItsQueuesAtOnce) {
  open({.threading = FI_THREAD_SAFE, .counters = true});
  ASSERT_EQ(a->info->domain_attr->threading, FI_THREAD_SAFE);
  const size_t each = scaled(200, 5000);
  const size_t total = kThreads * each;
  std::vector<Buffer> rooms;
  for (size_t id = 0; id < total; ++id) rooms.push_back(Buffer::blank(size_of_message(id)));
  std::vector<std::atomic<int>> ends(total);
  std::atomic<size_t> ended = 0;
  const auto reap = [&] {
    for (Queue* queue : {a->transmits, b->receives}) {
      const std::optional<Completion> entry = queue->poll();
      if (!entry) continue;
      check(-entry->error, "a transfer");
      ends.at(entry->id) += queue == a->transmits ? 1 : 100;
      ++ended;
    }
    return ended == 2 * total;
  };
  {
    ThreadGroup threads;
    for (uint64_t thread = 0; thread < kThreads; ++thread) {
      threads.start([&, thread] {
        for (size_t id = thread * each; id < (thread + 1) * each; ++id) {
          a->send(Buffer::patterned(rooms[id].size(), id), to_b, {.id = id, .tag = thread});
          b->receive(rooms[id], {.id = id, .tag = thread});
          reap();
        }
        wait_until("every transfer", reap);
      });
    }
  }
  for (size_t id = 0; id < total; ++id) {
    ASSERT_EQ(ends[id], 101) << id;
    ASSERT_TRUE(rooms[id].has_pattern(id)) << id;
  }
  EXPECT_EQ(await_count(a->counters.send, total), total);
  EXPECT_EQ(await_count(b->counters.receive, total), total);
}

TEST_P(Threads, AddressesRegionsAndEndpointsMayComeAndGoDuringTraffic) {
  open({.threading = FI_THREAD_SAFE});
  const Region steady = b->expose(Buffer::patterned(64));
  std::atomic<bool> done = false;
  ThreadGroup threads;
  threads.start([&] {
    const Buffer memory = Buffer::blank(8);
    for (uint16_t i = 1; !done && i < 1000; ++i) {
      // Below the ports that the kernel hands out, and never sent to.
      for (const Node* node : {a, b}) {
        const fi_addr_t index = node->insert(Address::loopback(i));
        if (i % 3 == 0) node->remove(index);
      }
      const Region region = b->expose(memory);
      if (i % 2 == 0) check(b->close(&region.mr->fid), "closing a region");
      if (i % 100 == 0) check(b->close(&Endpoint::open(*b, *b).ep->fid), "closing an endpoint");
    }
  });
  const Buffer room = Buffer::blank(64);
  for (int i = 0; i < 20; ++i) {
    stream(*a, to_b, *b, 25);
    room.wipe();
    a->read(room, to_b, steady);
    a->sent();
    EXPECT_TRUE(room.has_pattern());
  }
  done = true;
}

TEST_P(Threads, EndpointsWithTheirOwnQueuesNeedNoLockFromTheCaller) {
  const size_t before = running_threads();
  Node& node = add({.threading = FI_THREAD_COMPLETION});
  ASSERT_EQ(node.info->domain_attr->threading, FI_THREAD_COMPLETION);
  std::vector<std::function<void()>> jobs;
  for (size_t i = 0; i < kThreads; ++i) {
    const Endpoint sender = Endpoint::open(node, {.av = node.av});
    const Endpoint receiver = GetParam().self ? sender : Endpoint::open(node, {.av = node.av});
    const fi_addr_t to = node.insert(receiver.address());
    jobs.emplace_back([=] { stream(sender, to, receiver, 200); });
  }
  // One progress thread for the domain. ThreadSanitizer starts a thread of its own with the first
  // other.
  EXPECT_LE(running_threads(), before + 2);
  ThreadGroup threads;
  for (const auto& job : jobs) threads.start(job);
}

using Sharing = LinkFixture;
RUN_ON(links_between_endpoints, Sharing);

TEST_P(Sharing, EndpointsMayShareAQueueAVectorAndACounterAndCloseOneByOne) {
  Node& hub = add({.enabled = false});
  Queue* queue = hub.open_queue();
  fid_cntr* counter = hub.open_counter();
  const Node& client = add();
  const fi_addr_t to_client = hub.insert(client.address());
  std::vector<Endpoint> members;
  for (fi_addr_t i = 0; i < 3; ++i) {
    const Endpoint& member = members.emplace_back(
        Endpoint::open(hub, {.av = hub.av, .transmits = queue, .receives = queue}));
    ASSERT_EQ(fi_ep_bind(member.ep, &counter->fid, FI_SEND | FI_RECV), 0);
    ASSERT_EQ(fi_enable(member.ep), 0);
    ASSERT_EQ(client.insert(member.address()), i);
    member.receive(Buffer::blank(8), {.id = i});
  }
  for (const fi_addr_t i : {2, 0, 1}) {
    client.inject(Buffer::patterned(i), i);
    const Completion got = queue->success();
    EXPECT_EQ((Words{got.id, got.size, got.source}), (Words{i, i, to_client}));
  }
  for (const Endpoint& member : members) {
    EXPECT_EQ(hub.close(&queue->cq->fid), -FI_EBUSY);
    EXPECT_TRUE(delivers(member, to_client, client, kMiB));
    EXPECT_EQ(hub.close(&member.ep->fid), 0);
  }
  EXPECT_EQ(fi_cntr_read(counter), 6u);
  EXPECT_EQ(hub.close(&queue->cq->fid), 0);
}

const Role kPassiveTarget("passive target", [](ControlSocket& parent) {
  Node node({.progress = FI_PROGRESS_AUTO});
  EXPECT_EQ(node.info->domain_attr->data_progress, FI_PROGRESS_AUTO);
  parent.exchange_addresses(node);
  parent.send_value(node.expose(Buffer::blank(kMiB)));
  parent.receive_value();
});

using AutomaticProgress = LinkFixture;
RUN_ON(links_between_endpoints, AutomaticProgress);

TEST_P(AutomaticProgress, ATargetThatNeverCallsStillServes) {
  const Node& node = add();
  Process target(kPassiveTarget);
  const fi_addr_t to = target.exchange_addresses(node);
  const Remote region = target.receive_remote();
  const Buffer room = Buffer::blank(kMiB);
  node.write(Buffer::patterned(kMiB), to, region, {.flags = FI_DELIVERY_COMPLETE});
  node.sent();
  node.read(room, to, region);
  node.sent();
  EXPECT_TRUE(room.has_pattern());

  const Buffer old = Buffer::blank(8);
  for (uint64_t i = 0; i < 50; ++i) {
    node.atomic({.operand = Buffer::of({1}), .result = old}, to, region);
    node.sent();
    ASSERT_EQ(old.words()[0], room.first(8).words()[0] + i);
  }
  target.send_value();
  EXPECT_TRUE(target.succeeds());
}

// A scalable endpoint. Each of its lanes is a transmit context and a receive context.
struct Scalable : Domain {
  static constexpr int kBits = 2;
  static constexpr int kLanes = 3;

  Scalable()
      : Domain({.capabilities = kUsualCapabilities | FI_NAMED_RX_CTX,
                .threading = FI_THREAD_COMPLETION,
                .contexts = kLanes}) {
    whole.av = open_av(kBits);
    check(fi_scalable_ep(domain, info.get(), &whole.ep, nullptr), "fi_scalable_ep");
    own(&whole.ep->fid);
    check(fi_scalable_ep_bind(whole.ep, &whole.av->fid, 0), "fi_scalable_ep_bind");
    for (int i = 0; i < kLanes; ++i) {
      check(fi_tx_context(whole.ep, i, nullptr, &out[i].ep, nullptr), "fi_tx_context");
      out[i].transmits = finish(out[i].ep, FI_TRANSMIT);
      check(fi_rx_context(whole.ep, i, nullptr, &in[i].ep, nullptr), "fi_rx_context");
      in[i].receives = finish(in[i].ep, FI_RECV);
    }
    check(fi_enable(whole.ep), "fi_enable");
  }

  Queue* finish(fid_ep* lane, uint64_t side) {
    own(&lane->fid);
    Queue* queue = open_queue();
    check(fi_ep_bind(lane, &queue->cq->fid, side), "binding a context");
    check(fi_enable(lane), "enabling a context");
    return queue;
  }

  Endpoint whole;
  Endpoint out[kLanes];
  Endpoint in[kLanes];
};

using LateContexts = LinkFixture;
RUN_ON(links_between_endpoints, LateContexts);

TEST_P(LateContexts, GetTheRemoteDataThatCameBeforeTheyWereEnabled) {
  const Node& writer = add();
  Domain domain({.capabilities = kUsualCapabilities | FI_NAMED_RX_CTX, .contexts = 1});
  Endpoint whole{.av = domain.open_av()};
  check(fi_scalable_ep(domain.domain, domain.info.get(), &whole.ep, nullptr), "fi_scalable_ep");
  domain.own(&whole.ep->fid);
  check(fi_scalable_ep_bind(whole.ep, &whole.av->fid, 0), "fi_scalable_ep_bind");
  const fi_addr_t from = whole.insert(writer.address());
  const auto enable = [&](fid_ep* context, uint64_t side) {
    domain.own(&context->fid);
    Queue* queue = domain.open_queue();
    check(fi_ep_bind(context, &queue->cq->fid, side), "binding a context");
    check(fi_enable(context), "enabling a context");
    return queue;
  };
  fid_ep* context = nullptr;
  check(fi_tx_context(whole.ep, 0, nullptr, &context, nullptr), "fi_tx_context");
  enable(context, FI_TRANSMIT);

  const Region region = domain.expose(Buffer::blank(8));
  const fi_addr_t to = writer.insert(whole.address());
  for (const uint64_t data : {1, 2}) {
    writer.write(Buffer::of({data}), to, region, {.flags = FI_REMOTE_CQ_DATA, .data = data});
    writer.sent();
  }
  check(fi_rx_context(whole.ep, 0, nullptr, &context, nullptr), "fi_rx_context");
  Queue* receives = enable(context, FI_RECV);
  for (const uint64_t data : {1, 2}) {
    const Completion entry = receives->success();
    EXPECT_EQ(entry.data, data);
    EXPECT_EQ(entry.source, from);
  }
}

class ScalableEndpoints : public LinkFixture {
 protected:
  void SetUp() override {
    LinkFixture::SetUp();
    near = &opened_.emplace_back();
    far = GetParam().self ? near : &opened_.emplace_back();
    to_far = near->whole.insert(far->whole.address());
    to_near = far->whole.insert(near->whole.address());
  }
  void TearDown() override {
    opened_.clear();
    LinkFixture::TearDown();
  }

  fi_addr_t lane(int index) const { return fi_rx_addr(to_far, index, Scalable::kBits); }

  Scalable* near = nullptr;
  Scalable* far = nullptr;
  fi_addr_t to_far = 0;
  fi_addr_t to_near = 0;

 private:
  std::list<Scalable> opened_;
};
RUN_ON(every_link, ScalableEndpoints);

TEST_P(ScalableEndpoints, EachTransmitContextReachesEachReceiveContextAndNoOther) {
  for (int from = 0; from < Scalable::kLanes; ++from) {
    for (int to = 0; to < Scalable::kLanes; ++to) {
      near->out[from].send(Buffer::patterned(kMiB, 10 * from + to), lane(to),
                           {.tag = static_cast<uint64_t>(from)});
    }
  }
  const Buffer room = Buffer::blank(kMiB);
  for (int to = Scalable::kLanes - 1; to >= 0; --to) {
    for (int i = 0; i < Scalable::kLanes; ++i) {
      far->in[to].receive(room, {.ignore = 0xff, .from = to_near});
      const Completion got = far->in[to].received();
      EXPECT_TRUE(room.has_pattern(10 * got.tag + to));
    }
  }
  for (const Endpoint& out : near->out) out.transmits->successes(Scalable::kLanes);
}

TEST_P(ScalableEndpoints, RemoteAccessIsReportedAtTheContextThatItNames) {
  const Buffer memory = Buffer::blank(64);
  near->out[1].write(Buffer::patterned(64), lane(2), far->expose(memory),
                     {.flags = FI_REMOTE_CQ_DATA, .data = 5});
  EXPECT_EQ(far->in[2].received().data, 5u);
  EXPECT_TRUE(memory.has_pattern());
  near->out[1].sent();
}

TEST_P(ScalableEndpoints, EachLaneMayHaveItsOwnThread) {
  ThreadGroup threads;
  for (int i = 0; i < Scalable::kLanes; ++i) {
    threads.start([this, i] { stream(near->out[i], lane(i), far->in[i], 200); });
  }
}

TEST_P(ScalableEndpoints, TalkWithOrdinaryEndpoints) {
  const Node& plain = add();
  EXPECT_TRUE(delivers(plain, plain.insert(far->whole.address()), far->in[0]));
  EXPECT_TRUE(delivers(far->out[2], far->whole.insert(plain.address()), plain, kMiB));
}

TEST_P(ScalableEndpoints, AContextThatDoesNotExistLeavesDirectedReceivesAlone) {
  near->in[0].receive(Buffer::blank(8), {.from = to_far});
  near->out[0].send({}, lane(Scalable::kLanes), {.flags = FI_DELIVERY_COMPLETE});
  near->out[0].transmits->failure();
  far->out[0].inject(Buffer::patterned(8), to_near);
  EXPECT_EQ(near->in[0].received().size, 8U);
}

TEST_P(ScalableEndpoints, ClosingAContextInMidSendStillDeliversItsInjects) {
  constexpr uint64_t kCount = 2000;
  const Buffer message = Buffer::patterned(1000);
  near->out[0].send(Buffer::patterned(kMiB), lane(1), {.tag = kCount});
  for (uint64_t tag = 0; tag < kCount; ++tag) near->out[0].inject(message, lane(1), tag);
  ASSERT_EQ(near->close(&near->out[0].ep->fid), 0);
  far->in[1].receive(Buffer::blank(1000), {.tag = kCount - 1});
  EXPECT_EQ(far->in[1].received().size, 1000U);
}

TEST_P(ScalableEndpoints, AReopenedContextHearsNothingOfItsPredecessorsSends) {
  Endpoint& out = near->out[0];
  out.send({}, lane(1), {.id = 1, .tag = 1, .flags = FI_DELIVERY_COMPLETE});
  ASSERT_EQ(near->close(&out.ep->fid), 0);
  check(fi_tx_context(near->whole.ep, 0, nullptr, &out.ep, nullptr), "fi_tx_context");
  out.transmits = near->finish(out.ep, FI_TRANSMIT);
  out.send({}, lane(1), {.id = 2, .tag = 2, .flags = FI_DELIVERY_COMPLETE});
  EXPECT_EQ(out.sent().id, 2U);
  far->in[1].await_message({.tag = 1});
  EXPECT_TRUE(out.transmits->stays_empty());
}

TEST_P(ScalableEndpoints, RefuseContextsThatDoNotExistAndCloseLast) {
  fid_ep* extra = nullptr;
  EXPECT_LT(fi_tx_context(near->whole.ep, Scalable::kLanes, nullptr, &extra, nullptr), 0);
  EXPECT_LT(fi_rx_context(near->whole.ep, -1, nullptr, &extra, nullptr), 0);
  EXPECT_EQ(near->close(&near->whole.ep->fid), -FI_EBUSY);
  EXPECT_TRUE(delivers(near->out[0], lane(1), far->in[1]));
}

const Role kSendsFromItsSecondContext("sends from its second context", [](ControlSocket& parent) {
  const Scalable own;
  own.out[1].send({}, parent.exchange_addresses(own.whole));
  parent.receive_with_progress();
});

using ScalablePeers = LinkFixture;
RUN_ON(links_between_endpoints, ScalablePeers);

TEST_P(ScalablePeers, ADirectedReceiveFailsAtADeathThatOnlyAFurtherContextShows) {
  avoid_peer_timeout();
  const Scalable own;
  Process victim(kSendsFromItsSecondContext);
  const fi_addr_t from = victim.exchange_addresses(own.whole);
  own.in[0].await_message({.from = from});
  own.in[0].receive({}, {.id = 1, .tag = 1, .from = from});
  // A dial that is still under way must not pass for a sign of life.
  own.out[0].send({}, fi_rx_addr(from, Scalable::kLanes, Scalable::kBits),
                  {.flags = FI_MATCH_COMPLETE});
  victim.kill();
  // Meets the closed port before another program can take it.
  own.out[0].send({}, fi_rx_addr(from, 1, Scalable::kBits), {.flags = FI_MATCH_COMPLETE});
  EXPECT_EQ(own.in[0].receives->failure().id, 1U);
}

}  // namespace
}  // namespace weft::behaviour
