#include "behaviour/soak/member.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <map>
#include <random>
#include <set>
#include <stdexcept>
#include <thread>

#include "behaviour/rig/link.hpp"
#include "behaviour/rig/resource_usage.hpp"

namespace weft::behaviour::soak {
namespace {

constexpr size_t kLargest = 512 * kKiB;
constexpr size_t kBuffers = 24;
constexpr size_t kReceives = 8;
constexpr auto kHang = 40s;
constexpr auto kAftermath = 10s;  // of a long cut, in which its errors may still come
constexpr int kMeanPauseMs = 8;

// A member's region: bytes that never change, then for each seat a counter and a scratch area.
constexpr size_t kSeatArea = sizeof(uint64_t) + kLargest;
constexpr size_t kRegionSize = kLargest + kSeats * kSeatArea;

// Starts each message. Its pattern follows from the number.
struct Header {
  uint64_t seat;
  uint64_t life;  // the sender's seed
  uint64_t number;
  uint64_t size;
  uint64_t is_last;
};

void require(const testing::AssertionResult& result, const std::string& what) {
  if (!result) throw std::runtime_error(what + ": " + result.message());
}

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

bool is_steady(size_t seat) {
  return seat < kSteadySeats;
}

const char* host_of(size_t seat) {
  return seat % 2 == 0 ? "10.77.0.1" : "10.77.0.2";
}

// The ports are below those that the kernel hands out.
Address address_of(size_t seat) {
  Address address = Address::loopback(static_cast<uint16_t>(20000 + seat));
  inet_pton(AF_INET, host_of(seat), &address.v4.sin_addr);
  return address;
}

struct ResourceUsage {
  size_t bytes = allocated_bytes();
  size_t descriptors = open_descriptors();
  size_t mappings = shared_mappings().size();
};

class Member {
 public:
  Member(size_t seat, uint64_t seed)
      : seat_(seat),
        life_(seed),
        random_(seed),
        domain_({.wait = FI_WAIT_FD, .port = address_of(seat).port(), .host = host_of(seat)}) {
    const Buffer memory = Buffer::blank(kRegionSize);
    memory.first(kLargest).fill(0);
    region_ = domain_.expose(memory);
    Queue* queue = domain_.open_queue();
    check(fi_control(&queue->cq->fid, FI_GETWAIT, &wait_fd_), "FI_GETWAIT");
    endpoint_ = Endpoint::open(domain_, {.transmits = queue, .receives = queue});
    for (size_t other = 0; other < kSeats; ++other) endpoint_.insert(address_of(other));
    for (size_t i = 0; i < kBuffers; ++i) free_.push_back(Buffer::blank(kLargest));
    for (size_t i = 0; i < kReceives; ++i) post_receive(Buffer::blank(kLargest));
  }

  // Returns at the first order that ends the work.
  uint64_t work(const ControlSocket& parent) {
    for (pollfd control{.fd = STDIN_FILENO, .events = POLLIN};;) {
      const size_t to = (seat_ + 1 + below(kSeats - 1)) % kSeats;
      for (size_t count = 1 + below(6); count > 0 && !free_.empty(); --count) start_something(to);
      // Now and then the member stops polling, so that the progress thread takes over and messages
      // are unexpected.
      if (below(200) == 0) std::this_thread::sleep_for(below(150) * 1ms);
      serve_for(below(2 * kMeanPauseMs + 1) * 1ms);
      if (poll(&control, 1, 0) <= 0) continue;
      const uint64_t order = parent.receive_value();
      if (order == kLongCut) outage_until_ = Clock::time_point::max();
      if (order == kHealed) outage_until_ = Clock::now() + kAftermath;
      if (order > kHealed) return order;
    }
  }

  void finish() {
    serve_until("its own operations", [&] { return running_.empty(); });
    for (size_t to = 0; to < kSeats; ++to) {
      if (to == seat_) continue;
      serve_until("a success with seat " + std::to_string(to), [&] {
        if (running_.empty() && !others_[to].took_last) send(to, true);
        return running_.empty() && others_[to].took_last;
      });
    }
    serve_until("the last messages", [&] { return lasts_heard_.size() == kSeats - 1; });
  }

  // The allowances are for pools, paths and the living peers, and do not grow with the soak's
  // length.
  void expect_no_leak(const ResourceUsage& start) {
    const Clock::time_point deadline = Clock::now() + 15s;
    // Links give back their buffers after about a second of quiet.
    for (serve_for(1200ms);; serve_for(100ms)) {
      const ResourceUsage now;
      const bool flat = now.bytes <= start.bytes + kMiB &&
                        now.descriptors <= start.descriptors + 32 &&
                        now.mappings <= start.mappings + 1 + 2 * (kSeats / 2 - 1);
      if (!flat && Clock::now() < deadline) continue;
      std::printf("seat %zu gained %zd bytes, %zd descriptors and %zd mappings\n", seat_,
                  now.bytes - start.bytes, now.descriptors - start.descriptors,
                  now.mappings - start.mappings);
      return require(flat, "a leak");
    }
  }

  uint64_t successes = 0;
  uint64_t errors = 0;

