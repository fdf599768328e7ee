#include "reliable/receiver.hpp"

namespace weft::reliable {
namespace {

// With so many gaps, an acknowledgement waits for this many packets or this long.
constexpr size_t kManyGaps = 8;
constexpr uint8_t kPacketsPerHeldAck = 16;
constexpr Duration kLongestAckHold = 1ms;

uint16_t delay_field(Duration delay) {
  return static_cast<uint16_t>(std::clamp<Duration::rep>(delay / 1us, 0, wire::kUnknownDelay));
}

}  // namespace

wire::PathId Receiver::arrival_path() const {
  if (latest_ == nullptr) return wire::path_id(route_, 0);
  if (latest_->path == wire::PathId::kStream) return wire::PathId::kStream;
  const size_t lane = wire::lane_of(latest_->path);
  return wire::path_id(route_, lane == 0 ? 0 : lane % state_.lanes);
}

void Receiver::on_answer_heard(wire::PathId path) {
  if (searched_from_ == wire::PathId::kNone) return;
  found_path_ = path != searched_from_ ? path : wire::PathId::kNone;
  searched_from_ = wire::PathId::kNone;
}

void Receiver::select(const wire::PacketHeader& header) {
  for (Arrival& arrival : arrivals_) {
    if (arrival.path != header.path) continue;
    latest_ = &arrival;
    return;
  }
  // Only a peer that breaks the rules has more paths than this.
  if (arrivals_.size() < wire::kMaxPaths) arrivals_.emplace_back();
  latest_ = &arrivals_.back();
  *latest_ = {.number = header.number - 1, .padded = header.number ^ 1U << 31, .path = header.path};
}

void Receiver::on_packet_slow(const wire::PacketHeader& header, const RxInfo& rx) {
  // A number that is far behind is really ahead, on a path that has long been idle.
  if (latest_->number - header.number > 2 * wire::kSequenceWindow) {
    latest_->number = header.number;
    latest_->at = rx.arrived;
  }
  if (header.type == wire::PacketType::kProbe) {
    if (header.length > sizeof header) latest_->padded = header.number;
    needs_full_ack_ = true;
  } else if (header.type == wire::PacketType::kPathProbe) {
    needs_full_ack_ = true;
  } else if (header.type == wire::PacketType::kUrgentData) {
    state_.credit.note_active(last_active_, rx.now);
  }
  if (rx.marked) {
    ++state_.statistics.marked_datagrams;
    if (latest_->marked < UINT8_MAX) ++latest_->marked;
    needs_full_ack_ = true;
  }
  if (header.type != wire::PacketType::kData || rx.marked) {
    ack_held_until_ = {};
  } else if (rx.now - rx.arrived > kLongestAckDelay) {
    return;  // a receiver that is behind would fall further behind by reporting each gap
  }
  ack_limit_ = rx.now;
}

bool Receiver::admit_out_of_order(uint64_t sequence) {
  if (++packets_since_ack_ >= kPacketsPerHeldAck) ack_held_until_ = {};
  if (arrived_.contains(sequence)) {
    ++duplicates_;
    ++state_.statistics.duplicate_datagrams;
    needs_full_ack_ = true;
    ack_limit_ = Time{};
    return false;
  }
  if (arrived_.runs().size() == wire::kMaxRanges && !arrived_.contains(sequence - 1) &&
      !arrived_.contains(sequence + 1)) {
    return false;
  }
  arrived_.insert({sequence, sequence + 1});
  if (arrived_.runs().size() < kManyGaps) ack_held_until_ = {};
  return true;
}

void Receiver::piggyback(wire::DataHeader& header, Time now) const {
  header.acknowledged = acknowledged();
  header.credit = state_.credit.grant(last_active_);
  header.acked_path = wire::PathId::kNone;
  if (!can_piggyback() || latest_->repeats == 0) return;
  header.acked_path = latest_->path;
  header.path_ack_number = latest_->number;
  header.path_ack_delay = delay_field(now - latest_->at);
}

void Receiver::on_piggybacked() {
  if (!can_piggyback() || needs_full_ack_ || told_ != state_.overload.backoff()) return;
  if (latest_->repeats != 0) --latest_->repeats;
  ack_wanted_ = ack_limit_ = kNever;
}

size_t Receiver::write_ack(uint64_t connection, wire::PathId path, Bytes into, Time now) {
  std::byte* end = into.data() + sizeof(wire::AckHeader);
  uint8_t path_ack_count = 0;
  for (Arrival& arrival : arrivals_) {
    if (arrival.repeats == 0) continue;
    end = store(end, wire::PathAck{arrival.number, delay_field(now - arrival.at), arrival.path,
                                   arrival.marked, arrival.padded});
    ++path_ack_count;
    --arrival.repeats;
    arrival.marked = 0;
  }
  const uint64_t floor = arrived_.floor();
  for (const Run& run : arrived_.runs()) {
    if (end + sizeof(wire::AckRange) > into.data() + into.size()) break;
    end = store(end, wire::AckRange{static_cast<uint16_t>(run.begin - floor),
                                    static_cast<uint16_t>(run.end - floor)});
  }
  const auto length = static_cast<size_t>(end - into.data());
  store(into.data(),
        wire::AckHeader{
            wire::make_header(connection, wire::PacketType::kAck, length, path, state_.load(now)),
            acknowledged(), duplicates_, state_.credit.grant(last_active_), path_ack_count});
  ack_wanted_ = ack_limit_ = kNever;
  ack_held_until_ = arrived_.runs().size() >= kManyGaps ? now + kLongestAckHold : Time{};
  packets_since_ack_ = 0;
  needs_full_ack_ = false;
  told_ = state_.overload.backoff();
  return length;
}

void Receiver::trim() {
  arrived_.trim();
  if (arrivals_.size() <= 1 || ack_due() != kNever) return;
  arrivals_ = std::vector<Arrival>{*latest_};
  latest_ = arrivals_.data();
}

}  // namespace weft::reliable
