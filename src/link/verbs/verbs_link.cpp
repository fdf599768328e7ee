#include "link/verbs/verbs_link.hpp"

#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"
#include "link/packet/packet_channel.hpp"

namespace weft::link::verbs {
namespace {

constexpr Duration kKeepSpareBlocks = 200ms;

class Correspondent final : public packet::UnknownSender {
 public:
  Correspondent(VerbsLink& link, const wire::Address& address) : link_(link) { source = address; }
  void reply(ConstBytes packet) override { link_.send_signed(link_.route_to(source), packet); }

 private:
  VerbsLink& link_;
};

// The contexts of an endpoint have one qkey, and differ in their queue pairs.
uint32_t qkey_for(const LinkOptions& options) {
  return options.context != 0 && options.context_ports ? options.context_ports->address.qkey
                                                       : make_qkey();
}

}  // namespace

Equipment::Equipment(Host& host, const LinkOptions& options, Mailbox::Service service)
    : device(options.device),
      copy_slots(*device, statistics),
      mailbox(*device, host.poller(), service, qkey_for(options)) {}

VerbsLink::VerbsLink(const LinkTraits& traits, Host& its_host, const LinkOptions& options,
                     Mailbox::Service service)
    : Link(traits), Equipment(its_host, options, service), ChannelTable(*this, its_host, options) {
  take_name(mailbox.address());
  set_busy(true);  // a poll that finds nothing makes no system call
}

VerbsLink::~VerbsLink() {
  if (fork_generation_.inherited()) return;
  const reliable::Statistics& sends = commons.statistics;
  const CacheStats cache = cache_stats();
  log::info(
      "verbs: sent_bytes={} rdma_read_bytes={} rdma_written_bytes={} failed_copies={} "
      "retransmitted_bytes={} not_ready={} dropped_datagrams={} rc_pairs={} rc_evictions={} "
      "cache_hits={} cache_misses={}",
      sends.sent_bytes, statistics.read_bytes, statistics.written_bytes, statistics.failed_copies,
      sends.retransmitted_bytes, statistics.not_ready, sends.dropped_datagrams,
      statistics.pairs_made, statistics.pairs_evicted, cache.hits, cache.misses);
}

Channel* VerbsLink::connect(const wire::Name& peer, const wire::SessionState& state,
                            Duration timeout) {
  if (!peer.address.verbs()) return nullptr;
  if (const char* reason = mailbox.breakage()) throw Error(EIO, reason);
  if (const std::string port = device->port_trouble(); !port.empty()) throw Error(ENETDOWN, port);
  return ChannelTable::connect(peer, state, timeout);
}

void VerbsLink::run_timers(Time time) {
  now = time;
  device->registrations().collect(now);
  if (now - last_traffic > kKeepSpareBlocks) commons.blocks.trim(0);
  if (!broken_ && mailbox.breakage() != nullptr) {
    const Running running(*this);
    on_breakage();
    wind_up();
  }
  if (timers.next() > now) return;
  poll();  // what has arrived may be what a timer waits for
  const Running running(*this);
  ChannelTable::run_timers();
  wind_up();
}

Time VerbsLink::prepare_to_sleep(Time time) {
  ++polls;
  now = time;
  // The host may not be called from here, so a channel that has news for it leaves that to poll.
  for (packet::PacketChannel& channel : pending) channel.serve_quietly();
  mailbox.flush();
  if (!pending.empty() || has_work() || (!broken_ && mailbox.breakage() != nullptr)) return now;
  Time next = std::min(timers.next(), mailbox.completions().prepare_to_sleep(now));
  if (commons.blocks.free_count() != 0) next = std::min(next, now + 2 * kKeepSpareBlocks);
  next = std::min(next, device->registrations().next_collection());
  return std::max(next, now);
}

CacheStats VerbsLink::cache_stats() const {
  const auto counts = device->registrations().cache().statistics();
  return {counts.hits, counts.misses};
}

Route VerbsLink::route_to(const wire::Address& context) {
  HandleRef handle = device->handles().get(context);
  const Destination destination{handle->handle.get(), context.queue_pair, context.qkey};
  return {std::move(handle), destination};
}

Letter* VerbsLink::send_signed(const Route& route, ConstBytes packet) {
  if (mailbox.free_letters() == 0) return nullptr;
  std::byte* bytes = mailbox.next_letter().bytes;
  copy_bytes(bytes, packet.data(), packet.size());
  store(bytes + packet.size(), mailbox.address());
  Letter& letter = mailbox.send(route.destination, packet.size() + sizeof(wire::Address), 0);
  letter.handle = route.handle;
  return &letter;
}

bool VerbsLink::on_signed_stranger(const ibv_wc& completion, const wire::PacketHeader& header,
                                   ConstBytes packet, ConstBytes rest) {
  if (broken_ || rest.size() != sizeof(wire::Address)) return false;
  const auto source = load<wire::Address>(rest.data());
  if (!source.verbs() || !source.complete() || source.queue_pair != completion.src_qp) return false;
  try {
    Correspondent stranger(*this, source);
    return on_stranger(stranger, header, packet);
  } catch (const std::exception& error) {
    log::warn("verbs: cannot answer {}: {}", source.text(), error.what());
    return true;
  }
}

void VerbsLink::on_receive_error(const ibv_wc& completion) {
  if (completion.status != IBV_WC_WR_FLUSH_ERR && completion.status != kNotPosted) {
    mailbox.take_arrival(completion);
    ++commons.statistics.dropped_datagrams;
    const std::string text = "a receive failed: " + device->explain(completion);
    log::warn("verbs: {}", text);
    // On SRD it may have held anyone's frame, which nobody will send again.
    if (device->can().efa) fail_all(Error(EIO, text));
    return;
  }
  if (broken_) return;
  mailbox.break_down(device->explain(completion));
  on_breakage();
}

void VerbsLink::on_breakage() {
  broken_ = true;
  log::warn("verbs: {} can reach no other host any more: {}", name.text(), mailbox.breakage());
  fail_all(Error(EIO, mailbox.breakage()));
}

}  // namespace weft::link::verbs
