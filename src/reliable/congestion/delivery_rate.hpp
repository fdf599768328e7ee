// Samples the rate at which data is delivered, as in draft-cheng-iccrg-delivery-rate-estimation.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/ring_queue.hpp"
#include "reliable/congestion/controller.hpp"

namespace weft::reliable {

class DeliveryRate {
 public:
  // From the sending of one batch to its acknowledgement.
  struct Sample {
    uint64_t delivered_before;  // when it was sent
    double bytes;
    double interval;   // nanoseconds
    double in_flight;  // when it was sent
    bool app_limited;
  };

  uint64_t delivered() const { return delivered_; }

  void on_sent(size_t bytes, size_t in_flight, Time now) {
    if (in_flight == 0) first_sent_ = delivered_at_ = now;
    batches_.push_back({now, first_sent_, delivered_at_, delivered_,
                        static_cast<uint32_t>(in_flight + bytes), delivered_ < limited_until_});
  }

  void on_app_limited(size_t in_flight) { limited_until_ = delivered_ + in_flight + 1; }

  // Empty if a later batch has been acknowledged already. An acknowledgement that comes sooner than
  // `least` is for an earlier copy of a retransmission, and gives no sample either.
  std::optional<Sample> on_delivered(size_t bytes, Time sent, Time now, Duration least) {
    delivered_ += bytes;
    delivered_at_ = now;
    if (now - sent < least) return std::nullopt;
    while (!batches_.empty() && batches_.front().sent < sent) batches_.pop_front();
    if (batches_.empty() || batches_.front().sent != sent) return std::nullopt;
    const Batch& batch = batches_.front();
    first_sent_ = sent;
    // Acknowledgements may come in a bunch, but data cannot arrive faster than it was sent.
    const Duration interval = std::max(sent - batch.first_sent, now - batch.delivered_at);
    return Sample{batch.delivered, static_cast<double>(delivered_ - batch.delivered),
                  nanoseconds(interval), static_cast<double>(batch.in_flight), batch.app_limited};
  }

  void trim() { batches_ = {}; }

 private:
  struct Batch {
    Time sent;
    Time first_sent;
    Time delivered_at;
    uint64_t delivered;
    uint32_t in_flight;
    bool app_limited;
  };

  RingQueue<Batch> batches_;
  uint64_t delivered_ = 0;
  uint64_t limited_until_ = 0;
  Time delivered_at_{};
  Time first_sent_{};  // when the batch that was last acknowledged left
};

}  // namespace weft::reliable
