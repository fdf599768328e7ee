// Sharing bottlenecks and choosing paths. Rates and times are simulated, and so exact.
#include "reliable/congestion/delay.hpp"
#include "reliable/simulator.hpp"

namespace weft::test {
namespace {

constexpr uint64_t kEndless = uint64_t{1} << 40;

class Bottleneck : public Simulation {
 protected:
  struct Shares {
    double total;  // of the bottleneck's rate
    double fairness;
  };

  End& add_sender() {
    Cable* own = &network.cable({.gigabits = 4 * narrow.gigabits});
    Cable* back = &network.cable({.delay = narrow.delay});
    const auto there = [own, this](wire::PathId) { return Way{own, &narrow}; };
    const auto back_again = [back](wire::PathId) { return Way{back}; };
    machines.push_back(&machine());
    senders.push_back(&join(*machines.back(), sink, there, back_again).left);
    senders.back()->send(kEndless);
    return *senders.back();
  }

  Shares measure(Duration time) {
    std::vector<uint64_t> before;
    before.reserve(senders.size());
    for (End* sender : senders) before.push_back(sender->peer->received_bytes);
    network.run_for(time);
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < senders.size(); ++i) {
      const double rate = gigabits(senders[i]->peer->received_bytes - before[i], time);
      sum += rate;
      squares += rate * rate;
    }
    return {sum / narrow.gigabits, sum * sum / squares / static_cast<double>(senders.size())};
  }

  double mean_retransmitted() const {
    double sum = 0;
    for (const Machine* sender : machines) sum += retransmitted(*sender);
    return sum / static_cast<double>(machines.size());
  }

