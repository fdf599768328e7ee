// What libweft adds to the libfabric calls that it makes, for 8 bytes on Weft's shared memory.
//
// One thread drives both sides. "Call" is the time in the call that starts an operation. "Whole"
// adds the target's work and the completion. The two ways take turns, and what is added is the
// median of their differences, which is steadier than the figures themselves.
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include <weft/weft.hpp>

namespace {

constexpr size_t kRounds = 201;
constexpr size_t kOperationsPerRound = 4096;
constexpr size_t kReceives = 64;

void require(long result) {
  if (result < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
}

// The least that a program could do with libfabric itself. It lasts until the process ends.
class BareSide {
 public:
  BareSide() {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup("weft");
    fi_info* info = nullptr;
    require(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info));
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_mr* region = nullptr;
    fi_av_attr table{.type = FI_AV_TABLE};
    fi_cq_attr queue{.format = FI_CQ_FORMAT_CONTEXT};
    require(fi_fabric(info->fabric_attr, &fabric, nullptr));
    require(fi_domain(fabric, info, &domain, nullptr));
    require(fi_av_open(domain, &table, &addresses_, nullptr));
    require(fi_cq_open(domain, &queue, &queue_, nullptr));
    require(fi_endpoint(domain, info, &endpoint_, nullptr));
    require(fi_ep_bind(endpoint_, &addresses_->fid, 0));
    require(fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV));
    require(fi_enable(endpoint_));
    require(fi_mr_reg(domain, &word_, sizeof word_, FI_REMOTE_WRITE, 0, 0, 0, &region, nullptr));
    for (uint64_t& slot : slots_) receive(&slot);
    fi_freeinfo(info);
    fi_freeinfo(hints);
  }

  void meet(const BareSide& other) {
    std::array<char, 128> name{};
    size_t size = name.size();
    require(fi_getname(&other.endpoint_->fid, name.data(), &size));
    require(fi_av_insert(addresses_, name.data(), 1, &peer_, 0, nullptr));
  }

  void put() { require(fi_write(endpoint_, &word_, sizeof word_, nullptr, peer_, 0, 0, nullptr)); }
  void inject() { require(fi_inject(endpoint_, &word_, sizeof word_, peer_)); }

  // Returns the count of completions.
  size_t poll() {
    std::array<fi_cq_entry, 32> entries;
    const ssize_t count = fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return 0;
    require(count);
    for (const fi_cq_entry& entry : std::span(entries.data(), count)) {
      if (entry.op_context != nullptr) receive(entry.op_context);
    }
    return count;
  }

 private:
  void receive(void* slot) {
    require(fi_recv(endpoint_, slot, sizeof word_, nullptr, FI_ADDR_UNSPEC, slot));
  }

  fid_av* addresses_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  fi_addr_t peer_ = 0;
  uint64_t word_ = 0;
  std::array<uint64_t, kReceives> slots_{};
};

using Clock = std::chrono::steady_clock;

struct Times {
  std::vector<double> call;
  std::vector<double> whole;
};

// `start(count)` starts that many operations, and `finish(count)` returns when they are over.
template <class Start, class Finish>
struct Way {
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
Way<Start, Finish> way(Start start, Finish finish) {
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

  static BareSide bare_origin;
  static BareSide bare_target;
  bare_origin.meet(bare_target);

  const auto bare_put = way(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) bare_origin.put();
      },
      [&](size_t count) {
        for (size_t done = 0; done < count; done += bare_origin.poll()) bare_target.poll();
      });
  const auto bare_message = way(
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
  const auto put = way(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) last = origin.put(remote, 0, weft::view(value));
      },
      until_last);
  const auto send = way(
      [&](size_t count) {
        for (size_t i = 0; i < count; ++i) last = origin.send(peer, 0, weft::view(value));
      },
      until_last);
  const auto post = way(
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
