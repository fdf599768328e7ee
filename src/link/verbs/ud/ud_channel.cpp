#include "link/verbs/ud/ud_channel.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {
namespace {

constexpr Duration kFirstAskWait = 2ms;
constexpr uint8_t kMostAskDoublings = 7;

// For this long after a denial, copies fail at once.
constexpr Duration kAfterDenial = 10ms;

constexpr Duration kFirstShunning = 2s;
constexpr uint8_t kMostShunningDoublings = 7;
constexpr Duration kShunningsForgotten = 300s;

// A probe that is padded may fill the MTU, and is followed by one that is not.
bool is_signed(ConstBytes packet) {
  const wire::PacketType type = load<wire::PacketHeader>(packet.data()).type;
  return type < wire::PacketType::kProbe || type == wire::PacketType::kPathProbe ||
         (type == wire::PacketType::kProbe && packet.size() == sizeof(wire::PacketHeader));
}

}  // namespace

void UdChannel::set_destination(const wire::Address& context) {
  VerbsChannel::set_destination(context);
  peer_ = context;
}

void UdChannel::open(const wire::TransportParameters& parameters, Duration round_trip) {
  const size_t size = std::min(parameters.datagram_size, shared_.local_parameters().datagram_size);
  mtu_ =
      static_cast<uint16_t>(size > wire::kSafeDatagram + sizeof(wire::Address) ? size : kLeastMtu);
  wire::TransportParameters usable = parameters;
  if (mtu_ == kLeastMtu) usable.datagram_size = wire::kSafeDatagram;
  connect(1, usable, round_trip);
}

void UdChannel::stop() {
  ReliableChannel::stop();
  drop_copies();
}

// The packet is lost if no buffers are free.
void UdChannel::send_packet(ConstBytes packet) {
  std::array<std::byte, wire::kLeastDatagram + sizeof(wire::Address)> whole;  // fits a hello
  if (is_signed(packet)) {
    copy_bytes(whole.data(), packet.data(), packet.size());
    store(&whole[packet.size()], link_.mailbox.address());
    packet = ConstBytes(whole).first(packet.size() + sizeof(wire::Address));
  }
  const auto send_part = [&](ConstBytes part, uint32_t mark) {
    if (link_.mailbox.free_letters() == 0) return;
    copy_bytes(link_.mailbox.next_letter().bytes, part.data(), part.size());
    link_.mailbox.send(route_.destination, part.size(), mark).handle = route_.handle;
  };
  if (packet.size() <= mtu_) return send_part(packet, 0);
  ud_.last_mark += kHalfBits + 1;
  send_part(packet.first(kLeastMtu), ud_.last_mark | kFirstHalf);
  send_part(packet.subspan(kLeastMtu), ud_.last_mark | kSecondHalf);
}

bool UdChannel::transmit(wire::PathId /*path*/, ConstBytes datagrams, size_t stride) {
  const size_t letters = (datagrams.size() + stride - 1) / stride * (stride > mtu_ ? 2 : 1);
  // A batch that could never fit is sent in part, and the rest counts as lost.
  const size_t needed = std::min(letters, link_.mailbox.letters().size() / 2);
  if (link_.mailbox.free_letters() < needed) return false;
  for (size_t offset = 0; offset < datagrams.size(); offset += stride) {
    send_packet(datagrams.subspan(offset, std::min(stride, datagrams.size() - offset)));
  }
  flush_unless_running();
  return true;
}

void UdChannel::serve() {
  if (is_open() && !open_unreported_) serve_copies();
  ReliableChannel::serve();
}

void UdChannel::serve_without_callbacks() {
  if (is_open() && copies_) copies_->advance();
  if (!copies_ || !copies_->has_news()) ReliableChannel::serve_without_callbacks();
}

wire::RemoteBuffer UdChannel::expose_buffer(ConstBytes memory, CopyRole role) {
  if (target_) target_->touch();
  return VerbsChannel::expose_buffer(memory, role);
}

CopyPath::Readiness UdChannel::prepare_to_copy() {
  if (initiator_ && initiator_->joined()) return Readiness::kReady;
  const Time now = shared_.read_clock();
  if (!initiator_) {
    if (now < std::max(next_ask_, shunned_until_)) return Readiness::kNot;
    try {
      initiator_ = ud_.pairs.make(*this, ++last_asked_);
      if (!initiator_) do_without_pair("all of FI_WEFT_VERBS_CONNECTIONS are in use");
    } catch (const Error& error) {
      do_without_pair(error.what());
    }
    if (!initiator_) return Readiness::kNot;
    ask_doublings_ = 0;
  }
  if (now >= next_ask_) {
    tell(Step::kAsk, last_asked_, initiator_.get());
    next_ask_ = now + kFirstAskWait * (1 << ask_doublings_);
    if (ask_doublings_ < kMostAskDoublings) ++ask_doublings_;
  }
  shared_.timers.fire_by(*this, next_ask_);
  return Readiness::kSoon;
}

