// The direct copies of one channel over TCP. The sink asks for bytes of a buffer that the source
// has exposed, and the source answers the requests in order.
//
// When the stream closes, every unfinished read fails, and the engine has its payload sent as
// frames. So closing the stream is also how a read is refused, or its memory taken back.
#pragma once

#include <tsl/robin_map.h>

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "base/ring_queue.hpp"
#include "wire/packet.hpp"
#include "wire/remote_buffer.hpp"

namespace weft::link::tcp {

class ReadSource {
 public:
  struct Unexposed {
    size_t size = 0;
    bool requested = false;
    bool unsent = false;  // the stream still needs some of it
  };

  wire::RemoteBuffer expose(ConstBytes memory) {
    exposed_.emplace(++last_key_, Exposed{memory});
    return {.key = last_key_};
  }
  Unexposed unexpose(uint64_t key);
  void revoke();

  // False if it does not fit an exposed buffer, or that has been asked for before.
  bool on_request(const wire::ReadRequest& request);
  ConstBytes next_part(size_t most);
  void on_part_sent() {
    if (queue_.front().empty()) queue_.pop_front();
  }
  void on_stream_closed() { queue_ = {}; }

  // Whether a buffer has been asked for, and is still exposed.
  bool busy() const { return requested_ != 0; }

 private:
  struct Exposed {
    ConstBytes memory;
    bool requested = false;
    uint64_t serial = 0;  // of its request
  };

  tsl::robin_map<uint64_t, Exposed> exposed_;
  RingQueue<ConstBytes> queue_;  // what is left to send of the latest requests
  uint64_t requests_ = 0;
  uint64_t last_key_ = 0;
  size_t requested_ = 0;
};

class ReadSink {
 public:
  struct Finished {
    uint32_t ticket;
    bool done;
  };

  void add(Bytes into, uint32_t ticket) { reads_.push_back({into, ticket}); }
  bool waiting() const { return ended_ != reads_.size(); }

  Bytes place_part(size_t size) {
    return waiting() && size <= reads_[ended_].left.size() ? reads_[ended_].left.first(size)
                                                           : Bytes{};
  }
  void on_part_placed(size_t size) {
    Bytes& left = reads_[ended_].left;
    left = left.subspan(size);
    if (left.empty()) ++ended_;
  }
  void on_stream_closed() { ended_ = reads_.size(); }

  bool has_finished() const { return ended_ != 0; }
  Finished take_finished() {
    const Read read = reads_.front();
    reads_.pop_front();
    --ended_;
    return {read.ticket, read.left.empty()};
  }

 private:
  struct Read {
    Bytes left;
    uint32_t ticket;
  };

  RingQueue<Read> reads_;
  size_t ended_ = 0;  // of the first reads, which the engine has yet to hear of
};

}  // namespace weft::link::tcp
