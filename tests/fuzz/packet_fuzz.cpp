// The packet decoders, and a connection whose peer says anything at any time.
//
// The input is a script. Packets mostly get sequences and numbers near the connection's own, which
// start just below the wrap, so that they get past the first checks.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <cstring>
#include <set>
#include <vector>

#include "reliable/connection.hpp"

namespace weft {
namespace {

constexpr uint32_t kFirst = UINT32_MAX - 40;

using Buffer = std::vector<std::byte>;

void require(bool condition) {
  if (!condition) std::abort();
}

template <class T>
void append(Buffer& buffer, const T& value) {
  const ConstBytes bytes = bytes_of(value);
  buffer.insert(buffer.end(), bytes.begin(), bytes.end());
}

class Script final : private reliable::PacketIo {
 public:
  Script(const uint8_t* data, size_t size)
      : input_(data, size),
        connection_(state_, *this,
                    {.connection = 1,
                     .first_sequence = kFirst,
                     .routes = 1 + byte() % 3U,
                     .datagram_size = byte() % 2 == 0 ? 1472U : 8972U,
                     .credit = wire::Credit{byte()},
                     .round_trip = 20us},
                    now_) {}

  void run() {
    for (int steps = 0; steps < 300 && input_.remaining_bytes() != 0 && step(); ++steps) {
      if (connection_.unblocked(now_)) send();
      connection_.advance(now_);
    }
  }

 private:
  uint8_t byte() { return input_.ConsumeIntegral<uint8_t>(); }
  uint16_t word() { return input_.ConsumeIntegral<uint16_t>(); }
  uint32_t near() { return kFirst + byte() - 4; }
  wire::PathId path() {
    const uint8_t bits = byte();
    return bits >= 0xc0 ? wire::PathId::kStream : wire::PathId{static_cast<uint8_t>(bits & 0x37)};
  }

  bool step() {
    switch (byte() % 11) {
      case 0:
        send();
        break;
      case 1:
        return wait();
      case 2:
        receive(input_.ConsumeBytes<std::byte>(word() % 1300));
        break;
      case 3:
        receive_data();
        break;
      case 4:
        receive_ack();
        break;
      case 5:
        receive_fragment();
        break;
      case 6:
        return !connection_.on_refused(path(), now_);
      case 7:
        connection_.verify(now_);
        break;
      case 8:
        connection_.prefer_stream(byte() % 2 == 0);
        connection_.on_stream_opened(byte() % 2 == 0, now_);
        break;
      case 9:
        if (connection_.paths().stream_open()) connection_.on_stream_closed(now_);
        break;
      default:
        stalls_ = byte() % 4;
        break;
    }
    return true;
  }

  bool wait() {
    now_ += Duration(int64_t{1} << byte() % 32);
    const Time due = connection_.deadline();
    return due > now_ || connection_.on_timer(due, now_);
  }

  void send() {
    const size_t most = 1 + word() % 10000;
    const size_t least = std::min<size_t>(most, 1 + word() % 1024);
    for (int count = byte() % 64; count > 0; --count) {
      Bytes room = connection_.reserve(least, most);
      if (room.empty()) {
        connection_.flush(now_, true);
        if (!connection_.open_batch(now_, least)) return connection_.block();
        room = connection_.reserve(least, most);
      }
      require(room.size() >= least && room.size() <= most);
      std::memset(room.data(), 1, room.size());
      connection_.commit(room.size());
    }
  }

  wire::PacketHeader header(wire::PacketType type) {
    return wire::make_header(1, type, 0, path(), near());
  }

  // Its frame holds its sequence, which shows a repeat.
  void receive_data() {
    const wire::DataHeader fixed{
        header(byte() % 2 == 0 ? wire::PacketType::kData : wire::PacketType::kUrgentData),
        near(),
        near(),
        near(),
        byte(),
        path(),
        wire::Credit{byte()}};
    Buffer packet;
    append(packet, fixed);
    append(packet, wire::FrameLength{sizeof fixed.sequence});
    append(packet, fixed.sequence);
    checking_ = true;
    receive(packet);
    checking_ = false;
  }

