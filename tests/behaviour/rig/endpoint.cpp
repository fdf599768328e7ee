#include "behaviour/rig/endpoint.hpp"

#include <stdexcept>
#include "ofi/objects.hpp"

namespace weft::behaviour {
namespace {

constexpr uintptr_t kRigId = 0x7e57'0000'0000;
constexpr uint64_t kRigTag = 0x7e57'7e57'7e57'7e57;

Counters bind_counters(Domain& domain, fid_ep* ep) {
  const auto bound = [&](uint64_t flags) {
    fid_cntr* counter = domain.open_counter();
    check(fi_ep_bind(ep, &counter->fid, flags), "binding a counter");
    return counter;
  };
  return {bound(FI_SEND), bound(FI_RECV),         bound(FI_WRITE),
          bound(FI_READ), bound(FI_REMOTE_WRITE), bound(FI_REMOTE_READ)};
}

void transfer(decltype(fi_writemsg)* call, fid_ep* ep, Buffer local, fi_addr_t to, Remote target,
              const Operation& how) {
  const iovec segment = local.segment();
  const fi_rma_iov remote{target.address, local.size(), target.key};
  const fi_msg_rma message{&segment, nullptr, 1, to, &remote, 1, context(how.id), how.data};
  post([&] { return call(ep, &message, how.flags); });
}

}  // namespace

Endpoint Endpoint::open(Domain& domain, const Endpoint& shared) {
  Endpoint made = shared;
  if (made.av == nullptr) made.av = domain.open_av();
  if (made.transmits == nullptr) made.transmits = domain.open_queue();
  if (made.receives == nullptr) made.receives = domain.open_queue();
  made.ep = ofi::open_endpoint(domain.domain, *domain.info, made.av->fid).release();
  domain.own(&made.ep->fid);

  const uint64_t selective = domain.options.selective ? FI_SELECTIVE_COMPLETION : 0;
  ofi::bind_cq(made.ep, made.transmits->cq, FI_TRANSMIT | selective);
  ofi::bind_cq(made.ep, made.receives->cq, FI_RECV | selective);
  if (domain.options.counters) made.counters = bind_counters(domain, made.ep);
  if (domain.options.enabled) ofi::enable(made.ep);
  return made;
}

Address Endpoint::address() const {
  Address name;
  size_t size = sizeof name;
  check(fi_getname(&ep->fid, &name, &size), "fi_getname");
  return name;
}

fi_addr_t Endpoint::insert(const Address& peer) const {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(av, &peer, 1, &index, 0, nullptr) != 1) {
    throw std::runtime_error("fi_av_insert refused " + peer.text());
  }
  return index;
}

void Endpoint::remove(fi_addr_t peer) const {
  check(fi_av_remove(av, &peer, 1, 0), "fi_av_remove");
}

ssize_t Endpoint::try_send(Buffer message, fi_addr_t to, const Operation& how) const {
  const iovec segment = message.segment();
  if (!how.tagged) {
    const fi_msg plain{&segment, nullptr, 1, to, context(how.id), how.data};
    return fi_sendmsg(ep, &plain, how.flags);
  }
  const fi_msg_tagged tagged{&segment, nullptr, 1, to, how.tag, 0, context(how.id), how.data};
  return fi_tsendmsg(ep, &tagged, how.flags);
}

ssize_t Endpoint::try_atomic(const Atomic& what, fi_addr_t to, Remote target,
                             const Operation& how) const {
  const fi_ioc operand{what.operand.data(), what.count};
  const fi_ioc compare{what.compare.data(), what.count};
  fi_ioc result{what.result.data(), what.count};
  const fi_rma_ioc remote{target.address, what.count, target.key};
  const fi_msg_atomic message{&operand, nullptr,         1,       to, &remote, 1, what.type,
                              what.op,  context(how.id), how.data};
  if (compare.addr != nullptr) {
    return fi_compare_atomicmsg(ep, &message, &compare, nullptr, 1, &result, nullptr, 1, how.flags);
  }
  if (result.addr != nullptr) {
    return fi_fetch_atomicmsg(ep, &message, &result, nullptr, 1, how.flags);
  }
  return fi_atomicmsg(ep, &message, how.flags);
}

void Endpoint::send(Buffer message, fi_addr_t to, const Operation& how) const {
  post([&] { return try_send(message, to, how); });
}

void Endpoint::inject(Buffer message, fi_addr_t to, uint64_t tag) const {
  post([&] { return fi_tinject(ep, message.data(), message.size(), to, tag); });
}

void Endpoint::receive(Buffer room, const Operation& how) const {
  const iovec segment = room.segment();
  const fi_msg plain{&segment, nullptr, 1, how.from, context(how.id)};
  const fi_msg_tagged tagged{&segment, nullptr, 1, how.from, how.tag, how.ignore, context(how.id)};
  post([&] {
    return how.tagged ? fi_trecvmsg(ep, &tagged, how.flags) : fi_recvmsg(ep, &plain, how.flags);
  });
}

void Endpoint::write(Buffer source, fi_addr_t to, Remote target, const Operation& how) const {
  transfer(fi_writemsg, ep, source, to, target, how);
}

void Endpoint::read(Buffer room, fi_addr_t to, Remote target, const Operation& how) const {
  transfer(fi_readmsg, ep, room, to, target, how);
}

void Endpoint::atomic(const Atomic& what, fi_addr_t to, Remote target, const Operation& how) const {
  post([&] { return try_atomic(what, to, target, how); });
}

Completion Endpoint::peek(Operation how) const {
  if (how.id == 0) how.id = kRigId;
  how.flags |= FI_PEEK | FI_COMPLETION;
  receive({}, how);
  return receives->take(how.id);
}

Completion Endpoint::await_message(const Operation& how) const {
  Completion entry;
  wait_until("a message to peek at", [&] { return (entry = peek(how)).error != FI_ENOMSG; });
  check(-entry.error, "peeking");
  return entry;
}

testing::AssertionResult delivers(const Endpoint& sender, fi_addr_t to, const Endpoint& receiver,
                                  size_t size) {
  const Buffer room = Buffer::blank(size);
  receiver.receive(room, {.id = kRigId + 1, .tag = kRigTag, .flags = FI_COMPLETION});
  sender.send(Buffer::patterned(size, size), to,
              {.id = kRigId + 2, .tag = kRigTag, .flags = FI_COMPLETION | FI_TRANSMIT_COMPLETE});
  const Completion sent = sender.transmits->take(kRigId + 2);
  if (sent.error != 0) return testing::AssertionFailure() << "the send failed: " << sent.text;
  const Completion got = receiver.receives->take(kRigId + 1);
  if (got.error != 0) return testing::AssertionFailure() << "the receive failed: " << got.text;
  return room.has_pattern(size);
}

testing::AssertionResult reports_loss(const Endpoint& sender, fi_addr_t to,
                                      const Endpoint& receiver) {
  sender.send({}, to, {.flags = FI_DELIVERY_COMPLETE});
  sender.sent();
  const Completion failure = receiver.receives->failure();
  receiver.receive({});
  receiver.received();
  return failure.mentions("gave up messages");
}

uint64_t await_count(fid_cntr* counter, uint64_t value) {
  // The time-out is per step: a long count may be slow, as on a busy GPU, but must not stall.
  for (uint64_t seen = 0; (seen = fi_cntr_read(counter)) < value;) {
    wait_until("a counter", [&] { return fi_cntr_read(counter) > seen; });
  }
  drive_queues();
  return fi_cntr_read(counter);
}

}  // namespace weft::behaviour
