// The contract between the engine and a link, which moves bytes. The engine implements Host, and
// links/factory.cpp opens the links.
//
// A link makes channels, and a channel carries frames both ways between two contexts: each frame
// whole, and either in order and exactly once, or in any order and at least once. Links do not read
// frames. When a channel ends, the engine's session takes back what was not acknowledged.
//
// The worker's lock admits one thread at a time to a link and its channels. A link calls the engine
// only from poll, run_timers and its watchers in the poller; from a callback the engine may call
// anything but those. Nothing blocks. A link owns its channels, and neither side refers to a
// channel after close or on_closed.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "base/error_text.hpp"
#include "base/pieces.hpp"
#include "base/poller.hpp"
#include "base/time.hpp"
#include "memory/region_id.hpp"
#include "stats/snapshot.hpp"
#include "wire/address.hpp"
#include "wire/remote_buffer.hpp"
#include "wire/session.hpp"

namespace weft::link {

// Every channel can carry a frame this long.
inline constexpr size_t kGuaranteedFrame = 1024;

// Why a channel ended. The first three are also what close tells the peer.
enum class CloseCause : uint8_t {
  kClosed,             // the peer closed its endpoint
  kExited,             // the peer's process ended with the endpoint open
  kViolation,          // one side broke the protocol, or ran out of memory following it
  kRefused,            // nothing listens at the address, or not any more
  kReset,              // whoever has the address now does not know the channel
  kTimedOut,           // no progress for FI_WEFT_PEER_TIMEOUT
  kWrongKey,           // the two sides' keys differ
  kWrongVersion,       // the two sides' wire versions differ
  kLocalFailure,       // a system call failed here
  kEncryptionDiffers,  // only one side encrypts
};

// Settings::auth_key, which a dial shows first, or Settings::job_key.
enum class KeyKind : uint8_t { kOwn, kJob };

inline constexpr const char* kKeysDiffer =
    "its authentication key differs (auth_key, FI_WEFT_AUTH_KEY, or the job's from weft run)";

struct CloseInfo {
  CloseCause cause;
  ErrorText detail;                             // completes "peer ADDRESS: ..."
  std::optional<wire::FinalState> final_state;  // if the peer closed the channel
  bool left_gap = false;                        // a packet of the peer's arrived only in part
};

// `last_error` may be empty.
inline CloseInfo timed_out(Duration timeout, std::string_view last_error) {
  return {
      CloseCause::kTimedOut,
      ErrorText::format("did not answer for {:g} s (FI_WEFT_PEER_TIMEOUT){}{}", timeout / 1.0s,
                        last_error.empty() ? "" : "; the last network error was: ", last_error)};
}

// A silence this long is worth telling the engine about.
inline constexpr Duration kLongStall = 10s;

// After a silence this long, another link is worth trying.
inline Duration short_stall(Duration timeout) {
  return timeout == 0s || timeout > 4s ? 1s : timeout / 4;
}

struct LinkTraits {
  std::string_view name;
  bool ordered;          // in order and exactly once; such a session ends with its channel
  bool commit_delivers;  // a committed frame needs no push, and is with the peer from then on
  size_t eager_limit;    // the longest message worth sending before its receive is known
  bool device_copies;    // by RDMA: its reads and writes need no processor, and so take no turns
  size_t whole_frame = kGuaranteedFrame;  // the longest that reserve can be asked for in one piece
  bool device_acknowledges = false;  // so a frame that the peer has dropped may count as delivered
  bool pipelines_writes = false;     // several direct copies at once are faster than one by one
};

enum class CopyRole : uint8_t { kSource, kSink };

// How a payload whose source is exposed as a remote buffer gets to its sink.
enum class CopyMethod : uint8_t {
  kFrames,
  kSinkReads,  // in one copy, so only where a device makes it
  kSourceWrites,
  kHalves,  // each side copies half; only for an ordered link
};

enum class CopyStatus : uint8_t {
  kDone,
  kFailed,    // some, all or none of the bytes were copied, and they must be sent as frames
  kUnderWay,  // on_copied follows, unless the channel ends first
};

// Stands for a list where only a size is needed. Its bytes must not be touched.
inline Bytes extent_of(Pieces pieces) {
  return {static_cast<std::byte*>(pieces[0].iov_base), size_of(pieces)};
}

// Some of the bytes of a list.
struct ListRange {
  Pieces pieces;
  size_t offset;
  size_t size;
};

// Some of an open region, and how the peer reaches it.
struct RegionGrant {
  ConstBytes memory;
  wire::RemoteBuffer buffer;
};

// A link leaves at zero what it does not know.
struct ChannelStats {
  Duration round_trip{};
  uint64_t retransmitted_bytes = 0;
  // What it uses now, for everything and for large transfers, if not what the link is named for.
  std::string_view link{};
  std::string_view bulk_link{};
  std::string_view cipher{};  // empty if it does not encrypt
};

class Channel {
 public:
  // Room for the next frame: from `least` to `most` bytes, with least <= whole_frame, at any
  // alignment. Empty if there is none, and then on_writable follows when there is. A link that is
  // not ordered also takes any length that one of its channels to this peer has taken before.
  virtual Bytes reserve(size_t least, size_t most) = 0;

