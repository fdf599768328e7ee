// One non-blocking TCP connection, which carries whole packets and the bytes of direct reads.
//
// Packets that the kernel cannot take at once wait in a buffer. A read's bytes go between the
// callers' memory and the socket in parts that each follow a ReadData packet, so that packets can
// pass between them. Any error closes the stream, and its owner finds that out later. Where the
// link encrypts, all of this goes through its Sealer: see stream_sealed.cpp.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/list.hpp"
#include "base/poller.hpp"
#include "base/time.hpp"
#include "link/link.hpp"
#include "link/tcp/socket_writer.hpp"
#include "wire/packet.hpp"

namespace weft::link::tcp {

class Stream;

// List tags.
struct ByUse;
struct Ready;

// If it has pieces, `bytes` gives only their size.
struct Part {
  ConstBytes bytes{};
  uint64_t speculative_key = 0;
  bool more = false;  // another follows at once
  Pieces pieces{};
};

// What becomes of a part that is about to arrive. While it waits, so does all behind it.
struct Placement {
  enum class Kind : uint8_t { kPlace, kWait, kDrop, kInvalid };

  Kind kind;
  Bytes into{};
  Pieces pieces{};
};

class StreamOwner {
 public:
  virtual uint64_t connection_id() const = 0;

  virtual std::optional<Part> next_part() = 0;
  virtual void on_part_sent() = 0;

  // What next_part will return, `ahead` calls after the next, if that is known and in one piece.
  virtual std::optional<Part> peek_part(size_t /*ahead*/) const { return std::nullopt; }

  // After kWait it is asked again, whenever the stream is read.
  virtual Placement place_part(const wire::ReadData& part) = 0;
  virtual void on_part_placed(size_t size) = 0;
  virtual size_t expected_bytes() const = 0;  // of the parts that have a place

  // May come from within any call on the stream, so it should only take note.
  virtual void on_stream_closed() = 0;

 protected:
  ~StreamOwner() = default;
};

class PacketReader {
 public:
  virtual void on_packet(Stream& stream, const wire::PacketHeader& header, ConstBytes packet) = 0;

 protected:
  ~PacketReader() = default;
};

// `chain` belongs to one direction of one stream. What is sealed lasts until the next sealing.
class Sealer {
 public:
  virtual ConstBytes seal(ConstBytes packets, uint64_t& chain) = 0;

  // Seals the ReadData packet, unless that is empty, and as much as it takes off `bytes`. The
  // result starts at `into`, unless that is empty.
  virtual ConstBytes seal_part(uint64_t connection, ConstBytes announcement, ConstBytes& bytes,
                               uint64_t& chain, Bytes into) = 0;

  // In place, for a connection that it knows. Empty unless the packet is authentic and next in
  // turn.
  virtual bool knows(uint64_t connection) const = 0;
  virtual Bytes unseal(Bytes packet, uint64_t& chain) = 0;

 protected:
  ~Sealer() = default;
};

// What the streams of a link share.
struct StreamShared {
  Poller& poller;
  Sealer* const sealer;         // null unless the link encrypts
  List<Stream, Ready> ready{};  // those that the poller has reported
  bool ring_taken = false;
};

class Stream final : public Watcher, public ListNode<ByUse>, public ListNode<Ready> {
 public:
  // Throws Error.
  Stream(Descriptor socket, const wire::Address& remote, StreamShared& shared, Time now);
  ~Stream();

  const wire::Address& remote() const { return remote_; }
  Time opened() const { return opened_; }
  bool closed() const { return !socket_; }
  int error() const { return error_; }  // the errno that closed it, or 0

  // Whether the other host has answered.
  bool established() const { return established_; }

  // `queue` only buffers, until the next send or write.
  void send(ConstBytes packets);
  void queue(ConstBytes packets);

  // Whether it is in the poller. If that has no room, the stream closes.
  void set_watched(bool watched);

  // Asking takes no lock. A read or write that finds nothing to do would hold up arriving packets.
  bool has_work() const;

