// Endpoints, with one short form of each operation. Cases that are about a call form use
// libfabric's own functions on `ep`.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "behaviour/rig/address.hpp"
#include "behaviour/rig/domain.hpp"

namespace weft::behaviour {

struct Operation {
  uintptr_t id = 0;
  uint64_t tag = 0;
  uint64_t ignore = 0;
  uint64_t flags = 0;
  uint64_t data = 0;
  fi_addr_t from = FI_ADDR_UNSPEC;
  bool tagged = true;
};

struct Atomic {
  fi_op op = FI_SUM;
  fi_datatype type = FI_UINT64;
  size_t count = 1;
  Buffer operand;
  Buffer compare;  // makes it a compare atomic
  Buffer result;   // makes it a fetching one
};

struct Counters {
  fid_cntr* send = nullptr;
  fid_cntr* receive = nullptr;
  fid_cntr* write = nullptr;
  fid_cntr* read = nullptr;
  fid_cntr* remote_write = nullptr;
  fid_cntr* remote_read = nullptr;
};

// A view: the domain owns the objects.
struct Endpoint {
  fid_ep* ep = nullptr;
  fid_av* av = nullptr;
  Queue* transmits = nullptr;
  Queue* receives = nullptr;
  Counters counters;

  // Opens an endpoint as the domain's options say, on new objects except those in `shared`.
  static Endpoint open(Domain& domain, const Endpoint& shared);

  Address address() const;
  fi_addr_t insert(const Address& peer) const;
  void remove(fi_addr_t peer) const;

  ssize_t try_send(Buffer message, fi_addr_t to, const Operation& how = {}) const;
  ssize_t try_atomic(const Atomic& what, fi_addr_t to, Remote target,
                     const Operation& how = {}) const;

  // These retry -FI_EAGAIN and throw on any other error.
  void send(Buffer message, fi_addr_t to, const Operation& how = {}) const;
  void inject(Buffer message, fi_addr_t to, uint64_t tag = 0) const;
  void receive(Buffer room, const Operation& how = {}) const;
  void write(Buffer source, fi_addr_t to, Remote target, const Operation& how = {}) const;
  void read(Buffer room, fi_addr_t to, Remote target, const Operation& how = {}) const;
  void atomic(const Atomic& what, fi_addr_t to, Remote target, const Operation& how = {}) const;

  // The entry, or error entry, of one FI_PEEK.
  Completion peek(Operation how) const;

  // Peeks until the message is there.
  Completion await_message(const Operation& how) const;

  Completion sent() const { return transmits->success(); }
  Completion received() const { return receives->success(); }
};

// An endpoint with a domain to itself, as a process of a job would have.
struct Node : Domain, Endpoint {
  explicit Node(const Options& wanted = {}) : Domain(wanted), Endpoint(open(*this, {})) {}
};

// Sends one checked message, and takes only its own entries from the two queues.
testing::AssertionResult delivers(const Endpoint& sender, fi_addr_t to, const Endpoint& receiver,
                                  size_t size = 100);

// After the sender has given up data: the receiver, which has no receive posted, gets one error
// entry before the next message.
testing::AssertionResult reports_loss(const Endpoint& sender, fi_addr_t to,
                                      const Endpoint& receiver);

// Waits until the counter has reached `value`, and returns what it reads then.
uint64_t await_count(fid_cntr* counter, uint64_t value);

}  // namespace weft::behaviour
