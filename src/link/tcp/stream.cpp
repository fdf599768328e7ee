#include "link/tcp/stream.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"

// Polls and receives go through syscall(), since the C library's wrappers are cancellation points.

namespace weft::link::tcp {
namespace {

// Twice what a channel has in flight, so only a peer that does not read gets there.
constexpr size_t kMostOutput = 8 * kMiB;

// What is read behind a part, or while one is expected. Of that, a part's start is copied twice.
constexpr size_t kLookAhead = 512;

// A call's last segment is short, and costs nearly as much as a full one. So parts share a call.
constexpr size_t kMostFollowers = 15;

constexpr size_t kBetweenLooks = 4 * kMiB;  // at the kernel's count of retransmissions

}  // namespace

Bytes Stream::take_first(Pieces& pieces) {
  if (pieces.empty()) return {};
  const iovec& first = std::exchange(pieces, pieces.subspan(1)).front();
  return {static_cast<std::byte*>(first.iov_base), first.iov_len};
}

Stream::Stream(Descriptor socket, const wire::Address& remote, StreamShared& shared, Time now)
    : last_use(now),
      last_arrival(now),
      challenge(random_u64() | 1),
      socket_(std::move(socket)),
      poller_(shared.poller),
      ready_(shared.ready),
      remote_(remote),
      opened_(now),
      sealer_(shared.sealer),
      writer_(shared.ring_taken, sealer_ != nullptr) {
  poller_.add(socket_.get(), this);
}

Stream::~Stream() {
  if (!closed() && watched_ && !fork_generation_.inherited()) poller_.remove(socket_.get(), this);
}

void Stream::close(int error) {
  if (closed()) return;
  if (watched_ && !fork_generation_.inherited()) poller_.remove(socket_.get(), this);
  socket_.reset();
  writer_.drop_ring();
  error_ = error;
  header_out_ = part_out_ = part_in_ = {};
  pieces_out_ = pieces_in_ = {};
  output_ = std::vector<std::byte>();
  output_sent_ = before_part_ = 0;
  on_ready(0);  // its set disposes of it from that list
  if (owner != nullptr) owner->on_stream_closed();
}

void Stream::on_ready(uint32_t /*events*/) {
  if (!List<Stream, Ready>::holds(*this)) ready_.push_back(*this);
}

void Stream::watch_output(bool wanted) {
  if (closed() || std::exchange(watches_output_, wanted) == wanted || !watched_) return;
  try {
    poller_.watch_output(socket_.get(), this, wanted);
  } catch (const Error& error) {
    close(error.code());
  }
}

void Stream::set_watched(bool watched) {
  if (closed() || watched == watched_) return;
  try {
    if (watched) {
      poller_.add(socket_.get(), this);
    } else {
      poller_.remove(socket_.get(), this);
    }
    watched_ = watched;
    watch_output(std::exchange(watches_output_, false));
  } catch (const Error& error) {
    close(error.code());
  }
}

bool Stream::has_work() const {
  if (waiting_part_) return true;
  pollfd entry{socket_.get(), static_cast<short>(watches_output_ ? POLLIN | POLLOUT : POLLIN)};
  const timespec no_wait{};
  return syscall(SYS_ppoll, &entry, 1, &no_wait, nullptr, 0) != 0;
}

uint64_t Stream::take_retransmitted() {
  if (sent_since_look_ < kBetweenLooks) return 0;
  sent_since_look_ = 0;
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return 0;
  // What the peer got twice was only reordered. It may say so after this look.
  const auto lost =
      static_cast<int32_t>(info.tcpi_total_retrans - info.tcpi_dsack_dups - lost_segments_);
  if (lost <= 0) return 0;
  lost_segments_ += static_cast<uint32_t>(lost);
  return static_cast<uint64_t>(lost) * info.tcpi_snd_mss;
}

// Returns how many bytes the kernel took.
size_t Stream::transmit(Pieces pieces, bool more) {
  const size_t wanted = size_of(pieces);
  const long sent = writer_.write(socket_.get(), pieces, more);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) {
    error_ = errno;
    // What the peer sent before it went can still be read, and the read then closes the stream.
    if (established_ && (error_ == EPIPE || error_ == ECONNRESET)) return wanted;
    close(error_);
  }
  const auto taken = static_cast<size_t>(std::max(sent, 0L));
  established_ |= taken != 0;
  sent_since_look_ += taken;
  if (taken != wanted || writer_.holds_bytes()) watch_output(true);
  return taken;
}