void UdChannel::do_without_pair(const char* reason) {
  log::info("verbs: no RC queue pair toward {}, so payloads are sent: {}", peer_.text(), reason);
  initiator_.reset();
  next_ask_ = shared_.now + kAfterDenial;
}

void UdChannel::on_copy_error(const ibv_wc& completion) {
  drop_initiator();
  // A key that has been revoked says nothing against the path.
  if (completion.status != IBV_WC_REM_ACCESS_ERR && completion.status != IBV_WC_LOC_PROT_ERR) {
    shun_path();
  }
}

void UdChannel::shun_path() {
  const Time now = shared_.read_clock();
  if (now - shunned_until_ > kShunningsForgotten) shunnings_ = 0;
  const Duration length = kFirstShunning * (1 << shunnings_);
  if (shunnings_ < kMostShunningDoublings) ++shunnings_;
  shunned_until_ = now + length;
  log::info("verbs: no RC queue pair toward {} is tried for {} s", peer_.text(), length / 1s);
}

void UdChannel::tell(Step step, uint32_t serial, const RcPair* own_end) {
  wire::Pairing pairing{
      .header = wire::make_header(id_, wire::PacketType::kPairing, sizeof pairing),
      .step = step,
      .serial = serial};
  if (own_end != nullptr) own_end->describe(pairing);
  transmit(wire::PathId::kFirst, bytes_of(pairing), sizeof pairing);
}

bool UdChannel::on_pairing(ConstBytes packet) {
  const auto pairing = wire::decode_pairing(packet);
  if (!pairing) return false;
  if (!is_open()) return true;
  schedule();
  const bool of_initiator = initiator_ && initiator_->serial() == pairing->serial;
  switch (pairing->step) {
    case Step::kAsk:
      on_ask(*pairing);
      break;
    case Step::kGrant:
      if (of_initiator && !initiator_->joined()) on_grant(*pairing);
      break;
    case Step::kDeny:
      if (of_initiator && !initiator_->joined()) do_without_pair("the peer has none to spare");
      break;
    case Step::kTargetGone:
      if (of_initiator) drop_initiator();
      break;
    case Step::kInitiatorGone:
      if (target_ && target_->serial() == pairing->serial) target_.reset();
      break;
  }
  return true;
}

void UdChannel::on_ask(const wire::Pairing& ask) {
  if (static_cast<int32_t>(ask.serial - last_granted_) > 0) {
    last_granted_ = ask.serial;
    target_.reset();
    try {
      std::unique_ptr<RcPair> made = ud_.pairs.make(*this, ask.serial);
      if (made) made->join(peer_, ask, false);
      target_ = std::move(made);
    } catch (const Error& error) {
      log::warn("verbs: no RC queue pair for {}: {}", peer_.text(), error.what());
    }
  }
  const bool granted = target_ && target_->serial() == ask.serial;
  tell(granted ? Step::kGrant : Step::kDeny, ask.serial, granted ? target_.get() : nullptr);
}

void UdChannel::on_grant(const wire::Pairing& grant) {
  try {
    initiator_->join(peer_, grant, true);
  } catch (const Error& error) {
    tell(Step::kInitiatorGone, grant.serial);
    do_without_pair(error.what());
    shun_path();
  }
}

bool UdChannel::give_up(RcPair& pair) {
  if (&pair == initiator_.get()) {
    if (copies_ && copies_->copying()) return false;
    drop_initiator();
  } else {
    if (copies_ && copies_->has_windows()) return false;
    tell(Step::kTargetGone, pair.serial());
    target_.reset();
  }
  return true;
}

void UdChannel::drop_initiator() {
  if (!initiator_) return;
  tell(Step::kInitiatorGone, initiator_->serial());
  initiator_.reset();
  next_ask_ = {};
  if (copies_) copies_->fail_posted();
}

void UdChannel::drop_copies() {
  initiator_.reset();
  target_.reset();
  if (copies_) copies_->fail_posted();
  copies_.reset();
}

}  // namespace weft::link::verbs