  Cable& narrow = network.cable({.gigabits = 1});
  Machine& sink = machine(8 * kMiB);
  std::vector<Machine*> machines;
  std::vector<End*> senders;
};

class Queue : public Bottleneck, public testing::WithParamInterface<size_t> {
 protected:
  Queue() { narrow.queue_limit = GetParam(); }
};

TEST_P(Queue, EightSendersShareFairlyAndKeepItShort) {
  for (int i = 0; i < 8; ++i) {
    add_sender();
    network.run_for(5ms);
  }
  network.run_for(150ms);
  narrow.longest_queue = 0;
  const Shares shares = measure(200ms);
  EXPECT_GT(shares.total, 0.9);
  EXPECT_GT(shares.fairness, 0.95);
  EXPECT_LT(mean_retransmitted(), 0.01);
  EXPECT_LT(narrow.longest_queue, 100 * kKiB);
}

TEST_P(Queue, NeitherStarvesBesideCubic) {
  // A tenth of the rate and of the queue: the same delays, from a tenth of the packets.
  narrow.gigabits = 0.1;
  narrow.queue_limit = std::max(GetParam() / 10, 32 * kKiB);
  End& sender = add_sender();
  network.run_for(100ms);
  CubicSender cubic(network, {&network.cable(), &narrow}, 10us);
  network.run_for(1s);
  const uint64_t before = cubic.delivered_bytes;
  EXPECT_GT(measure(4s).total, 0.25);
  EXPECT_GT(gigabits(cubic.delivered_bytes - before, 4s), 0.25 * narrow.gigabits);

  cubic.stopped = true;
  network.run_for(1500ms);
  const auto& controller = *sender.connection.paths().routes()[0].congestion;
  EXPECT_EQ(dynamic_cast<const reliable::DelayController&>(controller).mode(),
            reliable::DelayController::Mode::kYielding);
  EXPECT_GT(measure(200ms).total, 0.85);
}

TEST_P(Queue, ACrowdThatStartsInTurnDoesNotFillIt) {
  for (int i = 0; i < 64; ++i) {
    add_sender();
    network.run_for(3ms);
  }
  network.run_for(400ms);
  const uint64_t before = narrow.overflows;
  EXPECT_GT(measure(200ms).total, 0.8);
  EXPECT_LT(narrow.overflows - before, 400U) << "of 16,000 packets";
}

TEST_F(Bottleneck, ALatecomerGetsItsShareOfAQueueThatCubicHasFilled) {
  narrow.gigabits = 0.1;
  narrow.queue_limit = 200 * kKiB;
  CubicSender cubic(network, {&network.cable(), &narrow}, 10us);
  network.run_for(1s);
  add_sender();
  network.run_for(1500ms);
  const uint64_t before = cubic.delivered_bytes;
  EXPECT_GT(measure(3s).total, 0.25);
  EXPECT_GT(gigabits(cubic.delivered_bytes - before, 3s), 0.25 * narrow.gigabits);
}

INSTANTIATE_TEST_SUITE_P(, Queue, testing::Values(128 * kKiB, 2 * kMiB),
                         testing::PrintToStringParamName());

TEST_F(Bottleneck, MarksKeepTheQueueShorterThanDelayDoes) {
  narrow.gigabits = 10;
  narrow.mark_above = 32 * kKiB;
  for (int i = 0; i < 4; ++i) add_sender();
  network.run_for(10ms);
  narrow.longest_queue = 0;
  EXPECT_GT(measure(15ms).total, 0.85);
  EXPECT_LT(narrow.longest_queue, 120 * kKiB) << "the delay target alone allows 250 KB";
  EXPECT_EQ(narrow.overflows, 0U);
}

TEST_F(Bottleneck, AQueueShorterThanTheTargetIsNotFlooded) {
  narrow.gigabits = 10;
  narrow.queue_limit = 96 * kKiB;
  for (int i = 0; i < 4; ++i) add_sender();
  network.run_for(5ms);
  EXPECT_GT(measure(25ms).total, 0.85);
  EXPECT_LT(mean_retransmitted(), 0.03);
}

TEST(Congestion, ACompetitorThatTookTheRoomHasTheNextBackOff) {
  Time now{1h};
  reliable::DelayController congestion(20us, now);
  const auto deliver = [&](size_t bytes) {
    congestion.on_round_trip(1ms, 1ms, now += 1ms);
    congestion.on_delivered(bytes, congestion.window(), now - 1ms, now);
  };
  const auto backs_off = [&] {
    const size_t before = congestion.window();
    now += 2ms;
    congestion.on_lost(1500, now - 1ms, now);
    return congestion.window() < before;
  };
  congestion.on_round_trip(20us, 20us, now);
  for (int i = 0; i < 1000 && congestion.window() < 40 * kKiB; ++i) deliver(1500);
  for (int i = 0; i < 10 && !backs_off();) ++i;
  ASSERT_EQ(congestion.mode(), reliable::DelayController::Mode::kCompeting);

  const size_t halfway = congestion.window() * 85 / 70;
  for (int i = 0; i < 1000 && congestion.window() < halfway; ++i) deliver(1500);
  EXPECT_FALSE(backs_off());
  EXPECT_TRUE(backs_off());
}

TEST(Congestion, LossCountsOnlyWithAQueueAndCanBeUndone) {
  Time now{1h};
  reliable::DelayController congestion(20us, now);
  const auto lose_at = [&](Duration round_trip) {
    for (int i = 0; i < 20; ++i) congestion.on_round_trip(round_trip, round_trip, now += 100us);
    congestion.on_lost(1500, now - round_trip, now);
  };
  const size_t window = congestion.window();
  lose_at(20us);
  EXPECT_EQ(congestion.window(), window);
  lose_at(150us);
  EXPECT_LT(congestion.window(), window * 4 / 5);
  congestion.undo(now);
  EXPECT_EQ(congestion.window(), window);
}

class Distance : public Bottleneck, public testing::WithParamInterface<int> {};

TEST_P(Distance, OneSenderFillsThePipe) {
  const Duration round_trip = GetParam() * 1us;
  narrow.gigabits = round_trip > 1ms ? 0.1 : 1;
  narrow.delay = round_trip / 2;
  add_sender();
  network.run_for(std::max<Duration>(20 * round_trip, 10ms));
  EXPECT_GT(measure(std::max<Duration>(20 * round_trip, 50ms)).total, 0.85);
  EXPECT_LT(mean_retransmitted(), 0.01);
  narrow.loss = 0.01;
  EXPECT_GT(measure(std::max<Duration>(20 * round_trip, 50ms)).total, 0.75);
}

INSTANTIATE_TEST_SUITE_P(Microseconds, Distance, testing::Values(10, 200, 5000, 50000),
                         testing::PrintToStringParamName());

class Fabric : public Simulation {
 protected:
  End& connect(const FatTree& tree, size_t from, size_t to, Machine& sender, Machine& receiver) {
    return join(sender, receiver, tree.router(from, to), tree.router(to, from)).left;
  }

