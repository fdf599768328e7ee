#include "cli/common/framed_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <vector>

namespace weft::cli {
namespace {

constexpr size_t kLargestBody = kMiB;

}  // namespace

bool poll_until(pollfd* watches, size_t count, Time deadline) {
  for (;;) {
    const Duration left = std::clamp<Duration>(deadline - Clock::now(), 0s, 1h);
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(left).count();
    const int ready = poll(watches, count, static_cast<int>(milliseconds));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw_errno("poll");
    if (ready == 0 && left < 1h) return false;
  }
}

FramedSocket::FramedSocket(Descriptor socket, std::string name)
    : socket_(std::move(socket)), name_(std::move(name)) {}

void FramedSocket::send(const Frame& frame, Time deadline) {
  const std::string bytes =
      body_of(Frame::Header{frame.kind, static_cast<uint32_t>(frame.body.size())}) + frame.body;
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent =
        ::send(socket_.get(), rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) {
      rest.remove_prefix(sent);
    } else {
      recover(/*ended=*/false, POLLOUT, deadline);
    }
  }
}

bool FramedSocket::try_send(const Frame& frame, Time deadline) try {
  send(frame, deadline);
  return true;
} catch (const Error&) {
  return false;
}

Frame FramedSocket::receive(Time deadline) {
  Frame::Header header{};
  read(reinterpret_cast<char*>(&header), sizeof header, deadline);
  if (header.size > kLargestBody) throw Error(EPROTO, name_ + " speaks another protocol");
  Frame frame{header.kind, std::string(header.size, '\0')};
  read(frame.body.data(), header.size, deadline);
  return frame;
}

int FramedSocket::first_readable(std::span<FramedSocket* const> channels, Time deadline) {
  std::vector<pollfd> watches;
  for (const FramedSocket* channel : channels) watches.push_back({channel->socket_.get(), POLLIN});
  if (!poll_until(watches.data(), watches.size(), deadline)) return -1;
  int index = 0;
  while (watches[index].revents == 0) ++index;
  return index;
}

void FramedSocket::read(char* into, size_t size, Time deadline) {
  for (size_t done = 0; done < size;) {
    const ssize_t received = recv(socket_.get(), into + done, size - done, MSG_DONTWAIT);
    if (received > 0) {
      done += received;
    } else {
      recover(received == 0, POLLIN, deadline);
    }
  }
}

void FramedSocket::recover(bool ended, short event, Time deadline) {
  if (ended || errno == EPIPE || errno == ECONNRESET) {
    throw Error(ECONNRESET, name_ + " " + describe_end());
  }
  if (errno != EAGAIN && errno != EINTR) throw_errno(name_ + " is out of reach");
  pollfd watch{socket_.get(), event};
  if (!poll_until(&watch, 1, deadline)) throw Error(ETIMEDOUT, name_ + " is silent");
}

}  // namespace weft::cli
