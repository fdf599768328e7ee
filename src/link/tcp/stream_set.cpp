#include "link/tcp/stream_set.hpp"

#include <linux/tcp.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/resources.hpp"
#include "net/socket_options.hpp"

namespace weft::link::tcp {
namespace {

constexpr Duration kHot = 500us;

// Each arriving packet pays for waking the poller. Leaving it costs about as much as this many
// polls.
constexpr size_t kPollsBeforeUnwatching = 16;

// Each read holds the socket's lock and draws an acknowledgement, so it is read less often
// while much is still to come.
constexpr size_t kMuchToCome = 256 * kKiB;
constexpr Duration kBetweenReads = 8us;

constexpr Duration kLongestIdle = 10s;

// With more peers than places, each stream gets this long to be of use.
constexpr Duration kLeastLife = 50ms;
constexpr Duration kHandshakeTime = 1s;

constexpr Duration kWithoutDescriptors = 100ms;
constexpr int kAcceptsPerTurn = 32;

}  // namespace

StreamSet::StreamSet(Poller& poller, const Settings& settings, Sealer* sealer)
    : shared_{poller, sealer}, most_(settings.tcp_connections), dscp_(settings.dscp) {}

StreamSet::~StreamSet() {
  if (listens() && !fork_generation_.inherited()) shared_.poller.remove(listener_.get(), this);
  for (auto* streams : {&strangers_, &owned_, &retired_}) {
    while (const Stream* stream = streams->pop_front()) delete stream;
  }
}

// An accepted socket inherits these options.
Descriptor StreamSet::open_socket(int family) const {
  Descriptor socket = Descriptor::open(
      [&] { return ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) throw_errno("creating a TCP socket");
  net::set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  net::set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  net::set_traffic_class(socket.get(), family, dscp_);
  if (family == AF_INET6) {  // at [::], it serves IPv4 too
    net::set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    net::set_traffic_class(socket.get(), AF_INET, dscp_);
  }
  return socket;
}

void StreamSet::listen(const wire::SocketAddress& address) {
  Descriptor socket = open_socket(address.any.sa_family);
  if (bind(socket.get(), &address.any, address.size()) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0)
    throw_errno("listening for TCP on " + net::address_of(address).text());
  shared_.poller.add(socket.get(), this);
  listener_ = std::move(socket);
}

Stream& StreamSet::add(Descriptor socket, const wire::SocketAddress& remote, Time now) {
  if (!buffer_) buffer_ = std::make_unique_for_overwrite<decltype(buffer_)::element_type>();
  auto* stream = new Stream(std::move(socket), net::address_of(remote), shared_, now);
  strangers_.push_back(*stream);
  ++count_;
  return *stream;
}

Stream* StreamSet::dial(const wire::SocketAddress& from, const wire::SocketAddress& to, Time now) {
  if (!make_place(now)) return nullptr;
  Descriptor socket = open_socket(to.any.sa_family);
  require_headroom(socket);
  net::set_option(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (bind(socket.get(), &from.any, from.size()) != 0) throw_errno("binding a TCP socket");
  const int error = connect(socket.get(), &to.any, to.size()) == 0 ? 0 : errno;
  Stream& stream = add(std::move(socket), to, now);
  if (error != 0 && error != EINPROGRESS) stream.close(error);
  return &stream;
}

void StreamSet::accept(Time now) {
  for (int i = 0; i < kAcceptsPerTurn; ++i) {
    wire::SocketAddress remote;
    socklen_t size = sizeof remote;
    Descriptor socket = Descriptor::open(
        [&] { return accept4(listener_.get(), &remote.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)) return;
    try {
      if (!socket) throw_errno("accepting a TCP connection");
      require_headroom(socket);
      if (make_place(now)) add(std::move(socket), remote, now).on_ready(0);
    } catch (const std::exception& error) {
      log::info("tcp: {}", error.what());
      // A connection that is left waiting would keep the poller awake.
      shared_.poller.remove(listener_.get(), this);
      listen_again_ = now + kWithoutDescriptors;
      return;
    }
  }
}

bool StreamSet::make_place(Time now) {
  if (count_ < most_) return true;
  for (const auto& [streams, life] :
       {std::pair(&strangers_, kHandshakeTime), std::pair(&owned_, kLeastLife)}) {
    for (Stream& stream : *streams) {
      if (now - stream.opened() < life) continue;
      retire(stream);
      return true;
    }
  }
  return false;
}

void StreamSet::adopt(Stream& stream, StreamOwner& owner) {
  stream.owner = &owner;
  if (stream.closed()) return owner.on_stream_closed();
  List<Stream, ByUse>::remove(stream);
  owned_.push_back(stream);
}

void StreamSet::release(Stream& stream) {
  stream.owner = nullptr;
  retire(stream);
}

void StreamSet::retire(Stream& stream) {
  stream.close();
  if (hot_ == &stream) cool();
  if (std::exchange(stream.retired, true)) return;
  List<Stream, ByUse>::remove(stream);
  retired_.push_back(stream);
  --count_;
}

void StreamSet::touch(Stream& stream, Time now) {
  if (stream.closed() || stream.owner == nullptr) return;
  stream.last_use = now;
  if (hot_ != &stream) cool();
  hot_ = &stream;
  List<Stream, ByUse>::remove(stream);
  owned_.push_back(stream);
}

bool StreamSet::serve(Stream& stream, PacketReader& reader, Time now) {
  const bool arrived = stream.read(*buffer_, reader);
  const bool moved = stream.write() || arrived;
  if (arrived) stream.last_arrival = Clock::now();
  if (moved) touch(stream, now);
  if (stream.closed()) retire(stream);
  return moved;
}

void StreamSet::cool() {
  if (hot_ != nullptr) std::exchange(hot_, nullptr)->set_watched(true);
  hot_polls_ = 0;
}

bool StreamSet::poll_hot(PacketReader& reader, Time now) {
  if (++hot_polls_ == kPollsBeforeUnwatching) hot_->set_watched(false);
  if (hot_->in_read() && hot_->owner->expected_bytes() >= kMuchToCome &&
      now - hot_->last_arrival < kBetweenReads)
    return false;
  if (hot_->has_work() && serve(*hot_, reader, now)) return true;
  if (hot_ != nullptr && now - hot_->last_use > kHot) cool();
  return false;
}

bool StreamSet::run_timers(PacketReader& reader, Time now) {
  if (now >= listen_again_) {
    listen_again_ = now + kWithoutDescriptors;  // in case this throws
    shared_.poller.add(listener_.get(), this);
    listen_again_ = kNever;
  }
  if (std::exchange(connections_wait_, false)) accept(now);
  if (hot_ != nullptr && now - hot_->last_use > kHot) cool();
  bool moved = false;
  while (Stream* stream = shared_.ready.pop_front()) moved |= serve(*stream, reader, now);
  for (const auto* streams : {&strangers_, &owned_}) {
    while (!streams->empty() && now - streams->front().last_use >= kLongestIdle)
      retire(streams->front());
  }
  for (const Stream& stream : retired_) {
    if (stream.owner == nullptr) delete &stream;
  }
  return moved;
}

Time StreamSet::prepare_to_sleep(Time now) {
  cool();
  if (connections_wait_ || !shared_.ready.empty()) return now;
  Time earliest = listen_again_;
  for (const auto* streams : {&strangers_, &owned_}) {
    if (!streams->empty()) earliest = std::min(earliest, streams->front().last_use + kLongestIdle);
  }
  return earliest;
}

}  // namespace weft::link::tcp