 private:
  using Ending = std::function<void(bool succeeded)>;

  struct Running {
    size_t to;
    Clock::time_point since;
    Ending end;
  };

  struct Receive {
    uintptr_t id;
    Buffer room;
    std::optional<Completion> entry;
  };

  struct Other {
    uint64_t sent = 0;
    bool took_last = false;
    bool scratch_busy = false;
    bool counter_busy = false;
    std::optional<uint64_t> counter;  // unless an error has left it in doubt
    uint64_t life = 0;                // of its last message
    uint64_t received = 0;
    uint64_t announced_gaps = 0;  // errors on our receive side that no gap has followed yet
  };

  size_t below(size_t limit) { return random_() % limit; }
  size_t some_size() { return 1 + below(kLargest >> below(18)); }
  bool may_fail(size_t other) const {
    return !is_steady(seat_) || !is_steady(other) || Clock::now() < outage_until_;
  }
  Remote area_at_others() const { return region_ + (kLargest + seat_ * kSeatArea); }

  Buffer take_buffer() {
    const Buffer buffer = free_.back();
    free_.pop_back();
    return buffer;
  }

  uintptr_t begin(size_t to, Buffer buffer, const Ending& end) {
    running_[++last_id_] = {to, Clock::now(), [=, this](bool succeeded) {
                              free_.push_back(buffer);
                              end(succeeded);
                            }};
    return last_id_;
  }

  void start_something(size_t to) {
    const size_t choice = below(8);
    if (choice == 0 && !others_[to].scratch_busy) return write_then_read(to);
    if (choice == 1 && !others_[to].counter_busy) return fetch_add(to);
    if (choice == 2) return read_constant(to);
    send(to, false);
  }

  void send(size_t to, bool is_last) {
    const Buffer buffer = take_buffer();
    const Buffer message = buffer.first(std::max(some_size(), sizeof(Header)));
    const Header header{seat_, life_, ++others_[to].sent, message.size(), is_last ? 1U : 0U};
    message.first(sizeof header).store(&header);
    message.from(sizeof header).fill(header.number);
    if (!is_last && message.size() <= kKiB && below(2) == 0) {
      endpoint_.inject(message, to);
      return free_.push_back(buffer);
    }
    constexpr uint64_t kLevels[] = {0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
                                    FI_MATCH_COMPLETE};
    const uintptr_t id = begin(
        to, buffer, [=, this](bool succeeded) { others_[to].took_last = is_last && succeeded; });
    endpoint_.send(message, to, {.id = id, .flags = kLevels[is_last ? 3 : below(4)]});
  }

  void read_constant(size_t to) {
    const Buffer buffer = take_buffer();
    const Buffer room = buffer.first(some_size());
    room.wipe();
    const uintptr_t id = begin(to, buffer, [=](bool succeeded) {
      if (succeeded) require(room.has_pattern(0), "a read");
    });
    endpoint_.read(room, to, region_, {.id = id});
  }

  void write_then_read(size_t to) {
    const Buffer buffer = take_buffer();
    const Buffer bytes = buffer.first(some_size());
    const uint64_t pattern = last_id_;
    bytes.fill(pattern);
    others_[to].scratch_busy = true;
    const uintptr_t id = begin(to, buffer, [=, this](bool succeeded) {
      others_[to].scratch_busy = succeeded;
      if (succeeded) read_back(to, bytes.size(), pattern);
    });
    endpoint_.write(bytes, to, area_at_others() + sizeof(uint64_t), {.id = id});
  }

  void read_back(size_t to, size_t size, uint64_t pattern) {
    const Buffer buffer = take_buffer();
    const Buffer room = buffer.first(size);
    room.fill(pattern + 1);
    const uintptr_t id = begin(to, buffer, [=, this](bool succeeded) {
      others_[to].scratch_busy = false;
      const bool replaced = !is_steady(to) && room.is_blank();
      if (succeeded && !replaced) require(room.has_pattern(pattern), "a write that was read back");
    });
    endpoint_.read(room, to, area_at_others() + sizeof(uint64_t), {.id = id});
  }

  void fetch_add(size_t to) {
    const Buffer buffer = take_buffer();
    const Buffer operand = buffer.first(sizeof(uint64_t));
    const Buffer result = buffer.slice(sizeof(uint64_t), sizeof(uint64_t));
    const uint64_t one = 1;
    operand.store(&one);
    others_[to].counter_busy = true;
    const uintptr_t id = begin(to, buffer, [=, this](bool succeeded) {
      Other& other = others_[to];
      const uint64_t found = result.words()[0];
      const bool replaced = !is_steady(to) && result.is_blank();
      require(!succeeded || replaced || found == other.counter.value_or(found),
              "an atomic was lost or applied twice");
      other.counter = succeeded ? std::optional(found + 1) : std::nullopt;
      other.counter_busy = false;
    });
    endpoint_.atomic({.operand = operand, .result = result}, to, area_at_others(), {.id = id});
  }

  void post_receive(Buffer room) {
    receives_.push_back({++last_id_, room});
    endpoint_.receive(room, {.id = last_id_});
  }

