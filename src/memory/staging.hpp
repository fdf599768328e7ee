// gather and scatter for a payload of many frames. Host memory is copied directly.
//
// Device memory goes through two pinned buffers, so that the device copies one while the link
// fills or empties the other. Once a copy has failed, every later call throws the same Error.
#pragma once

#include <memory>

#include "memory/segments.hpp"

namespace weft::memory {

class Staging {
 public:
  // The bytes up to `end` will be asked for next.
  void gather(Segments from, size_t offset, Bytes to, size_t end) {
    if (on_device(from)) [[unlikely]]
      return gather_ahead(from, offset, to, end);
    memory::gather(from, offset, to);
  }

  // The bytes may not be in place until `flush` has returned.
  void scatter(Segments to, size_t offset, ConstBytes from) {
    if (on_device(to)) [[unlikely]]
      return scatter_behind(to, offset, from);
    memory::scatter(to, offset, from);
  }

  void flush() {
    if (pipeline_) [[unlikely]]
      flush_pipeline();
  }

  // Drops unwritten bytes. Afterwards no device is touching the caller's memory.
  void cancel() { pipeline_.reset(); }

 private:
  class Pipeline;
  struct Delete {
    void operator()(Pipeline* pipeline) const;
  };

  void gather_ahead(Segments from, size_t offset, Bytes to, size_t end);
  void scatter_behind(Segments to, size_t offset, ConstBytes from);
  void flush_pipeline();
  template <class Step>
  void run(Step step);

  std::unique_ptr<Pipeline, Delete> pipeline_;
};

}  // namespace weft::memory
