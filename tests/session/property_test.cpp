// Two whole engines through random cuts, rejects, stops, restarts and closes, with every completion
// level. Each trial has a seed of its own, counted from WEFT_TEST_SEED.
#include <cstdlib>
#include <set>

#include "session/world.hpp"

namespace weft::test {
namespace {

enum class Weather {
  kMild,   // faults are shorter than every time-out, so nothing may fail
  kRanks,  // the same, with the time-outs of an MPI job
  kHarsh,
};

// What the test knows of one process. Steps count the events of the whole trial.
struct Life {
  Process* process;
  size_t host;
  uint64_t born;
  bool first_on_host;
  uint64_t last_outbound_error = 0;
  uint64_t last_inbound_error = 0;
  std::set<uintptr_t> unfinished;                      // sends and reads
  std::map<uintptr_t, std::optional<Entry>> receives;  // in the order posted
  std::map<const Life*, size_t> next_from;             // the place in that life's `sent`
  std::vector<uint64_t> sent;                          // the numbers of its messages
};

struct Message {
  Life* sender;
  size_t place;
  uint64_t accepted;
  bool had_channel;  // so it was meant for a process that lived then
};

class Trial {
 public:
  Trial(uint64_t seed, Weather weather) : world_(seed), weather_(weather) {
    for (const size_t host : {0, 1}) start(host);
    world_.network.run_for(1h);
    // A rank that has never answered gets only a minute.
    if (weather == Weather::kRanks) send(*current_[0], 8, FI_INJECT);
    world_.network.run_for(1s);
  }

  void run() {
    for (int round = 0; round < 8 && !testing::Test::HasFailure(); ++round) {
      for (Cable* cable : world_.toward) {
        cable->loss = std::array{0.0, 0.0, 0.01, 0.1}.at(below(4));
        cable->duplication = cable->loss / 2;
        cable->jitter = below(2) * 200us;
      }
      traffic(5ms);
      const Duration length = fault();
      for (int part = 0; part < 3; ++part) traffic(length / 3);
      // The time-out runs until data moves again.
      if (weather_ != Weather::kHarsh || below(2) == 0) world_.network.run_for(length + 3s);
    }
    settle();
  }

 private:
  size_t below(size_t limit) { return world_.network.random() % limit; }
  Duration up_to(Duration longest) { return Duration(below(longest.count() >> below(3) * 2)); }
  Process& process(size_t host) { return *current_.at(host)->process; }

  void start(size_t host) {
    Settings settings = weather_ == Weather::kRanks ? rank_settings() : Settings::defaults();
    if (weather_ == Weather::kHarsh)
      settings.peer_timeout = settings.dial_timeout = std::array{2s, 10s}.at(below(2));
    if (below(2) == 0) settings.unexpected_limit = 20 * kKiB;
    settings.udp_paths = 1 + below(2) * 7;
    Life& life = lives_.emplace_back(
        Life{&world_.start(host, settings), host, ++step_, current_.at(host) == nullptr});
    life.process->on_entry = [this, &life](const Entry& entry) { on_entry(life, entry); };
    current_.at(host) = &life;
  }

  Duration fault() {
    const bool harsh = weather_ == Weather::kHarsh;
    const Duration length = up_to(harsh ? 25s : weather_ == Weather::kRanks ? 3min : 6s);
    const size_t host = below(2);
    Process& victim = process(host);
    switch (below(harsh ? 8 : 4)) {
      case 0:
        world_.cut_for(length);
        return length;
      case 1:
        world_.toward.at(host)->cut = true;
        world_.network.at(world_.now() + length,
                          [this, host] { world_.toward.at(host)->cut = false; });
        return length;
      case 2: {
        const Duration burst = weather_ == Weather::kMild ? up_to(500ms) : length;
        world_.reject_for(host, burst);
        return burst;
      }
      case 3:
        victim.stop();
        world_.network.at(world_.now() + length, [&victim] { victim.resume(); });
        return length;
      case 4:
        victim.kill();
        return length / 8;
      case 5:
        if (victim.usable())
          victim.close(below(2) == 0 ? link::CloseCause::kClosed : link::CloseCause::kExited);
        return length / 8;
      default:
        sleep_through_the_peers_timeout(*current_.at(host));
        return length / 8;
    }
  }

  // The peer is left idle, so it keeps the session. What is sent at once on waking needs a replay.
  void sleep_through_the_peers_timeout(Life& life) {
    for (int i = 0; i < 20; ++i) {
      for (Life* each : current_) {
        if (each->process->usable() && each->receives.empty()) receive(*each, false);
      }
      world_.network.run_for(10ms);
    }
    if (!life.process->usable()) return;
    life.process->stop();
    world_.network.run_for(11s);
    life.process->resume();
    for (size_t count = below(10); count > 0; --count) act(life);
  }

  void traffic(Duration duration) {
    const size_t count = below(3) == 0 ? 0 : below(12);
    for (size_t i = 0; i < count; ++i) {
      const size_t host = below(2);
      if (!process(host).alive() && below(4) == 0) start(host);
      if (process(host).usable()) act(*current_.at(host));
      if (below(2) == 0) world_.network.run_for(up_to(1ms));
    }
    world_.network.run_for(duration);
  }

