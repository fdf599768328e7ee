#include "cli/bench/worker.hpp"

#include <fmt/core.h>
#include <sched.h>

#include "cli/bench/test_loop.hpp"
#include "cli/common/child.hpp"
#include "cli/common/providers.hpp"

namespace weft::cli::bench {
namespace {

// Requests may come from the network.
void expect(bool valid) {
  if (!valid) throw Error(EPROTO, "a control message is malformed or out of turn");
}

class BenchWorker {
 public:
  BenchWorker(std::string host, std::optional<size_t> cpu) : host_(std::move(host)), cpu_(cpu) {}

  void serve(FramedSocket& coordinator) {
    for (;;) {
      Frame reply{kDone};
      try {
        const Frame request = next_request(coordinator);
        if (request.kind == kQuit) return;
        reply.body = handle(request);
      } catch (const Unavailable& reason) {
        reply = {kUnavailable, reason.what()};
      } catch (const std::exception& error) {
        coordinator.send({kFailed, error.what()}, kNever);

        // Closing now would fail the other worker too, and its report might come first.
        for (;;) coordinator.receive(kNever);
      }
      coordinator.send(reply, kNever);
    }
  }

 private:
  // The peer may still need our acknowledgements, or the rest of what we injected.
  Frame next_request(FramedSocket& coordinator) {
    while (loop_ && !coordinator.readable(Clock::now())) {
      endpoint_->poll();
      sched_yield();
    }
    return coordinator.receive(kNever);
  }

  std::string handle(const Frame& request) {
    switch (request.kind) {
      case kHello:
        return body_of(set_up_process());
      case kFind:
        return find_provider(request.body);
      case kOpen:
        return body_of(open(request.as<OpenRequest>()));
      case kConnect:
        expect(endpoint_ != nullptr);
        endpoint_->connect(request.as<FabricAddress>());
        return {};
      case kPrepare:
        return body_of(prepare(request.as<Test>()));
      case kRun:
        return run(request.as<Batch>());
      default:
        expect(request.kind == kClose);
        endpoint_.reset();
        loop_.reset();
        return {};
    }
  }

  // Before libfabric starts: it reads its variables once, and threads inherit the CPU.
  int64_t set_up_process() const {
    use_own_plugin_unfiltered();
    if (!cpu_) return -1;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(*cpu_, &only);
    if (sched_setaffinity(0, sizeof only, &only) != 0) {
      throw_errno(fmt::format("cannot run on CPU {}", *cpu_));
    }
    return static_cast<int64_t>(*cpu_);
  }

  // A provider that refuses a call, here or in `prepare`, only makes its tests unavailable.
  FabricAddress open(const OpenRequest& setup) try {
    expect(!endpoint_ && setup.provider.back() == '\0' && setup.operation <= TestOp::kFetchAdd &&
           setup.role <= Role::kTarget && setup.memory.location <= Location::kUdmabuf);
    setup_ = setup;
    endpoint_ = std::make_unique<BenchEndpoint>(setup, host_);
    return endpoint_->address();
  } catch (const ofi::CallError& error) {
    throw Unavailable(error.what());
  }

  RemoteMemory prepare(const Test& test) try {
    expect(endpoint_ && test.operation == setup_.operation && test.metric <= Metric::kThroughput &&
           test.size != 0 && test.size <= kLargestSize &&
           (test.operation != TestOp::kFetchAdd || test.size == kCounterSize));
    loop_.reset();
    loop_ = std::make_unique<TestLoop>(*endpoint_, test, setup_.role);
    return endpoint_->remote_memory();
  } catch (const ofi::CallError& error) {
    throw Unavailable(error.what());
  }

  std::string run(const Batch& batch) {
    expect(loop_ && batch.windows != 0 && batch.windows <= kMostWindows);
    const ConstBytes readings = std::as_bytes(loop_->run(batch));
    return {reinterpret_cast<const char*>(readings.data()), readings.size()};
  }

  std::string host_;
  std::optional<size_t> cpu_;
  OpenRequest setup_{};
  std::unique_ptr<TestLoop> loop_;  // outlives the endpoint, which may hold its slots
  std::unique_ptr<BenchEndpoint> endpoint_;
};

}  // namespace

std::unique_ptr<FramedSocket> start_worker(std::string name, const std::string& host,
                                           std::optional<size_t> cpu) {
  return std::make_unique<Child>(
      std::move(name), [&](FramedSocket& parent) { BenchWorker(host, cpu).serve(parent); });
}

}  // namespace weft::cli::bench
