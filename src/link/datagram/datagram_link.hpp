#pragma once

#include <sys/uio.h>

#include <span>

#include "link/link.hpp"

namespace weft::link::datagram {

// For FI_EP_DGRAM: one message in one datagram, with no header and no reliability. It makes no
// channels, and is a Link only so that it is polled and slept on like the others.
class DatagramLink : public Link {
 public:
  class Receiver {
   public:
    // The payload comes after as many bytes of headroom as the link was opened with.
    virtual void on_datagram(const wire::Address& source, ConstBytes bytes) = 0;

   protected:
    ~Receiver() = default;
  };

  virtual const wire::Address& address() const = 0;

  // Returns 0 or an errno: EAGAIN if there is no room just now. May throw Error.
  virtual int send(const wire::Address& to, std::span<const iovec> payload) = 0;

  Channel* connect(const wire::Name& /*peer*/, const wire::SessionState& /*state*/,
                   Duration /*timeout*/) final {
    return nullptr;
  }
  void run_timers(Time /*now*/) final {}

 protected:
  DatagramLink() : Link({.name = "datagram"}) { set_busy(true); }
};

}  // namespace weft::link::datagram
