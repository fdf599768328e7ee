// What a device reports outside its completion queues: ports that change, and faults of its own.
#pragma once

#include <atomic>

#include "base/poller.hpp"
#include "link/verbs/library.hpp"

namespace weft::link::verbs {

// All endpoints of a domain share one stream of events, and any of them may read it. Thread-safe.
class DeviceEvents {
 public:
  // Throws Error.
  DeviceEvents(ibv_context* context, uint8_t port);

  // Null, or why no queue of the device can be trusted any more.
  const char* failure() const { return failure_.load(std::memory_order_relaxed); }

  // Reads the events whenever `poller` is dispatched, for as long as it lives.
  class Watch final : private Watcher {
   public:
    // Throws Error.
    Watch(DeviceEvents& events, Poller& poller);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { stop(); }

   private:
    void on_ready(uint32_t ready) override;
    void stop();

    DeviceEvents& events_;
    Poller* poller_;  // null once it has stopped
    ForkGeneration fork_generation_;
  };

 private:
  void take_one();

  ibv_context* context_;
  uint8_t port_;
  LentDescriptor descriptor_;
  std::atomic<const char*> failure_ = nullptr;
};

}  // namespace weft::link::verbs