// Sends the rest of this part, and behind it the parts that fit in `room` bytes with it.
size_t Stream::transmit_parts(ConstBytes packets, size_t room) {
  std::array<iovec, 3 + kMaxListPieces + 2 * kMostFollowers> pieces;
  std::array<wire::ReadData, kMostFollowers> headers;
  auto* end = pieces.begin();
  for (const ConstBytes piece : {packets, header_out_, part_out_}) *end++ = iovec_of(piece);
  end = std::ranges::copy(pieces_out_, end).out;
  size_t size = size_of({pieces.begin(), end});
  bool more = more_parts_;
  const bool packets_follow = output_sent_ + packets.size() != output_.size();
  for (size_t i = 0; i < kMostFollowers && more && !packets_follow; ++i) {
    const std::optional<Part> part = owner->peek_part(i);
    if (!part || size + part->bytes.size() > room) break;
    headers[i] = header_of(*part);
    *end++ = iovec_of(bytes_of(headers[i]));
    *end++ = iovec_of(part->bytes);
    size += sizeof headers[i] + part->bytes.size();
    more = part->more;
  }
  return transmit({pieces.begin(), end}, more && size < room);
}

void Stream::send(ConstBytes packets) {
  if (sealer_ != nullptr && !closed()) packets = seal(packets);
  if (closed()) return;
  if (!has_output()) return append(packets.subspan(transmit(std::array{iovec_of(packets)})));
  append(packets);
  if (!watches_output_) write();
}

void Stream::queue(ConstBytes packets) {
  append(sealer_ != nullptr && !closed() ? seal(packets) : packets);
}

void Stream::append(ConstBytes bytes) {
  if (closed() || bytes.empty()) return;
  if (output_.size() - output_sent_ + bytes.size() > kMostOutput) return close(ENOBUFS);
  if (output_sent_ > output_.size() / 2) {
    output_.erase(output_.begin(), output_.begin() + static_cast<ptrdiff_t>(output_sent_));
    output_sent_ = 0;
  }
  try {
    output_.insert(output_.end(), bytes.begin(), bytes.end());
  } catch (const std::bad_alloc&) {
    close(ENOMEM);  // a packet's start may have left
  }
}

wire::ReadData Stream::header_of(const Part& part) const {
  return {
      wire::make_header(owner->connection_id(), wire::PacketType::kReadData, sizeof(wire::ReadData),
                        wire::PathId::kStream, writer_.wants_reports() ? wire::kWantsReports : 0),
      part.bytes.size(), part.speculative_key};
}

bool Stream::begin_part() {
  const std::optional<Part> part = owner != nullptr ? owner->next_part() : std::nullopt;
  if (!part) return false;
  before_part_ = output_.size() - output_sent_;
  pieces_out_ = part->pieces;
  part_out_ = pieces_out_.empty() ? part->bytes : take_first(pieces_out_);
  more_parts_ = part->more;
  part_header_ = header_of(*part);
  header_out_ = bytes_of(part_header_);
  return true;
}

