// What libweft adds to the libfabric calls that it makes, for 8 bytes on Weft's shared memory.
//
// One thread drives both sides. "Call" is the time in the call that starts an operation. "Whole"
// adds the target's work and the completion. The two variants take turns, and what is added is the
// median of their differences, which is steadier than the figures themselves.
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <weft/weft.hpp>

#include "ofi/objects.hpp"

namespace {

namespace ofi = weft::ofi;

constexpr size_t kRounds = 201;
constexpr size_t kOperationsPerRound = 4096;
constexpr size_t kReceives = 64;

void require(long result) {
  if (result < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
}

ofi::Resources open_resources() {
  const ofi::InfoPtr hints = ofi::make_hints("weft");
  hints->caps = FI_MSG | FI_RMA;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  return {ofi::get_info(hints.get()), {.type = FI_AV_TABLE}, {.format = FI_CQ_FORMAT_CONTEXT}};
}

// The least that a program could do with libfabric itself.
class BareSide {
 public:
  BareSide() {
    region_ = ofi::open<fid_mr>("fi_mr_reg", {}, [&](auto out) {
      return fi_mr_reg(resources_.domain.get(), &word_, sizeof word_, FI_REMOTE_WRITE, 0, 0, 0, out,
                       nullptr);
    });
    for (uint64_t& slot : slots_) receive(&slot);
  }

  void connect(const BareSide& other) {
    peer_ = ofi::insert_address(resources_.av.get(), ofi::get_name(other.endpoint_->fid).data());
  }

  void put() {
    require(fi_write(endpoint_.get(), &word_, sizeof word_, nullptr, peer_, 0, 0, nullptr));
  }
  void inject() { require(fi_inject(endpoint_.get(), &word_, sizeof word_, peer_)); }

  // Returns the count of completions.
  size_t poll() {
    std::array<fi_cq_entry, 32> entries;
    const ssize_t count = fi_cq_read(resources_.cq.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return 0;
    require(count);
    for (const fi_cq_entry& entry : std::span(entries.data(), count)) {
      if (entry.op_context != nullptr) receive(entry.op_context);
    }
    return count;
  }

 private:
  void receive(void* slot) {
    require(fi_recv(endpoint_.get(), slot, sizeof word_, nullptr, FI_ADDR_UNSPEC, slot));
  }

  fi_addr_t peer_ = 0;
  uint64_t word_ = 0;
  std::array<uint64_t, kReceives> slots_{};
  ofi::Resources resources_ = open_resources();
  ofi::Fid<fid_ep> endpoint_ = resources_.open_endpoint();
  ofi::Fid<fid_mr> region_;
};

using Clock = std::chrono::steady_clock;

struct Times {
  std::vector<double> call;
  std::vector<double> whole;
};

// `start(count)` starts that many operations, and `finish(count)` returns when they are over.
template <class Start, class Finish>
struct Variant {
  Start start;
  Finish finish;

  void run_round(size_t at_once, Times& times) const {
    Clock::duration in_calls{};
    const Clock::time_point first = Clock::now();
    for (size_t made = 0; made < kOperationsPerRound; made += at_once) {
      const Clock::time_point before = Clock::now();
      start(at_once);
      in_calls += Clock::now() - before;
      finish(at_once);
    }
    times.whole.push_back(nanoseconds_each(Clock::now() - first));
    times.call.push_back(nanoseconds_each(in_calls));
  }

  static double nanoseconds_each(Clock::duration time) {
    return std::chrono::duration<double, std::nano>(time).count() / kOperationsPerRound;
  }
};

template <class Start, class Finish>
Variant<Start, Finish> variant(Start start, Finish finish) {
  return {start, finish};
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void print_columns(const std::vector<double>& bare, std::vector<double> library) {
  for (size_t round = 0; round < kRounds; ++round) library[round] -= bare[round];
  std::printf(" %11.1f %+7.1f", median(bare), median(library));
}

template <class Bare, class Library>
void compare(const char* name, const Bare& bare, const Library& library) {
  for (const size_t at_once : {1, 32}) {
    Times bare_times;
    Times library_times;
    for (size_t round = 0; round < kRounds; ++round) {
      bare.run_round(at_once, bare_times);
      library.run_round(at_once, library_times);
    }
    std::printf("%-7s %9zu", name, at_once);
    print_columns(bare_times.call, library_times.call);
    print_columns(bare_times.whole, library_times.whole);
    std::printf("\n");
  }
}

}  // namespace

int main() try {
  setenv("FI_WEFT_IFACE", "lo", 1);
  weft::Transport near;
  weft::Transport far;
  weft::Context& origin = near.context();
  weft::Context& target = far.context();
  const weft::Peer peer = near.add_peer(target.address());
  uint64_t word = 0;
  const weft::Region region = far.register_memory(weft::view(word), weft::Access::kRemoteWrite);
  const weft::RemoteRegion remote = near.attach(peer, region.handle());
  uint64_t value = 1;
  target.on(0, [&](const weft::Message& message) { word = message.as<uint64_t>(); });

  BareSide bare_origin;
  BareSide bare_target;
  bare_origin.connect(bare_target);

  const auto bare_put = variant(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) bare_origin.put();
      },
      [&](size_t count) {
        for (size_t done = 0; done < count; done += bare_origin.poll()) bare_target.poll();
      });
  const auto bare_message = variant(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) bare_origin.inject();
      },
      [&](size_t count) {
        for (size_t done = 0; done < count; bare_origin.poll()) done += bare_target.poll();
      });

  weft::Request last;
  const auto until_last = [&](size_t /*count*/) {
    do {
      target.progress();
    } while (!last.test());
  };
  const auto put = variant(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) last = origin.put(remote, 0, weft::view(value));
      },
      until_last);
  const auto send = variant(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) last = origin.send(peer, 0, weft::view(value));
      },
      until_last);
  const auto post = variant(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) origin.post(peer, 0, weft::view(value));
      },
      [&](size_t count) {
        for (size_t done = 0; done < count; origin.progress()) done += target.progress();
      });

  std::puts("8 B, ns at a time   bare call   added  bare whole   added");
  compare("put", bare_put, put);
  compare("post", bare_message, post);
  compare("send", bare_message, send);
} catch (const std::exception& error) {
  std::fprintf(stderr, "library_overhead: %s\n", error.what());
  return 1;
}
