#include <algorithm>

#include "link/udp/channel.hpp"
#include "memory/device/tagged_pointer.hpp"

namespace weft::link::udp {
namespace {

constexpr uint64_t kWorthChoosing = kMiB;

// TCP takes 200 ms or more to recover a lost tail. UDP takes over long before that: after three
// checks, of which the last two find that the peer has answered by UDP.
constexpr Duration kBetweenStallChecks = 7ms;
constexpr int kRoundTripsBetweenStallChecks = 3;
constexpr int kAnswersInStall = 2;

constexpr Duration kLeastLostByDial = 20ms;

constexpr Duration kOneWayAfter = 20ms;
constexpr Duration kTimeToWrite = 6us;
constexpr size_t kKeepsSourceBusy = 512 * kKiB;

// An RMA read of this much is quicker as datagrams than by the stream, with its offer and reply.
constexpr size_t kLongestByFrames = 64 * kKiB;

// The payloads of a burst wait for each other until they fill a system call this far.
constexpr size_t kWorthACall = 512 * kKiB;

constexpr size_t kBetweenPolls = kMiB;

}  // namespace

CarrierChoice::Totals UdpChannel::totals() const {
  return {.delivered = connection_->delivered_bytes(),
          .received = connection_->received_bytes(),
          .retransmitted = connection_->retransmitted_bytes(),
          .frames_under_way = !connection_->drained(),
          .reads_under_way = tcp_ && tcp_->source.busy(),
          .stream_open = stream_open(),
          .round_trip = connection_->round_trip()};
}

void UdpChannel::on_long_batch(Duration sending) {
  if (carriers_.tcp_bulk == Settings::Choice::kYes) ask_for_stream();
  if (carriers_.tcp_bulk != Settings::Choice::kAuto || on_stream()) return;
  if (!choice_ && connection_->delivered_bytes() >= kWorthChoosing)
    choice_ = std::make_unique<CarrierChoice>(totals());
  if (choice_) choice_->on_batch(sending, shared_.now);
}

void UdpChannel::review_carrier() {
  if (on_stream()) {
    choice_.reset();
    return connection_->prefer_stream(false);
  }
  if (stream_open()) choice_->on_tcp_retransmitted(tcp_->stream->take_retransmitted());
  const bool was_timing = choice_->timing();
  choice_->update(totals(), shared_.now);
  connection_->prefer_stream(choice_->frames_use_tcp());
  if (was_timing && (choice_->frames_use_tcp() || choice_->reads_use_tcp())) ask_for_stream();
}

// The channel's dialler is the side that is known to get through to the other.
void UdpChannel::ask_for_stream() {
  if (stream_open() || shared_.now < tcp().next_dial) return;
  const bool asked_in_vain = tcp_->dial_wait != 0s;
  if (choice_ && (asked_in_vain || !carriers_.streams.has_spare_place()))
    choice_->on_tcp_failed(std::max(tcp_->dial_wait, kLeastLostByDial));
  if (!is_passive() && tcp_->stream == nullptr && carriers_.streams.has_spare_place())
    return dial_stream();
  back_off_dials();
  if (is_passive() && carriers_.streams.has_spare_place())
    check_udp(selector_.listener(0), wire::PathCheck::kWantsStream);
}

wire::RemoteBuffer UdpChannel::expose_buffer(ConstBytes memory, CopyRole role,
                                             memory::RegionId /*region*/) {
  if (role != CopyRole::kSource || memory::device::is_tagged(memory.data())) return {};
  return expose_if_faster(memory, {});
}

wire::RemoteBuffer UdpChannel::expose_list(Pieces pieces, CopyRole role) {
  return role == CopyRole::kSource ? expose_if_faster(extent_of(pieces), pieces)
                                   : wire::RemoteBuffer{};
}

wire::RemoteBuffer UdpChannel::expose_if_faster(ConstBytes memory, Pieces pieces) {
  if (!always_uses_stream() && memory.size() <= kLongestByFrames) return {};
  return serves_reads(memory.size()) ? expose(memory, pieces) : wire::RemoteBuffer{};
}

wire::RemoteBuffer UdpChannel::expose_in_burst(ConstBytes memory) {
  if (memory::device::is_tagged(memory.data()) || sends_eagerly(memory.size())) return {};
  const bool direct = serves_reads(memory.size()) && tcp_->source.may_speculate();
  return direct ? expose(memory, {}) : wire::RemoteBuffer{};
}

// If not, the payload counts as one that goes by the other carrier.
bool UdpChannel::serves_reads(size_t size) {
  if (stream_open() && (always_uses_stream() || (choice_ && choice_->reads_use_tcp()))) return true;
  if (choice_) choice_->on_not_exposed(size);
  return false;
}

wire::RemoteBuffer UdpChannel::expose(ConstBytes memory, Pieces pieces) {
  tcp_->was_hot = carriers_.streams.is_hot(*tcp_->stream);
  carriers_.streams.touch(*tcp_->stream, shared_.now);
  if (tcp_->exposed_in_poll.poll != shared_.polls) tcp_->exposed_in_poll = {shared_.polls, 0};
  tcp_->exposed_in_poll.bytes += memory.size();
  return tcp_->source.expose(memory, pieces);
}

wire::RemoteBuffer UdpChannel::send_speculatively(const wire::RemoteBuffer& buffer, bool more) {
  if (!stream_open()) return buffer;
  tcp_->reply_delay.on_response(shared_.read_clock());
  // Where payloads cross, an RTS in the stream would wait behind them, and hold up replies by UDP.
  // That costs less than to let a payload leave the cache, if the caller has just written it.
  const bool paused = shared_.now - std::exchange(tcp_->last_output, shared_.now) >= kTimeToWrite;
  const bool one_way = shared_.now - tcp_->last_read >= kOneWayAfter;
  const bool may_leave = !tcp_->stream->backed_up() && (one_way || paused || !tcp_->source.busy());
  const uint64_t key = tcp_->source.speculate(buffer.key);
  if (key != buffer.key && may_leave) {
    const bool follows = std::exchange(tcp_->posted_in_poll, shared_.polls) == shared_.polls;
    const bool waits = more && follows && tcp_->source.backlog_within(kWorthACall) < kWorthACall;
    next_push_ = waits ? Push::kHold : Push::kServe;
    // The RTS needs no datagram of its own if the peer is likely to be polling the stream.
    set_part_follows(tcp_->was_hot);
  } else if (key != buffer.key) {
    next_push_ = Push::kHold;  // the payload waits for a poll, so its RTS can share a datagram
  }
  if (next_push_ == Push::kHold) tcp_->held_since = std::min(tcp_->held_since, shared_.now);
  tcp_->has_output = true;
  schedule();
  if (choice_) choice_->update(totals(), shared_.now);
  return {.key = key};
}

// Where payloads cross, the peer's would otherwise pile up in the socket, and leave the cache.
bool UdpChannel::is_poll_due() const {
  return tcp_ && tcp_->exposed_in_poll.poll == shared_.polls &&
         tcp_->exposed_in_poll.bytes >= kBetweenPolls &&
         shared_.now - tcp_->last_read < kOneWayAfter;
}

void UdpChannel::set_part_follows(bool follows) {
  tcp_->part_follows = follows;
  if (connection_) connection_->keep_to_stream(follows);
}

void UdpChannel::unexpose_buffer(const wire::RemoteBuffer& buffer) {
  if (!tcp_) return;
  const auto [size, was_read, unsent] = tcp_->source.unexpose(buffer.key);
  if (unsent && stream_open()) tcp_->stream->close();
  if (!was_read || !choice_) return;
  choice_->on_read(size);
  choice_->update(totals(), shared_.now);
}

void UdpChannel::revoke_buffers() {
  if (!tcp_) return;
  if (stream_open() && (tcp_->source.busy() || tcp_->source.sending() || tcp_->sink.waiting()))
    tcp_->stream->close();
  tcp_->source.revoke();
}

bool UdpChannel::on_read_request(ConstBytes packet) {
  const auto request = wire::decode_read_request(packet);
  if (!request || !tcp_->source.on_request(*request)) return false;
  if (choice_) choice_->update(totals(), shared_.now);
  return true;
}

bool UdpChannel::on_read_miss(ConstBytes packet) {
  const auto miss = wire::decode_read_miss(packet);
  if (miss) tcp_->source.on_miss(miss->key);
  return miss.has_value();
}

std::optional<tcp::Part> UdpChannel::next_part() {
  set_part_follows(false);
  return tcp_->proven ? tcp_->source.next_part() : std::nullopt;
}

void UdpChannel::on_part_sent() {
  // The peer acknowledges an offer only when it has read the payload behind it.
  if (tcp_->source.sends_speculatively()) connection_->put_off_probe(shared_.read_clock());
  tcp_->source.on_part_sent();
  if (choice_) choice_->on_copying(tcp_->stream->take_copying_time());
}

CopyMethod UdpChannel::choose_copy_method(const wire::RemoteBuffer& /*source*/, ConstBytes sink,
                                          bool /*rma_write*/) {
  return stream_open() && !memory::device::is_tagged(sink.data()) ? CopyMethod::kSinkReads
                                                                  : CopyMethod::kFrames;
}

CopyStatus UdpChannel::read(const wire::RemoteBuffer& from, Bytes into, uint32_t ticket,
                            memory::RegionId /*region*/) {
  return start_read(from, into, {}, ticket);
}

CopyStatus UdpChannel::read_list(const wire::RemoteBuffer& from, const ListRange& into,
                                 uint32_t ticket) {
  return start_read(from, extent_of(into.pieces), into.pieces, ticket);
}

CopyStatus UdpChannel::start_read(const wire::RemoteBuffer& from, Bytes into, Pieces pieces,
                                  uint32_t ticket) {
  if (!stream_open()) return CopyStatus::kFailed;
  const bool first = !tcp_->sink.waiting();
  if (first) tcp_->reading_since = shared_.read_clock();
  tcp_->stream->expects_parts = true;
  if (tcp_->sink.add(from.key, into, ticket, pieces)) {
    const wire::ReadRequest request{wire::make_header(id_, wire::PacketType::kReadRequest,
                                                      sizeof request, wire::PathId::kStream),
                                    from.key, from.address, into.size()};
    tcp_->has_output = true;
    first ? send_on_stream(bytes_of(request)) : tcp_->stream->queue(bytes_of(request));
  } else {
    carriers_.streams.touch(*tcp_->stream, shared_.now);
    if (tcp_->sink.wait_deadline() != kNever) tcp_->stream->on_ready(0);
  }
  shared_.note_traffic();
  schedule();
  return CopyStatus::kUnderWay;
}

tcp::Placement UdpChannel::place_part(const wire::ReadData& part) {
  if (!tcp_->proven) return {tcp::Placement::Kind::kInvalid};
  const tcp::Placement placement = tcp_->sink.place_part(part, shared_.now);
  if (placement.kind == tcp::Placement::Kind::kDrop) {
    tcp_->stream->queue(
        bytes_of(wire::ReadMiss{wire::make_header(id_, wire::PacketType::kReadMiss,
                                                  sizeof(wire::ReadMiss), wire::PathId::kStream),
                                part.key}));
  }
  if (placement.into.empty()) schedule();
  return placement;
}

void UdpChannel::on_part_placed(size_t size) {
  tcp_->sink.on_part_placed(size);
  tcp_->placed += size;
  connection_->put_off_ack(shared_.read_clock());
  if (choice_) {
    choice_->on_part_received(size);
    choice_->on_copying(tcp_->stream->take_copying_time());
  }
  tcp_->stream->expects_parts = tcp_->sink.expects_parts();
  if (tcp_->sink.has_finished()) schedule();
}

void UdpChannel::report_reads() {
  tcp_->last_read = shared_.now;
  const bool held = delays_reply();
  tcp_->unanswered = (held ? tcp_->unanswered : 0) + std::exchange(tcp_->placed, 0);
  bool may_wait = !connection_->has_open_batch() || held;
  while (is_open() && tcp_->sink.has_finished()) {
    const auto [ticket, done] = tcp_->sink.take_finished();
    shared_.host.on_copied(*this, ticket, done);
    may_wait &= done;
  }
  if (!may_wait || !is_open() || !connection_->has_open_batch()) return;
  // A source that keeps a short window full hears when half of it has been read.
  if (tcp_->sink.expected_bytes() >= std::min(tcp_->unanswered, kKeepsSourceBusy)) {
    tcp_->reply_delay.await_more_replies(waiting_output(), shared_.now);
  } else if (!tcp_->sink.waiting() && !tcp_->source.busy()) {
    tcp_->reply_delay.await_response(waiting_output(), shared_.now);
  }
  if (!delays_reply()) return;
  tcp_->held_since = std::min(tcp_->held_since, shared_.now);
  shared_.host.on_holding(shared_.bulk_holds.urgency());
}

// Where payloads cross, a datagram takes time from both, and a read may outlast the Ack delay.
ReplyDelay::Output UdpChannel::waiting_output() const {
  return {connection_->open_bytes(),
          tcp_->source.busy() ? connection_->ack_limit() : connection_->ack_due()};
}

bool UdpChannel::delays_reply() {
  return tcp_->reply_delay.deadline() != kNever && is_open() &&
         tcp_->reply_delay.holds(waiting_output(), shared_.now);
}

Time UdpChannel::stalled_since() const {
  return std::max(tcp_->reading_since, tcp_->stream->last_arrival);
}

Time UdpChannel::stall_deadline() const {
  if (!tcp_->sink.waiting() || on_stream()) return kNever;
  const Time last = std::max(stalled_since(), tcp_->stall_checked);
  return last +
         std::max(kBetweenStallChecks + kRoundTripsBetweenStallChecks * connection_->round_trip(),
                  (last - stalled_since()) / 4);
}

// A peer that is silent on UDP too has only lost its processor, which is no fault of TCP's.
void UdpChannel::check_stalled_read() {
  if (tcp_->stall_checked <= stalled_since()) {
    tcp_->answers_in_stall = 0;
  } else if (connection_->last_progress() > tcp_->stall_checked) {
    ++tcp_->answers_in_stall;
  }
  if (tcp_->answers_in_stall == kAnswersInStall) return tcp_->stream->close(ETIMEDOUT);
  tcp_->stall_checked = shared_.now;
  connection_->verify(shared_.now);
}

}  // namespace weft::link::udp
