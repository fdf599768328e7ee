// The part of ChannelTable that answers packets for which it has no channel.
//
// No channel is made before a hello has come back with its cookie and shown the key, and no answer
// is longer than the packet that drew it.
#include "base/log.hpp"
#include "link/packet/channel_table.hpp"
#include "link/packet/packet_channel.hpp"
#include "wire/version.hpp"

namespace weft::link::packet {
namespace {

constexpr size_t kMostAbandonedIds = 4096;

void reset(UnknownSender& stranger, uint64_t id) {
  stranger.reply(
      bytes_of(wire::make_header(id, wire::PacketType::kReset, sizeof(wire::PacketHeader))));
}

bool refuse(UnknownSender& stranger, const wire::PacketHeader& hello, wire::Refusal reason) {
  wire::Refuse answer{
      wire::make_header(hello.connection, wire::PacketType::kRefuse, sizeof(wire::Refuse)),
      wire::kVersion, reason};
  answer.header.number = hello.number;
  stranger.reply(bytes_of(answer));
  return false;
}

}  // namespace

bool ChannelTable::on_stranger(UnknownSender& stranger, const wire::PacketHeader& header,
                               ConstBytes packet) {
  switch (header.type) {
    case wire::PacketType::kHello:
      return on_hello(stranger, header, packet);
    case wire::PacketType::kRefuse:
    case wire::PacketType::kCookie:
    case wire::PacketType::kReset:
      return false;  // two strangers must not keep each other talking
    default:
      reset(stranger, header.connection);
      return false;
  }
}

bool ChannelTable::on_hello(UnknownSender& stranger, const wire::PacketHeader& header,
                            ConstBytes packet) {
  const uint64_t id = header.connection;
  const auto version = wire::decode_version(packet);
  if (!version) return false;
  if (*version != wire::kVersion) return refuse(stranger, header, wire::Refusal::kWrongVersion);
  const auto hello = wire::decode_hello(packet);
  if (!hello) return false;
  if (hello->to.address != name.address) return refuse(stranger, header, wire::Refusal::kWrongName);
  const auto& ports = context_ports->ports;
  const uint32_t context_port =
      hello->to.context < ports.size() ? ports[hello->to.context].load() : 0;
  if (context_port == 0) return refuse(stranger, header, wire::Refusal::kNoSuchContext);

  if (hello->abandoned != 0) {
    if (!credentials.proven_key(*hello)) return false;
    reset(stranger, id);
    if (hello->to == name) {
      report_abandoned(*hello);
    } else {
      PacketChannel& channel = add(environment.random());
      channel.guarded(
          [&] { channel.relay(name.address.with_context_port(context_port - 1), packet); });
    }
    return true;
  }
  if (hello->to != name || !credentials.has_valid_cookie(*hello, stranger.source, now)) {
    stranger.reply(bytes_of(wire::CookieReply{
        wire::make_header(id, wire::PacketType::kCookie, sizeof(wire::CookieReply)),
        credentials.issue_cookie(*hello, stranger.source, now), context_port - 1}));
    note_traffic();
    return true;
  }
  const std::optional<KeyKind> key = credentials.proven_key(*hello);
  if (!key) {
    log::info("{}: refused {}, whose authentication key differs", link.traits().name,
              stranger.source.text());
    return refuse(stranger, header, wire::Refusal::kWrongKey);
  }
  if (find(id) != nullptr) return false;  // it is the id of a channel that we dialled
  offer(*hello, stranger.source, *key);
  return true;
}

void ChannelTable::report_abandoned(const wire::Hello& hello) {
  for (size_t i = 0; i < abandoned_ids_.size(); ++i) {
    if (abandoned_ids_[i] == hello.header.connection) return;
  }
  if (abandoned_ids_.size() == kMostAbandonedIds) abandoned_ids_.pop_front();
  abandoned_ids_.push_back(hello.header.connection);
  host.on_connect_abandoned(hello.from);
}

void ChannelTable::offer(const wire::Hello& hello, const wire::Address& source, KeyKind key) {
  PacketChannel& channel = add(hello.header.connection);
  std::optional<wire::SessionState> answer;
  try {
    channel.answer(hello, source, key);
    answer = host.on_connect_request(link, channel, hello.from, hello.session);
  } catch (const std::exception& error) {
    log::warn("{}: cannot take a connection from {}: {}", link.traits().name, hello.from,
              error.what());
  }
  if (answer) {
    channel.guarded([&] { channel.welcome(*answer); });
  } else {
    destroy(channel);
  }
}

}  // namespace weft::link::packet