  // Makes the first `size` reserved bytes a frame.
  virtual void commit(size_t size) = 0;

  // Ends a run of commits. The link sends them now, or holds them to pack more behind them; then it
  // calls on_holding. Frames that are committed and not pushed leave with the next poll, and those
  // committed within a callback leave before the link returns.
  virtual void push() = 0;

  // Checks soon whether the channel still lives, since another dialler claims to be this peer.
  virtual void verify() = 0;

  // Of a dial: whether the peer may accept it without another packet from this side.
  virtual bool may_be_accepted() const { return true; }

  // Whether every committed frame is with the peer.
  virtual bool drained() const = 0;

  // Visits each committed frame that the peer is not known to have. Also valid within on_closed.
  virtual void for_each_unacknowledged(const std::function<void(ConstBytes)>& visit) = 0;

  // Tells the peer why, and drops what is not delivered. Also gives up a connect.
  virtual void close(CloseCause cause, const wire::FinalState& final_state) = 0;

  // For a link that is not ordered. `abandon` ends the channel and tells the peer nothing, so that
  // the session can go on by another. for_each_unacknowledged stays valid until the link next runs.
  virtual void abandon() {}
  virtual Time last_progress() const { return {}; }  // of an open channel
  virtual std::string last_error_text() const { return {}; }

  // Whether a message past the link's eager limit is still better sent at once on this channel.
  virtual bool sends_eagerly(size_t /*size*/) const { return false; }

  virtual ChannelStats stats() const { return {}; }

  // Direct copies, which bypass the frames. The result is empty if the link cannot copy this
  // memory. Each buffer is unexposed once, when the peer is done with it, unless the channel ends
  // first. `region` is the one that the caller has named for the memory, if any.
  virtual wire::RemoteBuffer expose_buffer(ConstBytes /*memory*/, CopyRole /*role*/,
                                           memory::RegionId /*region*/ = {}) {
    return {};
  }
  virtual void unexpose_buffer(const wire::RemoteBuffer& /*buffer*/) {}

  // Exposes `memory` and more of its region, until the region's registrations are revoked. Empty if
  // the link cannot.
  virtual RegionGrant grant_region(ConstBytes /*memory*/, CopyRole /*role*/,
                                   memory::RegionId /*region*/) {
    return {};
  }

  // Whether a copy would start with no help from the peer. If not, the link works toward that.
  virtual bool ready_to_copy() { return false; }

  // For a message within the eager limit that is one of a burst. Empty unless the link sends it
  // faster speculatively than as frames.
  virtual wire::RemoteBuffer expose_in_burst(ConstBytes /*memory*/) { return {}; }

  // The next frame is the RTS of a message with this source buffer, whose bytes the link may send
  // before the sink reads them. The result takes the buffer's place. With `more`, they may wait for
  // the next message, as coalesced frames do.
  virtual wire::RemoteBuffer send_speculatively(const wire::RemoteBuffer& buffer, bool /*more*/) {
    return buffer;
  }

  // Whether a caller that keeps posting such messages should poll between two of them.
  virtual bool is_poll_due() const { return false; }

  // Invalidates every exposed buffer and stops our own copies, within a bounded time. Afterwards
  // neither the peer nor a device touches their memory. The buffers must still be unexposed, and
  // the copies still end in on_copied. The end of the channel does the same.
  virtual void revoke_buffers() {}

  // Asked at the sink, which falls back to kFrames if it then cannot expose a buffer that it needs.
  // `rma_write` says that the source started the transfer with an RMA write.
  virtual CopyMethod choose_copy_method(const wire::RemoteBuffer& /*source*/, ConstBytes /*sink*/,
                                        bool /*rma_write*/) {
    return CopyMethod::kFrames;
  }

  // Whether the peer is not polling, so that it would be slow to answer a CTS for `source`, and
  // `read` can do without it.
  virtual bool source_is_away(const wire::RemoteBuffer& /*source*/) { return false; }

  // Copies of any size, from or to a buffer that the peer exposed. A write is done once the peer
  // has the bytes. No two copies that are under way have the same ticket.
  virtual CopyStatus read(const wire::RemoteBuffer& /*from*/, Bytes /*into*/, uint32_t /*ticket*/,
                          memory::RegionId /*region*/ = {}) {
    return CopyStatus::kFailed;
  }
  virtual CopyStatus write(const wire::RemoteBuffer& /*to*/, ConstBytes /*from*/,
                           uint32_t /*ticket*/, memory::RegionId /*region*/ = {}) {
    return CopyStatus::kFailed;
  }