  bool backed_up() const { return watches_output_ || writer_.waits(); }
  bool in_read() const { return !part_in_.empty(); }
  bool has_incoming_part() const { return in_read() || waiting_part_; }
  bool has_unparsed_input() const { return !partial_.empty(); }

  // Whether any bytes of a part have come or gone since the last call.
  bool take_part_progress() { return std::exchange(part_moved_, false); }

  // The time spent in system calls that moved parts, since the last call.
  Duration take_copying_time() { return std::exchange(copying_, {}); }

  // About how many bytes TCP has lost since the last call. It looks only now and then.
  uint64_t take_retransmitted();

  // Each does a bounded amount, and returns true if any byte moved. `buffer` is scratch space.
  bool write();
  bool read(Bytes buffer, PacketReader& reader);

  // Afterwards it touches no caller's memory.
  void close(int error = 0);

  void on_ready(uint32_t events) override;

  StreamOwner* owner = nullptr;
  Time last_use;
  Time last_arrival;
  const uint64_t challenge;  // of its path check
  bool expects_parts = false;
  bool retired = false;  // by its set

 private:
  static constexpr size_t kBytesPerTurn = kMiB;

  // Moves on to the part's next piece, if one has just ended.
  bool in_part() {
    if (part_out_.empty()) part_out_ = take_first(pieces_out_);
    return !header_out_.empty() || !part_out_.empty();
  }
  bool has_output() { return in_part() || output_sent_ != output_.size() || writer_.holds_bytes(); }
  void append(ConstBytes bytes);
  // It waits only between parts, since the peer may be waiting for a report that is queued here.
  bool may_begin_part() { return !writer_.is_far_ahead(socket_.get()); }
  bool begin_part();
  wire::ReadData header_of(const Part& part) const;
  size_t transmit(Pieces pieces, bool more = false);
  size_t transmit_parts(ConstBytes packets, size_t room);
  void watch_output(bool wanted);
  static iovec iovec_of(ConstBytes bytes) {
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }
  static Bytes take_first(Pieces& pieces);
  void parse(Bytes input, PacketReader& reader);
  bool place_next_part();
  Bytes take_part(Bytes input);
  void on_placed(size_t size);
  void on_taken(size_t size, Time start, Duration took);

  // stream_sealed.cpp
  template <class Work>
  auto or_close(Work work) -> decltype(work());
  ConstBytes seal(ConstBytes packets);
  bool write_sealed();
  Bytes unseal(Bytes packet, PacketReader& reader);

  Descriptor socket_;
  Poller& poller_;
  List<Stream, Ready>& ready_;
  wire::Address remote_;
  Time opened_;
  Sealer* const sealer_;  // null unless the link encrypts
  uint64_t sealed_chain_ = 0;
  uint64_t unsealed_chain_ = 0;

  SocketWriter writer_;
  std::vector<std::byte> output_;
  size_t output_sent_ = 0;
  wire::ReadData part_header_{};
  ConstBytes header_out_;  // what is left of that
  ConstBytes part_out_;
  Pieces pieces_out_;  // that follow it
  bool more_parts_ = false;
  size_t before_part_ = 0;  // how much of the output leaves first; if sealed, up to the part's end

  std::optional<wire::ReadData> waiting_part_;
  std::vector<std::byte> partial_;  // the start of a packet, or what came behind a waiting part
  Bytes part_in_;                   // what is left to fill
  Pieces pieces_in_;                // and after that
  uint64_t to_drop_ = 0;            // bytes
  bool data_came_last_ = false;
  bool reports_wanted_ = false;
  uint64_t taken_ = 0;     // from the socket
  uint64_t reported_ = 0;  // of those bytes
  Duration reading_{};     // since then

  Duration copying_{};
  uint64_t sent_since_look_ = 0;
  uint32_t lost_segments_ = 0;  // as reported so far
  int error_ = 0;
  bool established_ = false;
  bool part_moved_ = false;
  bool watched_ = true;
  bool watches_output_ = false;
  ForkGeneration fork_generation_;
};

}  // namespace weft::link::tcp
