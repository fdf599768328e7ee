// The rendezvous protocol of long messages, writes and reads. The source has the payload, and the
// sink receives it.
//
// The source sends an RTS, with a remote buffer if its link can expose one. The sink's link chooses
// who copies. The sink sends a CTS for the source's part, if any, and reads the rest. If the CTS
// has a remote buffer, the source writes to it and sends kWriteDone. Whatever cannot be copied
// directly travels as kData frames: the source just carries on that way, and the sink sends a
// further CTS for what it meant to read. An exposed source buffer is kept until the sink replies.
//
// While the source is not polling, the sink holds its CTS back and reads alone.
#pragma once

#include "engine/core/peer.hpp"

namespace weft::engine {

// Whether the link is allowed to touch this memory itself.
inline bool may_copy_directly(const Peer& peer, ConstBytes bytes) {
  return peer.shared().peer_to_peer() || !memory::device::is_tagged(bytes.data());
}

// Whether a payload that is short enough for frames should go by RDMA all the same, since it is on
// a GPU. Programs count on sends of up to a page to complete before their receives are posted.
inline bool spares_driver_copies(const Peer& peer, memory::Segments payload, size_t size) {
  return size > 4 * kKiB && peer.traits().device_copies && memory::on_device(payload);
}

// Counts and bounds-checks a payload's bytes, which arrive in any order.
class ByteCounter {
 public:
  explicit ByteCounter(uint64_t size) : size_(size), missing_(size) {}

  void add(uint64_t offset, size_t count) {
    if (count > missing_ || offset > size_ - count) wire::violation("data beyond a payload's end");
    missing_ -= count;
  }
  bool complete() const { return missing_ == 0; }

 private:
  uint64_t size_;
  uint64_t missing_;
};

// One transfer's exposed buffer and direct copy, neither of which outlives the transfer.
class RendezvousSide {
 public:
  explicit RendezvousSide(Transfer& owner) : owner_(owner) {}
  RendezvousSide(const RendezvousSide&) = delete;
  RendezvousSide& operator=(const RendezvousSide&) = delete;

  const wire::RemoteBuffer& exposed() const { return exposed_; }
  bool copying() const { return copying_ != 0; }
  void set_copying(size_t size) { copying_ = size; }  // for a copy that the owner starts itself
  memory::RegionId region() const { return region_; }
  void set_region(memory::RegionId region) { region_ = region; }

  // The payload is in these pieces of host memory, which must stay valid.
  void set_list(Pieces pieces) { list_ = pieces; }

 protected:
  ~RendezvousSide() {
    if (exposed_ || copying()) close();
  }

  Peer& peer() const { return owner_.peer(); }
  wire::RemoteBuffer expose(ConstBytes memory, link::CopyRole role) const;  // or else the list

  Transfer& owner_;
  Pieces list_;
  wire::RemoteBuffer exposed_;
  uint32_t generation_ = 0;  // of the channel that the buffer is exposed on
  memory::RegionId region_{};
  size_t copying_ = 0;  // bytes of the copy that is under way

 private:
  void close();
};

class RendezvousSource : public RendezvousSide {
 public:
  using RendezvousSide::RendezvousSide;

  // Exposes the first `size` bytes, if they are contiguous or a list, and long enough to be worth
  // it.
  const wire::RemoteBuffer& expose_buffer(memory::Segments payload, size_t size);

  const wire::RemoteBuffer& expose_in_burst(memory::Segments payload, size_t size);

  // Call just before committing a message's RTS, and put the result there.
  const wire::RemoteBuffer& speculate(bool more = false) {
    if (exposed_) exposed_ = peer().channel()->send_speculatively(exposed_, more);
    return exposed_;
  }

  // Throws wire::Violation if the CTS asks for more than `size`, or for no more than the last.
  void on_cts(const wire::ControlFrame& cts, size_t size);

  bool has_cts() const { return sink_token_ != 0; }

  // Returns true once all that the sink asked for has gone, or is under way.
  bool transmit(memory::Segments payload);

  // True if there is more to transmit.
  bool on_copied(bool done);

  void on_channel_changed() {
    remote_ = {};
    if (copying()) owner_.on_copied(false);
  }

 private:
  // A buffer that is exposed on the present channel is kept.
  template <class Make>
  const wire::RemoteBuffer& expose_once(bool worth_it, Make make);
  link::CopyStatus write(memory::Segments payload, size_t size);
  void send_write_done(size_t size);

  wire::Token sink_token_ = 0;
  wire::RemoteBuffer remote_;
  size_t sent_ = 0;
  size_t end_ = 0;
};

// Also counts an eager payload, for which `start` is never called.
class RendezvousSink : public RendezvousSide, public ByteCounter {
 public:
  RendezvousSink(Transfer& owner, size_t size) : RendezvousSide(owner), ByteCounter(size) {}
  ~RendezvousSink() {
    if (took_source_) peer().flow().on_remote_buffer_dropped();
  }

  // Asks for `size` bytes, to be put at `offset` in `memory`. If some are left for `transmit` to
  // read, the owner is queued for that.
  void start(wire::Token source_token, const wire::RemoteBuffer& source, memory::Segments memory,
             size_t offset, size_t size, bool rma_write = false);

  // Reads our part and counts it. Returns true once that is done, given up, or under way.
  bool transmit();

  // Queues the owner again, and so may end it.
  void on_copied(bool done);

  // Call when payload comes as frames: a device's abandoned write could still overwrite it.
  void on_frames() {
    if (exposed_ && !revoked_) [[unlikely]]
      revoke();
  }

  // The memory is gone: what is left of our part must come as frames.
  void stop_copying() { source_ = {}; }

  void on_channel_changed() {
    stop_copying();
    if (copying()) owner_.on_copied(false);
  }

 private:
  bool share_with_source(bool rma_write);
  void send_cts(size_t end, const wire::RemoteBuffer& remote = {});
  void revoke();
  void count_read(size_t size);

  wire::Token source_token_ = 0;
  bool revoked_ = false;
  bool alone_ = false;
  bool took_source_ = false;
  wire::RemoteBuffer source_;
  Bytes memory_;  // or the extent of the list
  size_t requested_ = 0;
  size_t read_from_ = 0;  // our part is read backwards, so a further CTS extends the last
};

}  // namespace weft::engine