bool Stream::write() {
  if (sealer_ != nullptr) return write_sealed();
  size_t moved = 0;
  size_t sent_ahead = 0;  // of the parts that follow, which have left in the same call
  while (!closed()) {
    // Packets that must wait for room are not tied to a part, so that more can join them.
    const bool backed_up = sent_ahead == 0 && watches_output_ && has_output();
    const bool part =
        in_part() || (!backed_up && (sent_ahead != 0 || may_begin_part()) && begin_part());
    if (!has_output()) {
      watch_output(false);
      break;
    }
    if (moved >= kBytesPerTurn && sent_ahead == 0) {
      watch_output(true);
      break;
    }
    const ConstBytes packets =
        ConstBytes(output_).subspan(output_sent_, part ? before_part_ : std::dynamic_extent);
    const size_t wanted =
        packets.size() + header_out_.size() + part_out_.size() + size_of(pieces_out_);
    const Time start = part ? Clock::now() : Time{};
    if (sent_ahead == 0) {
      sent_ahead = part ? transmit_parts(packets, kBytesPerTurn - moved)
                        : transmit(std::array{iovec_of(packets)});
    }
    if (closed()) break;
    const size_t taken = std::min(sent_ahead, wanted);
    sent_ahead -= taken;
    moved += taken;
    const size_t of_packets = std::min(taken, packets.size());
    output_sent_ += of_packets;
    if (part) {
      copying_ += Clock::now() - start;
      part_moved_ |= taken != of_packets;
      before_part_ -= of_packets;
      const size_t of_header = std::min(taken - of_packets, header_out_.size());
      header_out_ = header_out_.subspan(of_header);
      for (size_t left = taken - of_packets - of_header; left != 0 && in_part();) {
        const size_t of_piece = std::min(left, part_out_.size());
        part_out_ = part_out_.subspan(of_piece);
        left -= of_piece;
      }
      if (!in_part()) owner->on_part_sent();
    }
    if (taken != wanted || (sent_ahead == 0 && writer_.holds_bytes())) break;
  }
  return moved != 0;
}

bool Stream::read(Bytes buffer, PacketReader& reader) {
  size_t moved = 0;
  if (waiting_part_) {
    if (closed() || !place_next_part()) return false;
    std::copy(partial_.begin(), partial_.end(), buffer.begin());
    parse(buffer.first(partial_.size()), reader);
    moved = sizeof(wire::ReadData);
  }
  while (!closed() && !waiting_part_ && moved < kBytesPerTurn) {
    const size_t kept = partial_.size();
    const Bytes direct = sealer_ == nullptr ? part_in_ : Bytes();
    const bool part_is_next = expects_parts && !data_came_last_ && kept == 0 && to_drop_ == 0;
    const bool peeks = !direct.empty() || (part_is_next && sealer_ == nullptr);
    const Pieces rest = direct.empty() ? Pieces() : pieces_in_;
    const size_t placeable = direct.size() + size_of(rest);
    const Bytes behind = buffer.subspan(kept, peeks ? kLookAhead : buffer.size() - kept);
    std::array<iovec, 2 + kMaxListPieces> parts;
    parts[0] = iovec_of(direct);
    *std::ranges::copy(rest, &parts[1]).out = iovec_of(behind);
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = 2 + rest.size()};
    const bool of_part = in_read();
    const Time start = Clock::now();
    const long result = syscall(SYS_recvmsg, socket_.get(), &message, 0);
    if (result == 0 || (result < 0 && errno != EAGAIN && errno != EINTR))
      close(result == 0 ? error_ : errno);
    if (result <= 0) break;
    established_ = true;
    const auto size = static_cast<size_t>(result);
    Duration took = Clock::now() - start;
    moved += size;
    part_moved_ |= !part_in_.empty() || to_drop_ != 0;
    const size_t placed = std::min(size, placeable);
    if (placed != 0) {
      copying_ += took;
      on_placed(placed);
    }
    std::copy(partial_.begin(), partial_.end(), buffer.begin());
    parse(buffer.first(kept + size - placed), reader);
    if (sealer_ != nullptr && of_part) {
      took = Clock::now() - start;  // with the unsealing
      copying_ += took;
    }
    on_taken(size, start, took);
    if (size < placeable + behind.size()) break;
  }
  return moved != 0;
}

