#include "memory/staging.hpp"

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
      front_.stream.wait();
      const size_t size = std::min(to.size(), front_.size_from(rest.data()));
      std::memcpy(to.data(), front_.stream.buffer() + (rest.data() - front_.address), size);
      to = to.subspan(size);
      rest = rest.subspan(size);
    }
  }

  // A new segment always starts a new copy, because no copy can span two allocations.
  void write(std::byte* to, ConstBytes from, bool new_segment) {
    if (new_segment && front_.size != 0) upload_front();
    while (!from.empty()) {
      if (front_.size != 0 && to != front_.address + front_.size) upload_front();
      if (front_.size == 0 && !front_.begin(to)) return device::upload(to, from);
      const size_t size = std::min(from.size(), CopyStream::kCapacity - front_.size);
      std::memcpy(front_.stream.buffer() + front_.size, from.data(), size);
      front_.size += size;
      if (front_.size == CopyStream::kCapacity) upload_front();
      to += size;
      from = from.subspan(size);
    }
  }

  void flush() {
    if (front_.size != 0) upload_front();
    for (Chunk* chunk : {&front_, &back_}) {
      if (chunk->stream) chunk->stream.wait();
    }
  }

  std::exception_ptr failure;

 private:
  // A range of device memory, and the pinned buffer that mirrors it.
  struct Chunk {
    CopyStream stream;
    std::byte* address = nullptr;  // tagged
    size_t size = 0;

    bool holds(const std::byte* byte) const {
      return reinterpret_cast<uintptr_t>(byte) - reinterpret_cast<uintptr_t>(address) < size;
    }
    size_t size_from(const std::byte* byte) const {
      return size - static_cast<size_t>(byte - address);
    }

    // Empties the chunk for bytes from `first` on. False if no stream can be spared.
    bool begin(std::byte* first) {
      device::Device& owner = device::Device::of(first);
      address = first;
      size = 0;
      if (stream) stream.wait();
      if (!stream || &stream.device() != &owner) stream = CopyStream::try_acquire(owner);
      return static_cast<bool>(stream);
    }

    bool fetch(Bytes wanted) {
      if (!begin(wanted.data())) return false;
      size = std::min(wanted.size(), CopyStream::kCapacity);
      stream.start(stream.buffer(), address, size);
      return true;
    }
  };

  void upload_front() {
    front_.stream.start(front_.address, front_.stream.buffer(), std::exchange(front_.size, 0));
    std::swap(front_, back_);
  }

  Chunk front_;  // the one that the link is using
  Chunk back_;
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
      if (device::is_tagged(piece.data())) return pipeline.read(part, piece);
      copy_bytes(part.data(), piece.data(), part.size());
    });
  });
  if (offset + to.size() == end) cancel();
}

void Staging::scatter_behind(Segments to, size_t offset, ConstBytes from) {
  run([&](Pipeline& pipeline) {
    for_each_piece(to, offset, from.size(), [&](Bytes piece, size_t done) {
      const ConstBytes part = from.subspan(done, piece.size());
      const auto starts = [&](const iovec& segment) { return segment.iov_base == piece.data(); };
      if (device::is_tagged(piece.data())) {
        return pipeline.write(piece.data(), part, std::any_of(to.begin(), to.end(), starts));
      }
      copy_bytes(piece.data(), part.data(), part.size());
    });
  });
}

void Staging::flush_pipeline() {
  run([](Pipeline& pipeline) { pipeline.flush(); });
  cancel();
}

}  // namespace weft::memory