  void receive_ack() {
    const wire::AckHeader fixed{header(wire::PacketType::kAck), near(), byte(),
                                wire::Credit{byte()}, static_cast<uint8_t>(byte() % 4)};
    Buffer packet;
    append(packet, fixed);
    for (int i = 0; i < fixed.path_ack_count; ++i) {
      append(packet, wire::PathAck{near(), byte(), path(), byte(), near()});
    }
    uint16_t end = 0;
    for (int count = byte() % 4; count > 0; --count) {
      const auto begin = static_cast<uint16_t>(end + byte() % 16);
      end = static_cast<uint16_t>(begin + byte() % 16);
      append(packet, wire::AckRange{begin, end});
    }
    receive(packet);
  }

  void receive_fragment() {
    const wire::FragmentHeader fixed{header(wire::PacketType::kFragment), near(),
                                     static_cast<uint16_t>(byte() % 20),
                                     static_cast<uint16_t>(word() % 9500)};
    Buffer packet;
    append(packet, fixed);
    const size_t size =
        std::min(wire::kFragmentBytes, fixed.total - fixed.index * wire::kFragmentBytes);
    append(packet, word());
    packet.resize(sizeof fixed + size);
    receive(packet);
  }

  void receive(Buffer packet) {
    if (packet.size() >= sizeof(wire::PacketHeader) && byte() != UINT8_MAX) {
      store(&packet[offsetof(wire::PacketHeader, length)], static_cast<uint16_t>(packet.size()));
    }
    const auto decoded = wire::decode_header(packet);
    if (!decoded) return;
    const Buffer exact(packet.begin(), packet.begin() + decoded->length);
    wire::decode_version(exact);
    wire::decode_hello(exact);
    wire::decode_refuse(exact);
    wire::decode_cookie_reply(exact);
    wire::decode_accept(exact);
    wire::decode_close(exact);
    wire::decode_rc_setup(exact);
    wire::decode_rail_setup(exact);
    wire::decode_path_check(exact);
    wire::decode_read_request(exact);
    wire::decode_read_miss(exact);
    wire::decode_stream_report(exact);
    wire::decode_read_data(exact);
    const uint8_t flags = byte();
    connection_.receive(
        *decoded, exact,
        {now_, now_ - (flags / 8) * 1us, static_cast<uint8_t>(flags % 4), (flags & 4) != 0});
  }

  // Whatever it has been told, the connection sends only what is well formed.
  bool transmit(wire::PathId /*path*/, ConstBytes datagrams, size_t stride) override {
    require(datagrams.size() <= reliable::kMaxBatchBytes &&
            datagrams.size() <= reliable::kMaxBatchCount * stride);
    while (!datagrams.empty()) {
      const auto sent = wire::decode_header(datagrams);
      require(sent && sent->length == std::min(stride, datagrams.size()));
      const ConstBytes packet = datagrams.first(sent->length);
      if (sent->type == wire::PacketType::kAck) {
        require(wire::decode_ack(packet).has_value());
      } else if (sent->type == wire::PacketType::kFragment) {
        require(wire::decode_fragment(packet).has_value());
      } else if (sent->type == wire::PacketType::kPathProbe) {
        require(wire::decode_path_probe(packet).has_value());
      } else if (sent->type != wire::PacketType::kProbe) {
        require(wire::valid_frames(packet.subspan(sizeof(wire::DataHeader))));
      }
      datagrams = datagrams.subspan(sent->length);
    }
    if (stalls_ == 0) return true;
    --stalls_;
    return false;
  }

  void deliver(ConstBytes frame) override {
    const Buffer copy(frame.begin(), frame.end());  // for the sanitizer to check
    require(!copy.empty());
    if (checking_) require(delivered_.insert(load<uint32_t>(copy.data())).second);
  }

  FuzzedDataProvider input_;
  Time now_{1h};
  reliable::LinkState state_{reliable::CreditShare(kMiB), 10s, 8};
  reliable::Connection connection_;
  std::set<uint32_t> delivered_;
  int stalls_ = 0;
  bool checking_ = false;
};

}  // namespace
}  // namespace weft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::Script(data, size).run();
  return 0;
}
