// An RDM endpoint with one peer and one completion queue. The calls of the timed loops are inline.
//
// A slot is busy from the post of its operation until poll() reads the completion.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <sched.h>

#include <memory>
#include <string>

#include "cli/bench/discovery.hpp"
#include "cli/bench/protocol.hpp"
#include "cli/common/test_buffer.hpp"
#include "ofi/objects.hpp"

namespace weft::cli::bench {

struct Slot {
  fi_context2 context;  // first, so that a completion's context is the slot
  std::byte* data;
  size_t size;
  uint64_t offset;  // of `data` in the memory, the same on both sides
  bool busy;
};

class BenchEndpoint {
 public:
  // Throws Unavailable or ofi::CallError.
  BenchEndpoint(const OpenRequest& setup, const std::string& host);

  FabricAddress address() const;
  void connect(const FabricAddress& peer);

  // Replaces the memory that all slots lie in. Throws Unavailable if `test` is beyond the provider.
  const TestBuffer& allocate(size_t size, const Test& test);
  RemoteMemory remote_memory() const;

  void send(Slot& slot) {
    if (slot.size <= inject_size_) {
      retry("inject", [&] {
        return tagged_ ? fi_tinject(endpoint_.get(), slot.data, slot.size, peer_, kTag)
                       : fi_inject(endpoint_.get(), slot.data, slot.size, peer_);
      });
      return;
    }
    post("send", slot, [&](fid_ep* endpoint) {
      return tagged_ ? fi_tsend(endpoint, slot.data, slot.size, descriptor_, peer_, kTag, &slot)
                     : fi_send(endpoint, slot.data, slot.size, descriptor_, peer_, &slot);
    });
  }

  void receive(Slot& slot) {
    post("receive", slot, [&](fid_ep* endpoint) {
      return tagged_ ? fi_trecv(endpoint, slot.data, slot.size, descriptor_, FI_ADDR_UNSPEC, kTag,
                                0, &slot)
                     : fi_recv(endpoint, slot.data, slot.size, descriptor_, FI_ADDR_UNSPEC, &slot);
    });
  }

  // These three act on the peer's slot at the same offset.
  void write(Slot& slot, RemoteMemory remote) {
    post("write", slot, [&](fid_ep* endpoint) {
      return fi_write(endpoint, slot.data, slot.size, descriptor_, peer_,
                      remote.address + slot.offset, remote.key, &slot);
    });
  }

  void read(Slot& slot, RemoteMemory remote) {
    post("read", slot, [&](fid_ep* endpoint) {
      return fi_read(endpoint, slot.data, slot.size, descriptor_, peer_,
                     remote.address + slot.offset, remote.key, &slot);
    });
  }

  void fetch_add(Slot& slot, const Slot& addend, RemoteMemory remote) {
    post("fetch-add", slot, [&](fid_ep* endpoint) {
      return fi_fetch_atomic(endpoint, addend.data, 1, descriptor_, slot.data, descriptor_, peer_,
                             remote.address + slot.offset, remote.key, FI_UINT64, FI_SUM, &slot);
    });
  }

  void await(const Slot& slot) {
    for (unsigned polls = 1; slot.busy; ++polls) poll_or_yield(polls);
  }

  void poll() {
    fi_cq_entry entries[kCompletionsPerPoll];
    const ssize_t count = fi_cq_read(resources_.cq.get(), entries, kCompletionsPerPoll);
    if (count < 0 && count != -FI_EAGAIN) fail_completion(count);
    for (ssize_t index = 0; index < count; ++index) {
      static_cast<Slot*>(entries[index].op_context)->busy = false;
    }
  }

 private:
  static constexpr uint64_t kTag = 1;
  static constexpr size_t kCompletionsPerPoll = 64;

  // Yields in a long wait if the peer may need this CPU. Otherwise a yield would only hand
  // whole time slices to unrelated processes.
  void poll_or_yield(unsigned polls) {
    if (yields_ && polls % 256 == 0) sched_yield();
    poll();
  }

  template <class Call>
  void retry(const char* action, Call call) {
    for (unsigned polls = 1;; ++polls) {
      const ssize_t result = call();
      if (result == 0) return;
      if (result != -FI_EAGAIN) fail(action, result);
      poll_or_yield(polls);
    }
  }

  template <class Call>
  void post(const char* action, Slot& slot, Call call) {
    slot.busy = true;
    retry(action, [&] { return call(endpoint_.get()); });
  }

  [[noreturn]] static void fail(const char* action, ssize_t result);
  [[noreturn]] void fail_completion(ssize_t result) const;

  MemoryChoice choice_;
  std::unique_ptr<TestBuffer> memory_;  // outlives every libfabric object
  ofi::Resources resources_;
  const fi_info& info_;
  bool tagged_;
  bool yields_;
  size_t inject_size_;
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  void* descriptor_ = nullptr;
  uint64_t next_key_ = 1;

  ofi::Fid<fid_ep> endpoint_;
  ofi::Fid<fid_mr> region_;
};

}  // namespace weft::cli::bench
