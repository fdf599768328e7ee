// Exactly-once delivery, loss recovery and liveness, between two machines. Times are simulated.
#include "reliable/simulator.hpp"

namespace weft::test {
namespace {

class Delivery : public Simulation {
 protected:
  // Returns the longest round trip.
  Duration ping_pong(size_t rounds) {
    Duration longest{};
    Time start = network.now();
    const uint64_t goal = left.received_frames + rounds;
    right.on_frame = [&] { right.send(8, 8); };
    left.on_frame = [&] {
      longest = std::max(longest, network.now() - std::exchange(start, network.now()));
      if (left.received_frames < goal) left.send(8, 8);
    };
    left.send(8, 8);
    EXPECT_TRUE(network.run_until([&] { return left.received_frames == goal; }));
    left.on_frame = right.on_frame = nullptr;
    return longest;
  }

  Cable& there = network.cable();
  Cable& back = network.cable();
  Machine& near = machine();
  Machine& far = machine(416 * kKiB);  // what Linux grants by default
  Pair pair = join(near, far, there, back);
  End& left = pair.left;
  End& right = pair.right;
  const reliable::Statistics& counts = near.state.statistics;
};

struct Weather {
  const char* name;
  double loss;
  double duplication;
  Duration jitter;
  Duration delay;
};

class Impaired : public Delivery, public testing::WithParamInterface<Weather> {};

TEST_P(Impaired, EveryFrameArrivesOnce) {
  for (Cable* cable : {&there, &back}) {
    cable->loss = GetParam().loss;
    cable->duplication = GetParam().duplication;
    cable->jitter = GetParam().jitter;
    cable->delay = GetParam().delay;
  }
  for (const size_t frame_size : {8, 0, 100, 700, 1024}) {
    const size_t bytes = frame_size != 0 ? 400 * frame_size : kMiB;
    right.send(bytes, frame_size);
    transfer(left, bytes, frame_size);
    ASSERT_TRUE(network.run_until([&] { return right.done(); }));
  }
  ping_pong(50);
  ASSERT_TRUE(network.run_until([&] { return left.done() && right.done(); }));
}

INSTANTIATE_TEST_SUITE_P(, Impaired,
                         testing::Values(Weather{"calm", 0, 0, 0s, 5us},
                                         Weather{"loss", 0.01, 0, 0s, 5us},
                                         Weather{"heavy_loss", 0.4, 0, 0s, 5us},
                                         Weather{"duplicates", 0, 0.3, 0s, 5us},
                                         Weather{"reordering", 0, 0, 200us, 5us},
                                         Weather{"everything", 0.1, 0.1, 100us, 50us},
                                         Weather{"everything_far", 0.1, 0.1, 2ms, 25ms}),
                         [](const auto& weather) { return weather.param.name; });

TEST_F(Delivery, APingPongCostsOneDatagramEachWay) {
  ping_pong(1000);
  EXPECT_EQ(there.carried_packets, 1000U);
  EXPECT_EQ(back.carried_packets, 1000U);
}

TEST_F(Delivery, SmallFramesShareDatagrams) {
  transfer(left, 32 * 3400, 32);
  EXPECT_LE(counts.sent_datagrams, 105U);
}

TEST_F(Delivery, FramesThatPackBadlyAreNotPadded) {
  transfer(left, 800 * 1000, 800);
  EXPECT_LT(counts.sent_bytes, 850U * 1000);
}

TEST_F(Delivery, ALostPingCostsAFewRoundTrips) {
  ping_pong(20);
  bool lost = false;
  left.drops = [&](ConstBytes) { return !std::exchange(lost, true); };
  EXPECT_LT(ping_pong(20), 80us);
  EXPECT_EQ(counts.probes, 1U);
}

TEST_F(Delivery, PingsSurviveLossInUnderAMillisecond) {
  there.loss = back.loss = 0.01;
  EXPECT_LT(ping_pong(5000), 1ms);
  EXPECT_GT(counts.retransmitted_bytes, 0U);
}

TEST_F(Delivery, RandomLossDoesNotCollapseTheRate) {
  const double clean = transfer(left, 8 * kMiB);
  EXPECT_GT(clean, 8);
  there.loss = back.loss = 0.01;
  EXPECT_GT(transfer(left, 8 * kMiB), 0.85 * clean);
  there.loss = back.loss = 0.1;
  EXPECT_GT(transfer(left, 8 * kMiB), 0.5 * clean);
  EXPECT_EQ(far.state.statistics.duplicate_datagrams, 0U) << "only what was lost is sent again";
}

TEST_F(Delivery, NorDoesTheLossOfWholeBatches) {
  left.drops = right.drops = [&](ConstBytes) { return network.chance(0.1); };
  EXPECT_GT(transfer(left, 16 * kMiB), 4);
}

TEST_F(Delivery, ReorderingOnOnePathIsLearned) {
  there.jitter = 30us;
  transfer(left, 4 * kMiB);
  const uint64_t while_learning = counts.retransmitted_bytes;
  EXPECT_GT(transfer(left, 8 * kMiB), 6);
  EXPECT_LT(counts.retransmitted_bytes - while_learning, 8 * kMiB / 100);
}

TEST_F(Delivery, MoreGapsThanAnAcknowledgementHolds) {
  there.delay = back.delay = 5ms;
  transfer(left, 12 * kMiB);
  there.loss = 0.25;
  size_t most_ranges = 0;
  right.drops = [&](ConstBytes packet) {
    if (const auto ack = wire::decode_ack(packet)) {
      most_ranges = std::max(most_ranges, ack->range_count);
    }
    return false;
  };
  transfer(left, 6 * kMiB);
  EXPECT_EQ(most_ranges, wire::kMaxRanges);
}

TEST_F(Delivery, AFullSocketDelaysAndLosesNothing) {
  for (int round = 0; round < 5; ++round) {
    left.stalls = 3;
    transfer(left, 100 * kKiB);
  }
  EXPECT_EQ(far.state.statistics.duplicate_datagrams, 0U);
}

TEST_F(Delivery, AnAbsentPeerDrawsFewProbesAndNoRetransmits) {
  left.send(16 * kMiB);
  for (int absence = 0; absence < 5; ++absence) {
    network.run_for(2ms);
    const uint64_t probes = counts.probes;
    far.away_until = network.now() + 100ms;
    network.run_for(100ms);
    EXPECT_LE(counts.probes - probes, 12U);
  }
  transfer(left, 0);
  EXPECT_EQ(far.overflows, 0U);
  EXPECT_EQ(counts.retransmitted_bytes, 0U);
  EXPECT_GT(transfer(left, 4 * kMiB), 8) << "its absence was taken for a queue";
}

TEST_F(Delivery, CreditIsSharedAmongSenders) {
  std::vector<End*> senders;
  for (int i = 0; i < 7; ++i) {
    senders.push_back(&join(machine(), far, there, back).left);
    senders.back()->send(2 * kMiB);
  }
  const auto all_done = [&] {
    return std::all_of(senders.begin(), senders.end(), [](End* end) { return end->done(); });
  };
  network.run_for(1ms);  // until each has heard of the others
  for (int turn = 0; turn < 1000 && !all_done(); ++turn) {
    far.away_until = network.now() + 3ms;
    network.run_for(3ms + 300us);
  }
  EXPECT_TRUE(all_done());
  EXPECT_EQ(far.overflows, 0U);
}

TEST_F(Delivery, ASilentPeerTimesOutOnTime) {
  for (const size_t bytes : {0, 100'000}) {
    Cable& cable = network.cable();
    End& end = join(near, far, cable, back).left;
    transfer(end, 8);
    cable.cut = true;
    end.peer->drops = [](ConstBytes) { return true; };
    const Time cut = network.now();
    end.send(bytes);
    ASSERT_TRUE(network.run_until([&] { return end.timed_out != kNever; }));
    EXPECT_EQ(std::chrono::round<std::chrono::milliseconds>(end.timed_out - cut), 10s);
  }
}

TEST_F(Delivery, DataThatNeverArrivesTimesOutThoughProbesAreAnswered) {
  there.delay = back.delay = 1ms;
  transfer(left, 8);
  there.longest_datagram = 100;
  const Time start = network.now();
  left.send(200, 200);
  ASSERT_TRUE(network.run_until([&] { return left.timed_out != kNever; }));
  EXPECT_LE(left.timed_out - start, 10s + 1ms);
}

TEST_F(Delivery, AnIdlePeerLivesCheaply) {
  transfer(left, 8);
  network.run_for(10min);
  EXPECT_EQ(left.timed_out, kNever);
  EXPECT_EQ(right.timed_out, kNever);
  EXPECT_LT(there.carried_packets, 600U * 5);
}

TEST_F(Delivery, ATimeOutOfZeroIsNever) {
  End& end = join(machine(4 * kMiB, 0s), machine(4 * kMiB, 0s), there, back).left;
  there.cut = back.cut = true;
  end.send(kMiB);
  network.run_for(10min);
  there.cut = back.cut = false;
  transfer(end, kMiB);
}

TEST_F(Delivery, TimeSpentStoppedDoesNotCount) {
  left.send(kMiB);
  network.run_for(100us);
  near.away_until = network.now() + 5min;
  far.away_until = network.now() + 5min + 8s;
  network.run_for(5min);
  transfer(left, kMiB);
  EXPECT_EQ(left.timed_out, kNever);
  EXPECT_EQ(right.timed_out, kNever);
}

TEST_F(Delivery, TimeSpentStoppedIsNotTakenForARoundTrip) {
  left.send(16 * kMiB);
  network.run_for(2ms);
  near.away_until = network.now() + 5s;
  network.run_for(5s);
  EXPECT_TRUE(network.run_until([&] { return left.done(); }, 100ms));
}

TEST_F(Delivery, AnIdleConnectionGivesBackItsMemoryAndStillWorks) {
  transfer(left, 4 * kMiB);
  EXPECT_EQ(left.connection.paths().all().size(), 8U);
  const size_t blocks = near.state.blocks.free_count();
  network.run_for(2s);
  EXPECT_EQ(left.connection.paths().all().size(), 1U);
  EXPECT_EQ(near.state.blocks.free_count(), blocks) << "a drained connection kept a block";
  EXPECT_GT(transfer(left, 4 * kMiB), 8);
  EXPECT_EQ(counts.retransmitted_bytes, 0U);
}

class Mtu : public Simulation {
 protected:
  Mtu() { datagram_size = 8972; }

  // Of the frames in a transfer that follows.
  size_t datagram_size_of(End& end) {
    end.longest_frame = 0;
    transfer(end, 100 * kKiB);
    return end.longest_frame + sizeof(wire::DataHeader) + sizeof(wire::FrameLength);
  }

  Cable& there = network.cable();
  Machine& near = machine();
};

TEST_F(Mtu, IsFoundWhereLongPacketsVanish) {
  for (const size_t limit : {8972, 4000, 1472, 1200}) {
    there = {.gigabits = 1, .longest_datagram = limit};
    End& end = join(near, machine(), there, network.cable()).left;
    transfer(end, 4 * kMiB);
    EXPECT_LE(datagram_size_of(end), limit);
    EXPECT_GE(datagram_size_of(end), limit - 8);
  }
  EXPECT_EQ(near.state.statistics.retransmitted_bytes, 0U);
}

TEST_F(Mtu, WhatIsBuiltCrossesANewBlackHoleInFragments) {
  End& end = join(near, machine(), there, network.cable()).left;
  end.send(12 * kMiB);
  network.run_for(2ms);
  there.longest_datagram = 1400;
  there.loss = 0.02;
  transfer(end, 0);
  EXPECT_GT(near.state.statistics.fragments, 0U);
  EXPECT_LT(end.peer->longest_gap, 5ms);
  EXPECT_LE(datagram_size_of(end), 1400U);

  there = {};
  network.run_for(1min);
  transfer(end, kMiB);
  EXPECT_EQ(datagram_size_of(end), 8972U);
}

TEST_F(Mtu, ALoneLongMessageCrossesANewBlackHole) {
  End& end = join(near, machine(), there, network.cable()).left;
  transfer(end, kMiB);
  there.longest_datagram = 1472;
  transfer(end, 3000);
  EXPECT_EQ(near.state.statistics.fragments, 7U);
}

TEST_F(Mtu, MayFallBelowTheSafeSizeInBothDirections) {
  for (const size_t limit : {972, 524}) {
    there = {.loss = 0.02};
    Cable& back = network.cable();
    End& end = join(near, machine(), there, back).left;
    end.send(8 * kMiB);
    network.run_for(2ms);
    there.longest_datagram = back.longest_datagram = limit;
    transfer(end, 0);
    EXPECT_LE(datagram_size_of(end), limit);
    transfer(end, 100 * kKiB, 1024);
    transfer(*end.peer, 1024, 1024);
  }
}

// Each lane has a cable of its own in each direction.
class Lanes : public Simulation {
 protected:
  static End::Router by_lane(const Way& cables) {
    return [&cables](wire::PathId path) { return Way{cables.at(wire::lane_of(path))}; };
  }
  Way cables() {
    Way result(8);
    for (Cable*& cable : result) cable = &network.cable();
    return result;
  }

  Way there = cables();
  Way back = cables();
};

TEST_F(Lanes, OneThatWorksInEachDirectionIsEnough) {
  for (size_t out = 0; out < there.size(); ++out) {
    for (size_t in = 0; in < back.size(); ++in) {
      End& end = join(machine(), machine(), by_lane(there), by_lane(back)).left;
      for (size_t lane = 0; lane < there.size(); ++lane) {
        there[lane]->cut = lane != out;
        back[lane]->cut = lane != in;
      }
      for (End* from : {&end, end.peer, &end}) transfer(*from, 8, 8);
      transfer(end, 300 * kKiB);
      const Time start = network.now();
      for (int i = 0; i < 100; ++i) transfer(end, 8, 8);
      EXPECT_LT(network.now() - start, 50ms) << "the way back was searched for more than once";
      ASSERT_FALSE(HasFailure()) << out << " out, " << in << " back";
    }
  }
}

}  // namespace
}  // namespace weft::test
