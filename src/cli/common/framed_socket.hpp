// Small framed messages between two processes of this command, over a stream socket.
//
// Every call has a deadline, and every failure throws an Error that names the other end.
#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <span>
#include <string>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/time.hpp"

struct pollfd;

namespace weft::cli {

struct Frame {
  // On the wire, in the byte order of the hosts. The body follows.
  struct Header {
    uint32_t kind;
    uint32_t size;
  };

  uint32_t kind;
  std::string body;

  template <class T>
  T as() const {
    if (body.size() != sizeof(T)) throw Error(EPROTO, "a control message has the wrong length");
    return load<T>(body.data());
  }
};

template <class T>
std::string body_of(const T& value) {
  return {reinterpret_cast<const char*>(bytes_of(value).data()), sizeof value};
}

class FramedSocket {
 public:
  // `name` starts a sentence about the other end, such as "the peer".
  FramedSocket(Descriptor socket, std::string name);
  virtual ~FramedSocket() = default;

  const std::string& name() const { return name_; }

  void send(const Frame& frame, Time deadline);
  bool try_send(const Frame& frame, Time deadline);  // for reporting an earlier failure
  Frame receive(Time deadline);

  // The index of a socket that has a frame or has closed, or -1 at the deadline.
  static int first_readable(std::span<FramedSocket* const> channels, Time deadline);
  bool readable(Time deadline) { return first_readable(std::array{this}, deadline) == 0; }

 protected:
  // Follows `name` in the error, once the other end is gone.
  virtual std::string describe_end() { return "closed the connection"; }

  void close() { socket_.reset(); }

 private:
  void read(char* into, size_t size, Time deadline);

  // After a call that moved nothing: waits until it is worth repeating, or throws.
  void recover(bool ended, short event, Time deadline);

  Descriptor socket_;
  std::string name_;
};

// poll(2), restarted after signals. Returns false at the deadline.
bool poll_until(pollfd* watches, size_t count, Time deadline);

}  // namespace weft::cli
