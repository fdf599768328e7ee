#include "engine/msg/receive.hpp"

#include "base/error.hpp"

namespace weft::engine {

Completion Receives::describe(void* context, Peer& sender, const Envelope& envelope) {
  const bool has_data = (envelope.flags & wire::kHasData) != 0;
  return {.context = context,
          .flags = FI_RECV | (envelope.tagged() ? FI_TAGGED : FI_MSG) |
                   (has_data ? FI_REMOTE_CQ_DATA : 0),
          .size = envelope.size,
          .data = has_data ? envelope.data : 0,
          .tag = envelope.tag,
          .source = peers_.index_of(sender.origin())};
}

void Receives::finish(const Placement& placement, Peer& sender, const Envelope& envelope,
                      const Failure* failure) {
  Receive& receive = *placement.receive;
  const bool last = --receive.open_placements == 0 && !receive.linked();
  Completion completion = describe(receive.context(), sender, envelope);
  completion.size = failure == nullptr ? placement.size : 0;
  if ((receive.flags & FI_MULTI_RECV) != 0) {
    completion.buffer =
        memory::device::untagged(receive.buffer.segments()[0].iov_base) + placement.offset;
  }
  if (last) completion.flags |= receive.flags & FI_MULTI_RECV;
  // The caller must hear that a multi-receive buffer is its own again, whatever else it asked for.
  const bool with_entry =
      ((receive.flags & FI_COMPLETION) | (completion.flags & FI_MULTI_RECV)) != 0;

  if (failure != nullptr) return fail(receive, last, completion, *failure);
  sender.traffic().received.add(placement.size);
  if (placement.size < envelope.size) [[unlikely]] {
    return fail(receive, last, completion,
                {FI_ETRUNC,
                 ErrorText::format("peer {}: its message of {} bytes was cut to the receive's {}",
                                   sender.name(), envelope.size, placement.size),
                 envelope.size - placement.size});
  }
  if (last) shared_.object_pool().destroy(receive);
  shared_.router().succeed(completion, with_entry);
}

void Receives::fail(Receive& receive, bool last, const Completion& completion,
                    const Failure& failure) {
  if (last) return shared_.fail(receive, sizeof receive, completion, failure);
  shared_.router().fail(completion, failure);
}

void Receives::put_and_finish(const Placement& placement, Peer& sender, const Envelope& envelope,
                              ConstBytes payload) {
  try {
    memory::scatter(placement.receive->buffer.segments(), placement.offset,
                    placement.fitting(0, payload));
  } catch (const Error& error) {
    const Failure fault{error.code(), error.what()};
    return finish(placement, sender, envelope, &fault);
  }
  finish(placement, sender, envelope);
}

void Receives::fill(Receive& receive, Peer& sender, const Envelope& envelope, ConstBytes payload) {
  memory::scatter(receive.buffer.segments(), 0, payload);
  sender.traffic().received.add(payload.size());
  shared_.router().succeed(FI_RECV, describe(receive.context(), sender, envelope),
                           (receive.flags & FI_COMPLETION) != 0);
  queue(envelope.tagged()).remove(receive);
  shared_.object_pool().destroy(receive);
}

bool Receives::cancel(void* context) {
  for (PostedQueue& posted : queues_) {
    if (Posted* found = posted.find_context(context)) {
      withdraw(static_cast<Receive&>(*found), {FI_ECANCELED, "the receive was cancelled"});
      return true;
    }
  }
  return false;
}

template <class Visit>
void Receives::for_each(Visit visit) {
  for (const PostedQueue& posted : queues_) {
    for (Posted& entry : posted.all()) visit(static_cast<Receive&>(entry));
  }
}

bool Receives::fail_directed_at(const Peer& source, const Failure& failure) {
  bool any = false;
  for_each([&](Receive& receive) {
    if (receive.source.get() != &source) return;
    // A buffer that is still being filled is released by its last message, with no error.
    any |= receive.open_placements == 0;
    withdraw(receive, failure);
  });
  return any;
}

void Receives::report_loss(Peer& source, const Failure& failure) {
  if (keeps_losses_) {
    if (!kept_loss_) kept_loss_ = failure;
    return;
  }
  if (fail_directed_at(source, failure)) return;
  Receive* oldest = nullptr;
  for_each([&](Receive& receive) {
    if (receive.source || receive.open_placements != 0) return;
    if (oldest == nullptr || receive.since < oldest->since) oldest = &receive;
  });
  if (oldest != nullptr) return withdraw(*oldest, failure);
  shared_.router().fail({.flags = FI_RECV | FI_MSG, .source = peers_.index_of(source)}, failure);
}

void Receives::release_losses() {
  keeps_losses_ = false;
  if (kept_loss_) shared_.router().fail({.flags = FI_RECV | FI_MSG}, *kept_loss_);
  kept_loss_.reset();
}

void Receives::fail_from_now_on(const Failure& failure) {
  final_failure_ = failure;
  for_each([&](Receive& receive) { withdraw(receive, failure); });
}

void Receives::withdraw(Receive& receive, const Failure& failure) {
  unpost(receive);
  // A multi-receive buffer that is still being filled is released by its last message.
  if (receive.open_placements != 0) return;
  const Completion completion{.context = receive.context(),
                              .flags = receive.flags & (kKindFlags | FI_MULTI_RECV),
                              .tag = receive.pattern().key.tag};
  fail(receive, true, completion, failure);
}

void Receives::drop_all() {
  for_each([&](Receive& receive) {
    unpost(receive);
    if (receive.open_placements == 0) shared_.object_pool().destroy(receive);
  });
}

}  // namespace weft::engine
