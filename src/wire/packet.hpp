// The datagrams of the network links, and their codec. See docs/internals/wire-format.md.
//
// Every packet states its own length, so a run that receive offload has joined splits without the
// kernel's help. A decoder checks every length and count, and returns nothing if one is wrong.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/bytes.hpp"
#include "wire/address.hpp"
#include "wire/session.hpp"

namespace weft::wire {

// Sizes of a UDP payload.
inline constexpr size_t kMinDatagram = 512;    // fits every IPv4 path
inline constexpr size_t kSafeDatagram = 1200;  // fits every IPv6 path
inline constexpr size_t kMaxDatagram = 9188;   // fits an MTU of 9216

inline constexpr size_t kMaxRoutes = 8;  // interfaces of one endpoint
inline constexpr size_t kMaxLanes = 16;  // source ports on one interface
inline constexpr size_t kMaxPaths = 33;  // of which one is the stream
inline constexpr size_t kMaxRails = 8;   // RDMA ports of one endpoint
inline constexpr size_t kMaxRanges = 180;

// No datagram is further than this past the first one that is not acknowledged.
inline constexpr size_t kSequenceWindow = 32768;

enum class PacketType : uint8_t {
  kHello = 1,
  kRefuse,
  kCookie,
  kAccept,
  kReset,
  kClose,
  kProbe,
  kPathProbe,
  kAck,
  kData,
  kUrgentData,  // to be acknowledged at once
  kFragment,
  kRcSetup,      // only on the verbs link
  kPathCheck,    // only on the IP link
  kReadRequest,  // these four only on TCP
  kReadMiss,
  kReadData,
  kRailSetup,     // only on the verbs link
  kReadBytes,     // what follows a ReadData, where the link encrypts
  kStreamReport,  // only on TCP
};

// Where the link encrypts, every packet but those of the handshake and Reset is sealed: its body is
// encrypted, and a tag and a nonce follow. Its header then states the length with them.
inline constexpr size_t kSealOverhead = 24;
static_assert(kMinDatagram + kSealOverhead <= 576 - 28 &&
              kSafeDatagram + kSealOverhead <= 1280 - 48);

constexpr bool is_sealed(PacketType type) {
  return type >= PacketType::kClose;
}

// A route is one of the sender's interfaces, and a lane one of the source ports there. The stream
// is a TCP connection, which counts as a further route with one lane.
enum class PathId : uint8_t { kFirst = 0, kStream = kMaxRoutes * kMaxLanes, kNone = 0xff };

constexpr PathId path_id(size_t route, size_t lane) {
  return static_cast<PathId>(route * kMaxLanes + lane);
}
constexpr size_t route_of(PathId path) {
  return static_cast<size_t>(path) / kMaxLanes;
}
constexpr size_t lane_of(PathId path) {
  return static_cast<size_t>(path) % kMaxLanes;
}

// A count of bytes as a five-bit exponent and a three-bit fraction. It rounds down, to 8 at least.
enum class Credit : uint8_t {};

constexpr Credit to_credit(size_t bytes) {
  const auto bounded = static_cast<uint32_t>(std::clamp<size_t>(bytes, 8, UINT32_MAX));
  const uint32_t exponent = std::bit_width(bounded) - 4;
  return static_cast<Credit>(exponent << 3 | (bounded >> exponent & 7));
}
constexpr size_t from_credit(Credit credit) {
  const auto code = static_cast<size_t>(credit);
  return (8 | (code & 7)) << (code >> 3);
}

// How busy a link is, so that its peers probe it less. It is the number of a Cookie, Accept or Ack.
struct Load {
  // Its socket is then likely to overflow, so silence and loss say little about the network.
  bool swamped() const { return senders >= kSwampingSenders || backoff != 0; }

  static constexpr size_t kSwampingSenders = 256;
  static constexpr size_t kMostSenders = 8191;