  static bool all_done(const std::vector<End*>& ends) {
    return std::all_of(ends.begin(), ends.end(), [](End* end) { return end->done(); });
  }

  // The spine of the first leaf that has carried the most.
  static Cable& busiest(const FatTree& tree, size_t spines) {
    Cable* found = &tree.uplink(0, 0);
    for (size_t spine = 1; spine < spines; ++spine) {
      if (tree.uplink(0, spine).carried_bytes > found->carried_bytes)
        found = &tree.uplink(0, spine);
    }
    return *found;
  }

  Machine& near = machine();
  const reliable::Statistics& counts = near.state.statistics;
};

TEST_F(Fabric, ATransferIsSpreadAndItsReorderingIsNotLoss) {
  const FatTree tree(network, 2, 1, 4, {.gigabits = 10}, {.gigabits = 2.5});
  for (size_t spine = 0; spine < 4; ++spine) tree.uplink(0, spine).delay = 5us + spine * 10us;
  End& end = connect(tree, 0, 1, near, machine());
  EXPECT_GT(transfer(end, 16 * kMiB), 1.7 * 2.5);
  EXPECT_EQ(counts.retransmitted_bytes, 0U);
}

TEST_F(Fabric, SmallMessagesKeepToOnePath) {
  const FatTree tree(network, 2, 1, 4, {}, {});
  End& end = connect(tree, 0, 1, near, machine());
  transfer(end, kMiB);
  std::vector<wire::PathId> used;
  end.drops = [&](ConstBytes packet) {
    used.push_back(load<wire::PacketHeader>(packet.data()).path);
    return false;
  };
  for (int i = 0; i < 20; ++i) transfer(end, 100, 100);
  EXPECT_EQ(std::count(used.begin(), used.end(), used.at(0)), 20);
}

TEST_F(Fabric, TrafficLeavesASlowPathAndReturns) {
  const FatTree tree(network, 2, 1, 8, {.gigabits = 1}, {});
  End& end = connect(tree, 0, 1, near, machine());
  transfer(end, 2 * kMiB);
  Cable& slow = busiest(tree, 8);
  const uint64_t fair = std::exchange(slow.carried_bytes, 0);
  slow.delay = 2ms;
  EXPECT_GT(transfer(end, 8 * kMiB), 0.75);
  EXPECT_LT(std::exchange(slow.carried_bytes, 0), 4 * fair / 4);
  slow.delay = 5us;
  transfer(end, 8 * kMiB);
  EXPECT_GT(slow.carried_bytes, 4 * fair / 2);
}

TEST_F(Fabric, TrafficLeavesACutPathAndReturns) {
  const FatTree tree(network, 2, 1, 8, {.gigabits = 1}, {});
  End& end = connect(tree, 0, 1, near, machine());
  end.send(12 * kMiB);
  network.run_for(10ms);
  Cable& cut = busiest(tree, 8);
  cut.cut = true;
  transfer(end, 0);
  EXPECT_LT(end.peer->longest_gap, 20ms);
  EXPECT_GT(counts.path_failures, 0U);
  cut = {};
  network.run_for(200ms);
  transfer(end, 2 * kMiB);
  EXPECT_GT(cut.carried_bytes, 2 * kMiB / 16);
}

TEST_F(Fabric, ALoneMessageFindsAWayRoundACutInEitherDirection) {
  for (const size_t leaf : {0, 1}) {
    const FatTree tree(network, 2, 1, 4, {}, {});
    End& end = connect(tree, 0, 1, near, machine());
    transfer(end, 8);
    for (size_t spine = 0; spine < 4; ++spine) {
      tree.uplink(leaf, spine).cut = tree.uplink(leaf, spine).carried_bytes != 0;
    }
    Time start = network.now();
    transfer(end, 8);
    EXPECT_LT(network.now() - start, 50ms);
    for (int i = 0; i < 3; ++i) transfer(end, 8);
    start = network.now();
    transfer(end, 8);
    EXPECT_LT(network.now() - start, 200us) << "it went back to the dead path";
  }
}

TEST_F(Fabric, APermutationUsesMostOfTheFabric) {
  const FatTree tree(network, 4, 4, 4, {}, {});
  std::vector<End*> ends;
  for (size_t host = 0; host < 16; ++host) {
    ends.push_back(&connect(tree, host, (host + 5) % 16, near, machine()));
    ends.back()->send(2 * kMiB);
  }
  const Time start = network.now();
  ASSERT_TRUE(network.run_until([&] { return all_done(ends); }));
  // With one path each, the slowest would all but surely share a spine, and get under 4.7.
  EXPECT_GT(gigabits(2 * kMiB, network.now() - start), 4.8);
  EXPECT_EQ(counts.retransmitted_bytes, 0U);
}

TEST_F(Fabric, IncastOf256Senders) {
  const FatTree tree(network, 17, 16, 4, {.queue_limit = 512 * kKiB}, {.gigabits = 40});
  Machine& sink = machine(8 * kMiB);
  std::vector<End*> ends;
  for (size_t host = 16; host < 16 + 256; ++host) {
    ends.push_back(&connect(tree, host, 0, near, sink));
    ends.back()->send(128 * kKiB);
  }
  const Time start = network.now();
  network.run_for(15ms);
  const uint64_t at_first = tree.toward(0).overflows;
  ASSERT_TRUE(network.run_until([&] { return all_done(ends); }));
  EXPECT_GT(gigabits(256 * 128 * kKiB, network.now() - start), 7.5);
  EXPECT_LT(tree.toward(0).overflows - at_first, 100U) << "it did not settle";
  EXPECT_EQ(sink.state.statistics.duplicate_datagrams, 0U);
}

class TwoLinks : public Fabric {
 protected:
  End::Router over(size_t first) {
    return [this, first](wire::PathId path) { return Way{cables[first + wire::route_of(path)]}; };
  }
  void cut(size_t route, bool is_cut) { cables[route]->cut = cables[2 + route]->cut = is_cut; }

