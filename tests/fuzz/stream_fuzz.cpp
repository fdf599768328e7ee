// A TCP stream whose peer sends anything, in pieces of any size, while reads come and go. Half of
// the scripts treat it as sealed, by a peer that has the keys.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <map>
#include <vector>

#include "link/tcp/read_sink.hpp"
#include "link/tcp/read_source.hpp"
#include "link/tcp/stream.hpp"

namespace weft::link::tcp {
namespace {

using Buffer = std::vector<std::byte>;

void require(bool condition) {
  if (!condition) std::abort();
}

// Memory is freed as soon as a channel's caller could free it, for the sanitizer to check.
class Script final : StreamOwner, PacketReader, Sealer {
 public:
  Script(const uint8_t* data, size_t size) : input_(data, size) {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
    peer_ = Descriptor::open([&] { return ends[0]; });
    stream_.emplace(Descriptor::open([&] { return ends[1]; }), wire::Address{}, shared_, now_);
    stream_->owner = this;
  }

  void run() {
    for (int steps = 0; steps < 100 && input_.remaining_bytes() != 0 && !stream_->closed();
         ++steps) {
      step();
      take_finished();
    }
    stream_->close();
    take_finished();
    require(reads_.empty() && sink_.expected_bytes() == 0);
  }

 private:
  uint8_t byte() { return input_.ConsumeIntegral<uint8_t>(); }
  size_t length() { return size_t{byte()} % 8 * 150; }
  uint64_t key() {
    const uint8_t bits = byte();
    return bits % 8 | (bits >= 0x80 ? wire::kSpeculativeKey : 0);
  }

  template <class Packet, class... Fields>
  void say(wire::PacketType type, Fields... fields) {
    const Packet packet{wire::make_header(1, type, sizeof(Packet), wire::PathId::kStream),
                        fields...};
    const ConstBytes bytes = bytes_of(packet);
    unsent_.insert(unsent_.end(), bytes.begin(), bytes.end());
  }

  void say_bytes(size_t size) {
    if (sealed_) {
      const wire::PacketHeader header =
          wire::make_header(1, wire::PacketType::kReadBytes, sizeof header + size);
      unsent_.insert(unsent_.end(), bytes_of(header).begin(), bytes_of(header).end());
    }
    unsent_.resize(unsent_.size() + size);
  }

  void step() {
    switch (byte() % 11) {
      case 0: {
        const size_t size = length();
        say<wire::ReadData>(wire::PacketType::kReadData, size, key());
        return say_bytes(byte() % 8 == 0 ? length() : size);
      }
      case 1:
        return say<wire::ReadRequest>(wire::PacketType::kReadRequest, key(), uint64_t{byte()},
                                      length());
      case 2:
        return say<wire::ReadMiss>(wire::PacketType::kReadMiss, key());
      case 3:
        for (const std::byte raw : input_.ConsumeBytes<std::byte>(byte())) unsent_.push_back(raw);
        return;
      case 4: {
        Buffer& into = reads_[++ticket_] = Buffer(length() + (byte() % 2 == 0 ? 150 : 1));
        sink_.add(key(), into, ticket_);
        stream_->expects_parts = true;
        return;
      }
      case 5:
        return expose();
      case 6:
        return unexpose(key());
      case 7:
        stream_->queue(Buffer(byte()));
        stream_->write();
        return;
      case 8:
        return say<wire::StreamReport>(wire::PacketType::kStreamReport, length(), uint32_t{byte()});
      default:
        return deliver();
    }
  }

  void expose() {
    Buffer memory(length() + 1);
    const uint64_t plain = source_.expose(memory).key;
    exposed_[byte() % 2 == 0 ? plain : source_.speculate(plain)] = std::move(memory);
  }

  void unexpose(uint64_t exposed) {
    if (source_.unexpose(exposed).unsent) stream_->close();
    exposed_.erase(exposed);
  }

  void deliver() {
    static Buffer scratch(64 * kKiB);
    const ssize_t sent =
        write(peer_.get(), unsent_.data(), std::min(unsent_.size(), byte() * size_t{7}));
    unsent_.erase(unsent_.begin(), unsent_.begin() + std::max<ssize_t>(sent, 0));
    now_ += byte() * 5us;
    stream_->read(scratch, *this);
  }

  void take_finished() {
    while (sink_.has_finished()) require(reads_.erase(sink_.take_finished().ticket) == 1);
  }

  void on_packet(Stream& stream, const wire::PacketHeader& header, ConstBytes packet) override {
    require(packet.size() == header.length);
    if (header.type == wire::PacketType::kReadRequest) {
      const auto request = wire::decode_read_request(packet);
      if (!request || !source_.on_request(*request)) stream.close();
    } else if (header.type == wire::PacketType::kReadMiss) {
      if (const auto miss = wire::decode_read_miss(packet)) source_.on_miss(miss->key);
    }
  }

  ConstBytes seal(ConstBytes packets, uint64_t& /*chain*/) override { return packets; }
  ConstBytes seal_part(uint64_t /*connection*/, ConstBytes announcement, ConstBytes& bytes,
                       uint64_t& /*chain*/, Bytes /*into*/) override {
    const ConstBytes taken = bytes.first(std::min<size_t>(bytes.size(), 400));
    bytes = bytes.subspan(taken.size());
    scratch_.assign(announcement.begin(), announcement.end());
    scratch_.insert(scratch_.end(), taken.begin(), taken.end());
    return scratch_;
  }
  bool knows(uint64_t connection) const override { return connection == 1; }
  Bytes unseal(Bytes packet, uint64_t& /*chain*/) override { return packet; }

  uint64_t connection_id() const override { return 1; }
  std::optional<Part> next_part() override { return source_.next_part(); }
  void on_part_sent() override { source_.on_part_sent(); }
  Placement place_part(const wire::ReadData& part) override { return sink_.place_part(part, now_); }
  void on_part_placed(size_t size) override { sink_.on_part_placed(size); }
  size_t expected_bytes() const override { return sink_.expected_bytes(); }
  void on_stream_closed() override {
    source_.on_stream_closed();
    sink_.on_stream_closed();
  }

  FuzzedDataProvider input_;
  const bool sealed_ = byte() % 2 == 0;
  Buffer scratch_;
  Time now_{1h};
  Poller poller_;
  StreamShared shared_{poller_, sealed_ ? static_cast<Sealer*>(this) : nullptr};
  Descriptor peer_;
  std::optional<Stream> stream_;
  Buffer unsent_;  // by the peer
  ReadSource source_;
  ReadSink sink_;
  std::map<uint64_t, Buffer> exposed_;
  std::map<uint32_t, Buffer> reads_;
  uint32_t ticket_ = 0;
};

}  // namespace
}  // namespace weft::link::tcp

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::link::tcp::Script(data, size).run();
  return 0;
}