  uint16_t connections;
  uint16_t senders : 13;  // that are filling its buffer now
  uint16_t backoff : 3;   // the level of a reliable::Backoff
};

// Starts every packet, in every version. A Reset has nothing more, and a Probe only padding.
struct PacketHeader {
  uint64_t connection;
  uint16_t length;  // of the whole packet
  PacketType type;
  PathId path;
  uint32_t number;  // counts the probes, data and fragments sent on the path; or a Load
};
static_assert(sizeof(PacketHeader) == 16);

struct TransportParameters {
  uint16_t datagram_size;  // the longest that all the sender's interfaces carry
  Credit credit;
  uint8_t extra_count;
  std::array<Address, kMaxRoutes - 1> extra_addresses;  // where its other interfaces listen
  uint16_t port;  // at which this context listens, on its first interface
  uint8_t uses_udp;
  uint8_t listens_on_tcp;
  uint32_t reserved;
};
static_assert(sizeof(TransportParameters) == 208);

using Digest = std::array<uint8_t, 16>;

// An ephemeral public key, and the tag of an empty payload. Zeros unless the link encrypts.
using NoiseMessage = std::array<std::byte, 48>;

// Ciphers are 0 for none, 1 for ChaCha20-Poly1305, and 2 for AES-256-GCM. A side that has one has
// those before it too, except for 0.
inline constexpr uint8_t kLastCipher = 2;

struct Cookie {
  uint64_t issued;  // by the responder's clock; zero in a hello that has no cookie yet
  Digest digest;
};

// Padded to kMinDatagram. `version` has this place in every version.
struct Hello {
  PacketHeader header;
  uint16_t version;
  uint8_t abandoned;    // 1 if the dialler has closed, and gave up data. It then needs no cookie.
  uint8_t cipher;       // the dialler's best
  uint16_t round_trip;  // of the cookie exchange, in microseconds
  uint16_t listener_cipher;  // the listener's best, as its cookie said
  Name from;
  Name to;
  TransportParameters parameters;
  SessionState session;
  Cookie cookie;
  NoiseMessage noise;
  Digest proof;  // of all the above, under the key
};
static_assert(sizeof(Hello) == 512);

enum class Refusal : uint16_t {
  kWrongVersion = 1,
  kWrongKey,
  kWrongName,
  kNoSuchContext,
  kSecondName,
  kEncrypts,  // and the dialler does not
  kDoesNotEncrypt
};

// The same in every version.
struct Refuse {
  PacketHeader header;
  uint16_t version;
  Refusal reason;
  uint32_t reserved;
};
static_assert(sizeof(Refuse) == 24);

struct CookieReply {
  PacketHeader header;
  Cookie cookie;
  uint32_t context_port;  // the port or queue pair at which the context listens
  uint32_t best_cipher;
};
static_assert(sizeof(CookieReply) == 48);

struct Accept {
  PacketHeader header;
  uint32_t first_sequence;  // in both directions
  uint32_t reserved;
  TransportParameters parameters;
  SessionState session;
  Name from;
  NoiseMessage noise;
  Digest proof;
};
static_assert(sizeof(Accept) == 456);

// The Reset of a link that encrypts.
struct ProvenReset {
  PacketHeader header;
  uint64_t nonce;  // of the packet that it answers
  Digest proof;    // of the above and the sender's name, under the key
};
static_assert(sizeof(ProvenReset) == sizeof(PacketHeader) + kSealOverhead);

enum class CloseReason : uint32_t { kClosed, kExited, kViolation };

struct Close {
  PacketHeader header;
  uint32_t acknowledged;
  CloseReason cause;
  FinalState session;
  uint32_t reserved;
};
static_assert(sizeof(Close) == 40);

// Looks for a path on which acknowledgements can return.
struct PathProbe {
  PacketHeader header;
  PathId answer_on;  // kNone asks for an answer on every path. Else the path whose answer came.
  std::array<uint8_t, 7> reserved;
};
static_assert(sizeof(PathProbe) == 24);

inline constexpr uint16_t kUnknownDelay = 0xffff;

// The highest packet number that has arrived on a path.
struct PathAck {
  uint32_t number;
  uint16_t delay;  // microseconds since it arrived
  PathId path;
  uint8_t marked;   // datagrams that came with ECN's congestion mark since the last PathAck
  uint32_t padded;  // the number of the last padded probe
};
static_assert(sizeof(PathAck) == 12);

// Sequences that have arrived beyond a gap, counted from `acknowledged`.
struct AckRange {
  uint16_t begin;
  uint16_t end;
};
static_assert(sizeof(AckRange) == 4);

// Followed by the PathAcks, then every AckRange: a sequence that is left out has not arrived.
struct AckHeader {
  PacketHeader header;
  uint32_t acknowledged;  // every sequence before this has arrived
  uint16_t duplicates;    // a running count
  Credit credit;
  uint8_t path_ack_count;
};
static_assert(sizeof(AckHeader) == 24);
static_assert(sizeof(AckHeader) + kMaxPaths * sizeof(PathAck) + kMaxRanges * sizeof(AckRange) <=
              kSafeDatagram);
static_assert(sizeof(AckHeader) + kMaxPaths * sizeof(PathAck) < kMinDatagram);

// Followed by frames, each after its FrameLength. A length of zero starts the padding.
// The path ack is set only if nothing has arrived beyond `acknowledged`.
struct DataHeader {
  PacketHeader header;
  uint32_t sequence;
  uint32_t acknowledged;
  uint32_t path_ack_number;
  uint16_t path_ack_delay;
  PathId acked_path;
  Credit credit;
};
static_assert(sizeof(DataHeader) == 32);

using FrameLength = uint16_t;

// Followed by part of the frames of a datagram that proved too long for its path.
struct FragmentHeader {
  PacketHeader header;
  uint32_t sequence;
  uint16_t index;
  uint16_t total;  // bytes in all the fragments
};
static_assert(sizeof(FragmentHeader) == 24);

inline constexpr size_t kFragmentBytes = kMinDatagram - sizeof(FragmentHeader);

// Makes and ends the RC queue pairs of the verbs link. Only kRequest and kAccept describe one.
struct RcSetup {
  enum class Step : uint8_t { kRequest = 1, kAccept, kReject, kTargetGone, kInitiatorGone };