void Stream::on_taken(size_t size, Time start, Duration took) {
  writer_.on_received(size, start);
  taken_ += size;
  reading_ += took;
  if (taken_ - reported_ < wire::kBetweenReports || !reports_wanted_ || owner == nullptr) return;
  reported_ = taken_;
  const auto spent = std::chrono::duration_cast<std::chrono::microseconds>(reading_);
  reading_ = 0s;
  queue(bytes_of(wire::StreamReport{
      .header = wire::make_header(owner->connection_id(), wire::PacketType::kStreamReport,
                                  sizeof(wire::StreamReport), wire::PathId::kStream),
      .offset = taken_,
      .reading_us = static_cast<uint32_t>(spent.count())}));
}

void Stream::on_placed(size_t size) {
  for (size_t left = size; left != 0;) {
    const size_t of_piece = std::min(left, part_in_.size());
    part_in_ = part_in_.subspan(of_piece);
    left -= of_piece;
    if (part_in_.empty()) part_in_ = take_first(pieces_in_);
  }
  owner->on_part_placed(size);
}

// False while it waits.
bool Stream::place_next_part() {
  using enum Placement::Kind;
  const Placement placement =
      owner != nullptr ? owner->place_part(*waiting_part_) : Placement{kInvalid};
  if (placement.kind == kWait) return false;
  if (placement.kind == kInvalid) close(EPROTO);
  if (placement.kind == kDrop) to_drop_ = waiting_part_->size;
  if (!closed()) {
    pieces_in_ = placement.pieces;
    part_in_ = pieces_in_.empty() ? placement.into : take_first(pieces_in_);
  }
  waiting_part_.reset();
  return true;
}

// Returns what is behind the part.
Bytes Stream::take_part(Bytes input) {
  const size_t dropped = std::min<uint64_t>(input.size(), to_drop_);
  to_drop_ -= dropped;
  size_t placed = 0;
  while (const size_t size = std::min(input.size() - placed, part_in_.size())) {
    std::memcpy(part_in_.data(), input.data() + placed, size);
    on_placed(size);
    placed += size;
  }
  return input.subspan(dropped + placed);
}

void Stream::parse(Bytes input, PacketReader& reader) {
  if (sealer_ == nullptr) input = take_part(input);
  while (!closed() && input.size() >= sizeof(wire::PacketHeader)) {
    const size_t length = load<wire::PacketHeader>(input.data()).length;
    if (length > input.size() && length <= wire::kMaxDatagram) break;
    auto header = wire::decode_header(input);
    if (!header) return close(EPROTO);
    Bytes packet = input.first(length);
    input = input.subspan(length);
    if (sealer_ != nullptr) {
      packet = unseal(packet, reader);
      if (packet.empty()) continue;
      header->length = static_cast<uint16_t>(packet.size());
    }
    if (header->type == wire::PacketType::kStreamReport) {
      const auto report = wire::decode_stream_report(packet);
      if (!report || !writer_.on_report(*report)) return close(EPROTO);
      continue;
    }
    data_came_last_ =
        header->type == wire::PacketType::kData || header->type == wire::PacketType::kUrgentData;
    if (header->type != wire::PacketType::kReadData) {
      try {
        reader.on_packet(*this, *header, packet);
      } catch (const std::exception&) {
        close(ENOMEM);  // the rest of the input is lost
      }
      continue;
    }
    waiting_part_ = wire::decode_read_data(packet);
    if (!waiting_part_) return close(EPROTO);
    reports_wanted_ = header->number == wire::kWantsReports;
    if (!place_next_part()) break;
    if (sealer_ == nullptr) input = take_part(input);
  }
  try {
    partial_.assign(input.begin(), closed() ? input.begin() : input.end());
  } catch (const std::bad_alloc&) {
    close(ENOMEM);
  }
}

}  // namespace weft::link::tcp