  Way cables{&network.cable({.gigabits = 1}), &network.cable({.gigabits = 1}),
             &network.cable({.gigabits = 1}), &network.cable({.gigabits = 1})};
  End& end = join(near, machine(), over(0), over(2), 2).left;
};

TEST_F(TwoLinks, TheirRatesAddEvenIfUnequal) {
  EXPECT_GT(transfer(end, 8 * kMiB), 1.8);
  cables[1]->gigabits = 0.25;
  EXPECT_GT(transfer(end, 8 * kMiB), 1.1);
  EXPECT_EQ(counts.retransmitted_bytes, 0U);
}

TEST_F(TwoLinks, EitherMayBeCutAndHeal) {
  for (const size_t route : {0, 1}) {
    end.send(8 * kMiB);
    network.run_for(10ms);
    end.peer->longest_gap = {};
    cut(route, true);
    transfer(end, 0);
    EXPECT_LT(end.peer->longest_gap, 20ms);
    cut(route, false);
    network.run_for(200ms);
    EXPECT_GT(transfer(end, 4 * kMiB), 1.7);
  }
}

TEST_F(TwoLinks, AMuchSlowerOneIsGivenUpTooWhenCut) {
  cables[1]->delay = 2ms;
  end.send(8 * kMiB);
  network.run_for(20ms);
  cut(1, true);
  ASSERT_TRUE(network.run_until([&] { return end.done(); }, 200ms));
  EXPECT_LT(end.peer->longest_gap, 50ms);
}

TEST_F(TwoLinks, OneThatNeverWorkedCarriesNoData) {
  cut(1, true);
  EXPECT_GT(transfer(end, 4 * kMiB), 0.9);
  EXPECT_EQ(counts.retransmitted_bytes, 0U);
}

TEST_F(TwoLinks, AnIdleConnectionOutlivesItsFirstLink) {
  transfer(end, 8);
  cut(0, true);
  network.run_for(1min);
  EXPECT_EQ(end.timed_out, kNever);
  EXPECT_GT(transfer(end, 4 * kMiB), 0.7);
}

TEST_F(TwoLinks, ThePeerIsGoneOnlyWhenEveryRouteIsRefused) {
  transfer(end, kMiB);
  const auto refuse = [&](size_t route, size_t lane, Duration later) {
    return end.connection.on_refused(wire::path_id(route, lane), network.now() + later);
  };
  EXPECT_FALSE(refuse(0, 0, 0s));
  EXPECT_FALSE(refuse(0, 1, reliable::kRefusalTimeout));
  transfer(end, kMiB);
  EXPECT_FALSE(refuse(1, 0, 0s));
  EXPECT_FALSE(refuse(0, 3, 500ms));
  EXPECT_TRUE(refuse(0, 3, reliable::kRefusalTimeout));
}

}  // namespace
}  // namespace weft::test