  void check_message(const Completion& entry, Buffer room) {
    Header header{};
    room.first(sizeof header).load(&header);
    const std::string what =
        "message " + std::to_string(header.number) + " of seat " + std::to_string(header.seat);
    require(header.seat == entry.source && header.size == entry.size, what + " has a wrong header");
    require(room.first(entry.size).from(sizeof header).has_pattern(header.number), what);
    Other& other = others_.at(header.seat);
    require(header.life >= other.life, what + " is from a predecessor");
    // What came before a newcomer's first message from a member may have gone to its predecessor.
    const bool is_first = other.life == 0 && !is_steady(seat_);
    if (std::exchange(other.life, header.life) != header.life) other.received = 0;
    require(header.number > other.received, what + " came twice or out of order");
    if (header.number != other.received + 1 && !is_first) {
      require(other.announced_gaps-- != 0, what + " follows a gap that no error announced");
    }
    other.received = header.number;
    if (header.is_last != 0) lasts_heard_.insert(header.seat);
  }

  void check_error(const Completion& entry, std::optional<size_t> peer) {
    ++errors;
    for (size_t other = 0; other < kSeats; ++other) {
      const bool ended = entry.error == FI_ECONNRESET || entry.error == FI_ECONNREFUSED ||
                         entry.error == FI_ETIMEDOUT;
      if (other == peer.value_or(other) && may_fail(other) && ended &&
          entry.mentions(address_of(other).text())) {
        if ((entry.flags & FI_RECV) != 0) ++others_[other].announced_gaps;
        return;
      }
    }
    throw std::runtime_error("an error that has no excuse: " + entry.text);
  }

  void on_entry(const Completion& entry) {
    auto operation = running_.extract(entry.id);
    if (entry.error == 0) {
      ++successes;
    } else {
      check_error(entry, operation ? std::optional(operation.mapped().to) : std::nullopt);
    }
    if (operation) return operation.mapped().end(entry.error == 0);
    if (entry.id == 0 && entry.error != 0) return;  // of what had completed, or had no receive
    const auto receive = std::find_if(receives_.begin(), receives_.end(),
                                      [&](const Receive& one) { return one.id == entry.id; });
    require(receive != receives_.end() && !receive->entry, "an operation ended twice");
    receive->entry = entry;
    // Messages are matched in order, but may complete in any.
    while (receives_.front().entry) {
      const Receive oldest = receives_.front();
      receives_.pop_front();
      if (oldest.entry->error == 0) check_message(*oldest.entry, oldest.room);
      post_receive(oldest.room);
    }
  }

  void serve_for(Clock::duration time) {
    const Clock::time_point end = Clock::now() + time;
    fid* queue = &endpoint_.receives->cq->fid;
    do {
      while (const std::optional<Completion> entry = endpoint_.receives->poll()) on_entry(*entry);
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now());
      pollfd news{.fd = wait_fd_, .events = POLLIN};
      if (left > 0ms && fi_trywait(domain_.fabric, &queue, 1) == 0) {
        poll(&news, 1, static_cast<int>(left.count()));
      }
    } while (Clock::now() < end);
    if (running_.empty()) return;
    const Running& oldest = running_.begin()->second;
    require(end - oldest.since < kHang,
            "an operation toward seat " + std::to_string(oldest.to) + " hangs");
  }

  void serve_until(const std::string& what, const std::function<bool()>& done) {
    const Clock::time_point deadline = Clock::now() + kHang;
    for (; !done(); serve_for(2ms)) require(Clock::now() < deadline, "gave up on " + what);
  }

  const size_t seat_;
  const uint64_t life_;
  std::mt19937_64 random_;
  Domain domain_;
  Endpoint endpoint_;
  Remote region_;  // the same at every member
  Clock::time_point outage_until_;
  int wait_fd_ = -1;
  uintptr_t last_id_ = 0;
  std::vector<Buffer> free_;
  std::map<uintptr_t, Running> running_;
  std::deque<Receive> receives_;
  std::array<Other, kSeats> others_;
  std::set<size_t> lasts_heard_;
};

void enter_host_of(size_t seat) {
  const char* hosts = std::getenv("TESTNET");
  require(hosts != nullptr, "there are no test hosts");
  const std::string path = std::string("/run/netns/") + hosts + (seat % 2 == 0 ? "-a" : "-b");
  const int host = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  require(host >= 0 && setns(host, CLONE_NEWNET) == 0, "cannot enter " + path);
  close(host);
}

void take_part(ControlSocket& parent, size_t seat) {
  enter_host_of(seat);
  Member member(seat, parent.receive_value());
  const ResourceUsage start;
  parent.send_value();
  parent.receive_value();
  const uint64_t order = member.work(parent);
  if (order == kExit) std::exit(0);
  if (order == kClose) return;
  member.finish();
  parent.send_value(member.successes);
  parent.send_value(member.errors);
  parent.receive_value();
  member.expect_no_leak(start);
}

}  // namespace

const Role kMember("soak member", [](ControlSocket& parent) {
  const size_t seat = parent.receive_value();
  try {
    take_part(parent, seat);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "seat " << seat << ": " << error.what();
  }
});

}  // namespace weft::behaviour::soak