  PacketHeader header;
  Step step;
  uint8_t mtu;    // an ibv_mtu
  uint8_t reads;  // RDMA reads that may be outstanding
  uint8_t reserved;
  uint32_t serial;  // counts the initiator's requests
  uint32_t queue_pair;
  uint32_t first_packet;
};
static_assert(sizeof(RcSetup) == 32);

// A queue pair on one of the sender's RDMA ports. The address has no kind if there is none.
struct RailEnd {
  Address address;
  uint32_t first_packet;  // these three as in RcSetup
  uint8_t mtu;
  uint8_t reads;
  uint8_t has_key;
  uint8_t reserved;
  uint32_t key;  // in an answer: the remote buffer's key on this port
};

// Asks how a remote buffer is reached on further rails. The answer's ends face the request's.
// A check has only its step, and is echoed between the same two ports.
struct RailSetup {
  enum class Step : uint32_t { kRequest = 1, kAnswer, kCheck, kEcho };

  PacketHeader header;
  Step step;
  uint32_t serial;  // grows whenever the ends of the requests change
  uint64_t key;     // of the remote buffer
  std::array<RailEnd, kMaxRails> ends;
  Address standby;  // where else the sender takes packets, if it has a kind
  uint32_t group;   // of the requester's ports; the key has the answerer's
};
static_assert(sizeof(RailSetup) == 384);

// Shows that a flow works both ways, and that the peer is at its other end. The receiver of a
// challenge sends it back as the response, on the flow that it came by.
struct PathCheck {
  static constexpr uint8_t kFromDialler = 1;  // so that a packet cannot be sent back as it is
  static constexpr uint8_t kListens = 2;      // its source is where the sender listens
  static constexpr uint8_t kWantsStream = 4;

