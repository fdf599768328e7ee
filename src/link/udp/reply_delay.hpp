// Holds back the engine's reply to a direct read while something is likely to join it, as TCP
// delays an acknowledgement. A datagram of its own costs a tenth of a 256 KiB transfer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.hpp"

namespace weft::link::udp {

class ReplyDelay {
 public:
  // What waits to be sent. Any change ends the delay.
  struct Output {
    size_t bytes = 0;
    Time ack_due = kNever;

    bool operator==(const Output&) const = default;
  };

  // More reads will end soon, and the source has enough to send meanwhile.
  void await_more_replies(Output output, Time now);

  // The last read has ended. The reply waits only if the caller has lately responded at once.
  void await_response(Output output, Time now);

  // The caller sends a large message.
  void on_response(Time now);

  bool holds(Output output, Time now);
  Time deadline() const { return until_; }

 private:
  void add_to_score(int change);

  Output held_;
  Time until_ = kNever;
  Time replied_ = kNever;  // to the last read, with no response since
  int score_ = 0;          // what holding has saved lately, or would have, in datagrams
};

}  // namespace weft::link::udp
