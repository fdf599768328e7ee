// The TCP listener of one link, and its streams, of which there are at most
// FI_WEFT_TCP_CONNECTIONS.
//
// A stream has no owner until a handshake or a path check has shown whose it is. One that is idle
// is closed, and so is the least recently used when another needs its place.
#pragma once

#include <cstddef>
#include <memory>

#include "base/settings.hpp"
#include "link/options.hpp"
#include "link/tcp/stream.hpp"

namespace weft::link::tcp {

class StreamSet final : private Watcher {
 public:
  StreamSet(Poller& poller, const Settings& settings, Sealer* sealer = nullptr);
  ~StreamSet();

  // Throws Error.
  void listen(const wire::SocketAddress& address);
  bool listens() const { return static_cast<bool>(listener_); }

  // Null if there is no place for it now. A failure to connect closes the stream. Throws Error.
  Stream* dial(const wire::SocketAddress& from, const wire::SocketAddress& to, Time now);

  // Half of the places are kept for peers that only TCP reaches.
  bool has_spare_place() const { return 2 * count_ < most_; }

  void adopt(Stream& stream, StreamOwner& owner);

  // Closes it. The stream may be being read, so it is destroyed later.
  void release(Stream& stream);

  // The stream is in use, and the next polls will read it.
  bool is_hot(const Stream& stream) const { return hot_ == &stream; }
  void touch(Stream& stream, Time now);

  // These return true if any byte moved. `poll` serves the stream that was last used, if that was
  // just now, and `run_timers` those that the poller has reported.
  bool poll(PacketReader& reader, Time now) { return hot_ != nullptr && poll_hot(reader, now); }
  bool run_timers(PacketReader& reader, Time now);

  // On the stream that `poll` serves.
  bool part_is_arriving() const { return hot_ != nullptr && hot_->has_incoming_part(); }

  // Returns when run_timers is next due.
  Time prepare_to_sleep(Time now);

 private:
  void on_ready(uint32_t /*events*/) override { connections_wait_ = true; }
  Descriptor open_socket(int family) const;
  Stream& add(Descriptor socket, const wire::SocketAddress& remote, Time now);
  void accept(Time now);
  bool make_place(Time now);
  void retire(Stream& stream);
  void cool();
  bool poll_hot(PacketReader& reader, Time now);
  bool serve(Stream& stream, PacketReader& reader, Time now);

  StreamShared shared_;
  const size_t most_;
  const size_t dscp_;
  Descriptor listener_;
  List<Stream, ByUse> strangers_;  // with no owner; the oldest first
  List<Stream, ByUse> owned_;      // the least recently used first
  List<Stream, ByUse> retired_;    // closed
  Stream* hot_ = nullptr;
  size_t hot_polls_ = 0;
  size_t count_ = 0;  // of the first two lists
  std::unique_ptr<std::array<std::byte, 128 * kKiB>> buffer_;
  Time listen_again_ = kNever;
  bool connections_wait_ = false;
  ForkGeneration fork_generation_;
};

}  // namespace weft::link::tcp