  PacketHeader header;
  uint64_t challenge;  // zero for none, as is the response
  uint64_t response;
  uint8_t flags;
  std::array<uint8_t, 7> reserved;
  Digest proof;
};
static_assert(sizeof(PathCheck) == 56);

// Asks for bytes of a remote buffer.
struct ReadRequest {
  PacketHeader header;
  uint64_t key;
  uint64_t offset;
  uint64_t size;
};
static_assert(sizeof(ReadRequest) == 40);

// Set in the key of a remote buffer whose bytes come without a request.
inline constexpr uint64_t kSpeculativeKey = uint64_t{1} << 63;

// Speculative bytes were dropped, since no receive was there for them.
struct ReadMiss {
  PacketHeader header;
  uint64_t key;
};
static_assert(sizeof(ReadMiss) == 24);

// `size` bytes follow, beyond the packet's stated length: the next of the oldest request if `key`
// is 0, and else all of that speculative buffer. With no bytes, no buffer up to `key` will come.
struct ReadData {
  PacketHeader header;
  uint64_t size;
  uint64_t key;
};
static_assert(sizeof(ReadData) == 32);

// In a ReadData's `header.number`. While the last ReadData had it, its receiver sends a
// StreamReport whenever it has taken kBetweenReports further bytes.
inline constexpr uint32_t kWantsReports = 1;
inline constexpr size_t kBetweenReports = kMiB;

// Its sender has taken the bytes before `offset` from the socket. `reading_us` is the time that it
// spent in those reads since its last report.
struct StreamReport {
  PacketHeader header;
  uint64_t offset;
  uint32_t reading_us;
  uint32_t reserved;
};
static_assert(sizeof(StreamReport) == 32);

// Behind the header of a ReadBytes.
inline constexpr size_t kMostReadBytes =
    (kMaxDatagram - sizeof(PacketHeader) - kSealOverhead) / 256 * 256;

// The header of the first packet in `bytes`, if that is all there and of a known type.
inline std::optional<PacketHeader> decode_header(ConstBytes bytes) {
  if (bytes.size() < sizeof(PacketHeader)) return std::nullopt;
  const auto header = load<PacketHeader>(bytes.data());
  if (header.length < sizeof header || header.length > std::min(bytes.size(), kMaxDatagram) ||
      header.type < PacketType::kHello || header.type > PacketType::kStreamReport ||
      header.path > PathId::kStream) {
    return std::nullopt;
  }
  return header;
}

// Of a whole sealed packet.
inline std::optional<uint64_t> decode_nonce(ConstBytes packet) {
  if (packet.size() < sizeof(PacketHeader) + kSealOverhead) return std::nullopt;
  return load<uint64_t>(packet.last(sizeof(uint64_t)).data());
}

// Takes the first frame off `frames`. Empty at their end, or if the frame is cut short.
inline ConstBytes take_frame(ConstBytes& frames) {
  if (frames.size() < sizeof(FrameLength)) return {};
  const size_t length = load<FrameLength>(frames.data());
  if (length == 0 || length > frames.size() - sizeof(FrameLength)) return {};
  const ConstBytes frame = frames.subspan(sizeof(FrameLength), length);
  frames = frames.subspan(sizeof(FrameLength) + length);
  return frame;
}

// Whether there is a frame, and none is cut short.
inline bool valid_frames(ConstBytes frames) {
  if (take_frame(frames).empty()) return false;
  while (!take_frame(frames).empty()) {
  }
  return frames.size() < sizeof(FrameLength) || load<FrameLength>(frames.data()) == 0;
}

// Refers to the packet's bytes. The ranges ascend, with a gap before each.
struct Ack {
  AckHeader fixed;
  const std::byte* path_acks;
  const std::byte* ranges;
  size_t range_count;

  PathAck path_ack(size_t index) const {
    return load<PathAck>(path_acks + index * sizeof(PathAck));
  }
  AckRange range(size_t index) const { return load<AckRange>(ranges + index * sizeof(AckRange)); }
};

struct Fragment {
  FragmentHeader fixed;
  ConstBytes bytes;
};

// Each takes one whole packet of its type.
std::optional<uint16_t> decode_version(ConstBytes hello);
std::optional<Hello> decode_hello(ConstBytes packet);
std::optional<Refuse> decode_refuse(ConstBytes packet);
std::optional<CookieReply> decode_cookie_reply(ConstBytes packet);
std::optional<Accept> decode_accept(ConstBytes packet);
std::optional<ProvenReset> decode_proven_reset(ConstBytes packet);
std::optional<Close> decode_close(ConstBytes packet);
std::optional<PathProbe> decode_path_probe(ConstBytes packet);
std::optional<Ack> decode_ack(ConstBytes packet);
std::optional<Fragment> decode_fragment(ConstBytes packet);
std::optional<RcSetup> decode_rc_setup(ConstBytes packet);
std::optional<RailSetup> decode_rail_setup(ConstBytes packet);
std::optional<PathCheck> decode_path_check(ConstBytes packet);
std::optional<ReadRequest> decode_read_request(ConstBytes packet);
std::optional<ReadMiss> decode_read_miss(ConstBytes packet);
std::optional<ReadData> decode_read_data(ConstBytes packet);
std::optional<StreamReport> decode_stream_report(ConstBytes packet);

constexpr PacketHeader make_header(uint64_t connection, PacketType type, size_t length,
                                   PathId path = PathId::kFirst, uint32_t number = 0) {
  return {connection, static_cast<uint16_t>(length), type, path, number};
}

// The 64-bit sequence nearest to `near` that has these low 32 bits.
constexpr uint64_t widen(uint32_t sequence, uint64_t near) {
  return near + static_cast<int32_t>(sequence - static_cast<uint32_t>(near));
}

}  // namespace weft::wire
