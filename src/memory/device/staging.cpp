#include "memory/device/staging.hpp"

#include <algorithm>
#include <exception>

#include "memory/device/copy_stream.hpp"

namespace weft::memory {

using device::CopyStream;

class Staging::Pipeline {
 public:
  // `to` is the start of `rest`, all of which will be read in turn.
  void read(Bytes to, Bytes rest) {
    while (!to.empty()) {
      if (!front_.holds(rest.data())) {
        std::swap(front_, back_);
        if (!front_.holds(rest.data()) && !front_.fetch(rest)) {
          return device::download(to, rest.data());
        }
        if (const size_t held = front_.size_from(rest.data()); held < rest.size()) {
          back_.fetch(rest.subspan(held));
        }
      }
      front_.copy_stream.wait();
      const size_t size = std::min(to.size(), front_.size_from(rest.data()));
      std::memcpy(to.data(), front_.copy_stream.buffer() + (rest.data() - front_.place), size);
      to = to.subspan(size);
      rest = rest.subspan(size);
    }
  }

  // A new segment starts a new copy even if it touches the last: none can span two allocations.
  void write(std::byte* to, ConstBytes from, bool new_segment) {
    if (new_segment && front_.size != 0) send_off();
    while (!from.empty()) {
      if (front_.size != 0 && to != front_.place + front_.size) send_off();
      if (front_.size == 0 && !front_.begin(to)) return device::upload(to, from);
      const size_t size = std::min(from.size(), CopyStream::kCapacity - front_.size);
      std::memcpy(front_.copy_stream.buffer() + front_.size, from.data(), size);
      front_.size += size;
      if (front_.size == CopyStream::kCapacity) send_off();
      to += size;
      from = from.subspan(size);
    }
  }

  void land() {
    if (front_.size != 0) send_off();
    for (Load* load : {&front_, &back_}) {
      if (load->copy_stream) load->copy_stream.wait();
    }
  }

  std::exception_ptr failure;

 private:
  // A stretch of device memory, and the pinned buffer that stands for it.
  struct Load {
    CopyStream copy_stream;
    std::byte* place = nullptr;  // marked
    size_t size = 0;

    bool holds(const std::byte* byte) const {
      return reinterpret_cast<uintptr_t>(byte) - reinterpret_cast<uintptr_t>(place) < size;
    }
    size_t size_from(const std::byte* byte) const {
      return size - static_cast<size_t>(byte - place);
    }

    // Makes it empty, and ready for bytes from `first` on. False if no copy_stream can be spared.
    bool begin(std::byte* first) {
      device::Device& owner = device::Device::of(first);
      place = first;
      size = 0;
      if (copy_stream) copy_stream.wait();
      if (!copy_stream || &copy_stream.device() != &owner)
        copy_stream = CopyStream::if_plentiful(owner);
      return static_cast<bool>(copy_stream);
    }

    bool fetch(Bytes wanted) {
      if (!begin(wanted.data())) return false;
      size = std::min(wanted.size(), CopyStream::kCapacity);
      copy_stream.start(copy_stream.buffer(), place, size);
      return true;
    }
  };

  void send_off() {
    front_.copy_stream.start(front_.place, front_.copy_stream.buffer(),
                             std::exchange(front_.size, 0));
    std::swap(front_, back_);
  }

  Load front_;  // the one that the link is using
  Load back_;
};

void Staging::Delete::operator()(Pipeline* pipeline) const {
  delete pipeline;
}

template <class Step>
void Staging::run(Step step) {
  if (!pipeline_) pipeline_.reset(new Pipeline);
  if (pipeline_->failure) std::rethrow_exception(pipeline_->failure);
  try {
    step(*pipeline_);
  } catch (const std::exception&) {
    pipeline_->failure = std::current_exception();
    throw;
  }
}

void Staging::gather_ahead(Segments from, size_t offset, Bytes to, size_t end) {
  run([&](Pipeline& pipeline) {
    for_each_piece(from, offset, end - offset, [&](Bytes piece, size_t done) {
      if (done >= to.size()) return;
      const Bytes part = to.subspan(done, std::min(piece.size(), to.size() - done));
      if (device::is_marked(piece.data())) return pipeline.read(part, piece);
      copy_bytes(part.data(), piece.data(), part.size());
    });
  });
  if (offset + to.size() == end) abandon();
}

void Staging::scatter_behind(Segments to, size_t offset, ConstBytes from) {
  run([&](Pipeline& pipeline) {
    for_each_piece(to, offset, from.size(), [&](Bytes piece, size_t done) {
      const ConstBytes part = from.subspan(done, piece.size());
      const auto starts = [&](const iovec& segment) { return segment.iov_base == piece.data(); };
      if (device::is_marked(piece.data())) {
        return pipeline.write(piece.data(), part, std::any_of(to.begin(), to.end(), starts));
      }
      copy_bytes(piece.data(), part.data(), part.size());
    });
  });
}

void Staging::land_rest() {
  run([](Pipeline& pipeline) { pipeline.land(); });
  abandon();
}

}  // namespace weft::memory
