#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "base/bytes.hpp"
#include "provider/core/allocation.hpp"
#include "provider/core/fabric.hpp"
#include "provider/core/waitable.hpp"

namespace weft::provider {

// Thread-safe, and never overflows. Reading one progresses no endpoint, since that would cross the
// caller's threading model: the progress threads make the connections.
class EventQueue final : public Object<EventQueue, fid_eq>, public Waitable {
 public:
  EventQueue(Fabric& fabric, const fi_eq_attr& attr, void* context);
  ~EventQueue();

  using Waitable::control;

  void post(uint32_t type, const fi_eq_entry& entry);
  void post_connection(uint32_t type, struct fid& endpoint, ConstBytes data, InfoPointer info = {});

  // `data` is what a rejecting peer sent. It is the entry's err_data.
  void post_error(const fi_eq_entry& entry, const engine::Failure& failure, ConstBytes data = {});

  // Drops the unread events of an object that is closing.
  void forget(const struct fid& subject);

  bool is_ready() override;

 private:
  struct Event {
    uint32_t type = 0;
    fi_eq_entry about{};
    engine::Failure failure;
    std::vector<std::byte> bytes;  // the whole entry, or an error's data
    size_t least_size = 0;         // connection data is cut to fit the reader's buffer
    InfoPointer info;              // until it is read
  };

  void add(Event event);

  ssize_t read(uint32_t* type, void* buffer, size_t size, uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, uint64_t flags);
  ssize_t write(uint32_t type, const void* buffer, size_t size, uint64_t flags);
  ssize_t wait_and_read(uint32_t* type, void* buffer, size_t size, int milliseconds,
                        uint64_t flags);
  static const char* error_text(fid_eq* handle, int code, const void* data, char* text,
                                size_t size);

  static fi_ops_eq ops_;

  Ref<Fabric> fabric_;
  std::mutex mutex_;
  std::deque<Event> events_;
  engine::Failure last_failure_;
  std::vector<std::byte> last_error_data_;
};

}  // namespace weft::provider