  void act(Life& life) {
    const size_t choice = below(8);
    if (choice < 3) return receive(life, below(2) == 0);
    const size_t size = below(Process::kRegionSize >> below(15));
    if (choice == 3) {
      if (life.process->read(++step_, size + 1)) life.unfinished.insert(step_);
      return;
    }
    constexpr std::array<uint64_t, 5> kLevels{0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
                                              FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
    const bool inject = size <= engine::kMaxInject && below(2) == 0;
    send(life, size, inject ? FI_INJECT : FI_COMPLETION | kLevels.at(below(kLevels.size())));
  }

  uint64_t send(Life& life, size_t size, uint64_t flags) {
    const uint64_t number = ++step_;
    messages_[number] = {&life, life.sent.size(), number, life.process->connected()};
    EXPECT_TRUE(life.process->send(number, size, flags));
    life.sent.push_back(number);
    if ((flags & FI_COMPLETION) != 0) life.unfinished.insert(number);
    return number;
  }

  void receive(Life& life, bool directed) {
    life.receives[++step_];
    life.process->receive(step_, directed);
  }

  void on_entry(Life& life, const Entry& entry) {
    if (entry.error != 0) {
      EXPECT_EQ(weather_, Weather::kHarsh) << "a false death: " << entry.text;
      EXPECT_NE(entry.text.find(":7000"), std::string::npos) << entry.text;
      (entry.inbound() ? life.last_inbound_error : life.last_outbound_error) = ++step_;
    }
    if (entry.id() == 0) return;
    if (!entry.inbound()) {
      EXPECT_EQ(life.unfinished.erase(entry.id()), 1U) << "an operation ended twice";
      return;
    }
    ASSERT_FALSE(life.receives.at(entry.id())) << "a receive ended twice";
    life.receives.at(entry.id()) = entry;
    // Messages are matched in order, but may complete in any.
    while (!life.receives.empty() && life.receives.begin()->second) {
      const Entry oldest = *life.receives.extract(life.receives.begin()).mapped();
      if (oldest.error == 0) on_message(life, oldest.tag);
    }
  }

  void on_message(Life& receiver, uint64_t number) {
    SCOPED_TRACE("message " + std::to_string(number));
    const Message& message = messages_.at(number);
    const Life& sender = *message.sender;
    EXPECT_TRUE(arrived_.insert(number).second) << "it came twice";
    EXPECT_TRUE(!message.had_channel || receiver.born < message.accepted)
        << "it reached a stranger";

    // What a sender sent before a successor's first message may have been for the predecessor.
    const bool is_first = !receiver.next_from.contains(&sender);
    const size_t expected = std::exchange(receiver.next_from[&sender], message.place + 1);
    ASSERT_GE(message.place, expected) << "it came out of order";
    if (message.place == expected || (is_first && !receiver.first_on_host)) return;
    const uint64_t missing = sender.sent.at(expected);
    EXPECT_GT(receiver.last_inbound_error, missing) << "a gap of which the receiver was not told";
    gaps_.emplace_back(&sender, missing);
  }

  // With every fault over, whatever is unfinished must end, and new messages must pass.
  void settle() {
    for (Cable* cable : world_.toward) cable->loss = 0;
    world_.network.run_for(weather_ == Weather::kRanks ? 4min : 40s);
    for (const size_t host : {0, 1}) {
      if (!process(host).alive()) start(host);
    }
    for (const size_t host : {0, 1}) {
      Life& sender = *current_.at(host);
      Life& receiver = *current_.at(1 - host);
      // The first may be for a predecessor whose end has not been noticed.
      send(sender, 8, FI_INJECT);
      world_.network.run_for(2s);
      const uint64_t last = send(sender, 8, FI_INJECT);
      for (int i = 0; i < 1000 && !arrived_.contains(last); ++i) {
        if (receiver.receives.empty()) receive(receiver, false);
        world_.network.run_for(5ms);
      }
      EXPECT_TRUE(arrived_.contains(last)) << "the stream hangs";
    }
    world_.network.run_for(1s);
    for (const Life* life : current_)
      EXPECT_EQ(life->unfinished, std::set<uintptr_t>()) << "operations hang";
    for (const auto& [sender, missing] : gaps_) {
      // One that was killed, or was closing, may not have lived to read the entry.
      if (!sender->process->alive()) continue;
      EXPECT_GT(sender->last_outbound_error, missing) << "a loss of which the sender was not told";
    }
    if (weather_ != Weather::kHarsh) {
      EXPECT_EQ(arrived_.size(), messages_.size());
    }
  }

  World world_;
  const Weather weather_;
  uint64_t step_ = 0;
  std::list<Life> lives_;
  std::array<Life*, 2> current_{};
  std::map<uint64_t, Message> messages_;
  std::set<uint64_t> arrived_;
  std::vector<std::pair<const Life*, uint64_t>> gaps_;
};

class Sessions : public Simulation {
 protected:
  void run_trials(Weather weather, uint64_t count) const {
    if (std::getenv("WEFT_TEST_FULL") != nullptr) count *= 10;
    testing::internal::CaptureStderr();
    for (uint64_t trial = seed; trial < seed + count && !HasFailure(); ++trial) {
      SCOPED_TRACE("the first trial with WEFT_TEST_SEED=" + std::to_string(trial));
      Trial(trial, weather).run();
    }
    testing::internal::GetCapturedStderr();
  }
};

TEST_F(Sessions, ShortFaultsFailNothing) {
  run_trials(Weather::kMild, 100);
}

TEST_F(Sessions, MinutesOfOutageFailNothingBetweenRanks) {
  run_trials(Weather::kRanks, 30);
}

TEST_F(Sessions, LeaveNoGapNoQuietLossNoStrangerAndNoHang) {
  run_trials(Weather::kHarsh, 400);
}

}  // namespace
}  // namespace weft::test