  // The same for lists, which stay valid while the link uses them. A copy takes the same range of
  // both sides' lists, and that is all of them unless the link has chosen kHalves.
  virtual wire::RemoteBuffer expose_list(Pieces /*pieces*/, CopyRole /*role*/) { return {}; }
  virtual CopyStatus read_list(const wire::RemoteBuffer& /*from*/, const ListRange& /*into*/,
                               uint32_t /*ticket*/) {
    return CopyStatus::kFailed;
  }
  virtual CopyStatus write_list(const wire::RemoteBuffer& /*to*/, const ListRange& /*from*/) {
    return CopyStatus::kFailed;
  }

  // Whether the room that was reserved last is best filled with non-temporal stores.
  bool wants_streaming_stores = false;

  void* owner = nullptr;  // the engine's Peer

 protected:
  ~Channel() = default;
};

class Link;

enum class Held : uint8_t { kNothing, kBulk, kMessages };

class Host {
 public:
  // A peer that passed the handshake's checks wants to connect. By returning a state, the engine
  // takes the channel, which is open. Otherwise the link drops it silently, and the peer's link
  // dials again until its engine closes that attempt: so two dials that cross become one. The
  // engine commits nothing from within this call or the next: on_writable follows.
  virtual std::optional<wire::SessionState> on_connect_request(Link& link, Channel& channel,
                                                               const wire::Name& peer,
                                                               const wire::SessionState& state) = 0;

  // The peer has accepted our connect.
  virtual void on_connected(Channel& channel, const wire::SessionState& state) = 0;

  // A peer that passed the handshake's checks has closed before it was accepted, with data for us.
  // Unless it is `authenticated`, by a key or by the kernel, the news may be forged.
  virtual void on_connect_abandoned(const wire::Name& /*peer*/, const wire::SessionState& /*state*/,
                                    bool /*authenticated*/) {}

  // The channel is newly open, whichever side asked, or has room again after a failed reserve.
  virtual void on_writable(Channel& channel) = 0;

  // The frame is valid during the call. The engine always takes it.
  virtual void on_frame(Channel& channel, ConstBytes frame) = 0;

  virtual void on_copied(Channel& channel, uint32_t ticket, bool done) = 0;

  virtual void on_closed(Channel& channel, const CloseInfo& close_info) = 0;

  // The channel has made no progress for kLongStall, and goes on trying. `trouble` may be empty.
  virtual void on_stalled(Channel& /*channel*/, std::string_view /*trouble*/) {}

  // The open channel has made no progress for short_stall, if only for being idle. It may repeat.
  virtual void on_silent(Channel& /*channel*/) {}

  // Frames wait for the next poll. The engine owes that within about a millisecond for messages,
  // and a few for the offers and replies of large transfers. Unlike the other callbacks this one
  // may come from push, and calls nothing in the link.
  virtual void on_holding(Held held) = 0;

  // Dispatched just before each run_timers.
  virtual Poller& poller() = 0;

 protected:
  ~Host() = default;
};

class Link {
 public:
  explicit Link(const LinkTraits& traits) : traits_(traits) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  const LinkTraits& traits() const { return traits_; }

  // on_connected or on_closed follows. The peer gets `timeout` to answer, or for ever if that is
  // zero or if the link can tell that it lives. Null if this link cannot reach the peer, so that
  // the next may try. Throws Error.
  virtual Channel* connect(const wire::Name& peer, const wire::SessionState& state,
                           Duration timeout) = 0;

  // Whether poll is worth calling. An idle link then costs the others nothing.
  bool busy() const { return busy_; }

  // Sends what is held, and delivers a bounded amount of input. True if anything moved.
  virtual bool poll() = 0;

  // Another link has just moved something. One whose polls are slow may leave out the next few.
  virtual void on_other_traffic() {}

  // Timers and idle channels. Called, busy or not, about every 50 µs while someone polls, and
  // first thing after a sleep.
  virtual void run_timers(Time now) = 0;

  // The engine is about to sleep on its poller. Sends what is held, arranges that any event wakes
  // the poller, and returns when run_timers is next due: `now` if there is work already.
  virtual Time prepare_to_sleep(Time now) = 0;

  // Whether every closed channel has told its peer. Closing an endpoint waits briefly for this.
  virtual bool closes_finished() const { return true; }

  // What to try when a peer has never answered a dial. Empty if the link knows of nothing.
  virtual std::string dial_advice(const wire::Name& /*peer*/) { return {}; }

  virtual CacheStats cache_stats() const { return {}; }
  virtual uint64_t rdma_bytes() const { return 0; }

 protected:
  void set_busy(bool busy) { busy_ = busy; }

 private:
  LinkTraits traits_;
  bool busy_ = false;
};

}  // namespace weft::link
