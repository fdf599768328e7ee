// A table of counters that is spread over all ranks, and changed with atomics alone, so a slot's
// owner takes no part: mpirun -n 4 hash_table
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include <weft/weft.hpp>

namespace {

class Counters {
 public:
  // Collective.
  Counters(weft::Job& job, weft::Transport& transport, std::size_t slots_per_rank)
      : context_(transport.context()),
        slots_(slots_per_rank),
        region_(transport.register_memory(slots_, weft::Access::kRemoteReadWrite)) {
    const auto handles = job.exchange(context_, region_.handle());
    for (std::uint32_t rank = 0; rank < job.size(); ++rank) {
      parts_.push_back(transport.attach(transport.peer(rank), handles[rank]));
    }
  }

  // The key must not be 0. The count has changed once the context is flushed.
  void add(std::uint64_t key, std::uint64_t amount) {
    for (std::size_t attempt = 0; attempt < capacity(); ++attempt) {
      const auto [part, offset] = locate(key, attempt);
      const std::uint64_t owner = context_.compare_swap<std::uint64_t>(part, offset, 0, key).wait();
      if (owner == 0 || owner == key) {
        context_.add<std::uint64_t>(part, offset + offsetof(Slot, count), amount);
        return;
      }
    }
    throw std::length_error("the table is full");
  }

  // A get is not atomic, so this is for when no rank is adding.
  std::uint64_t count(std::uint64_t key) {
    for (std::size_t attempt = 0; attempt < capacity(); ++attempt) {
      const auto [part, offset] = locate(key, attempt);
      Slot slot;
      context_.get(part, offset, weft::view(slot)).wait();
      if (slot.key == key || slot.key == 0) return slot.count;
    }
    return 0;
  }

 private:
  struct Slot {
    std::uint64_t key = 0;
    std::uint64_t count = 0;
  };

  struct Place {
    const weft::RemoteRegion& part;
    std::size_t offset;
  };

  std::size_t capacity() const { return parts_.size() * slots_.size(); }

  // Linear probing, from a multiplicative hash.
  Place locate(std::uint64_t key, std::size_t attempt) const {
    const std::size_t index = ((key * key * 0x9e3779b97f4a7c15 >> 32) + attempt) % capacity();
    return {parts_[index / slots_.size()], index % slots_.size() * sizeof(Slot)};
  }

  weft::Context& context_;
  std::vector<Slot> slots_;
  weft::Region region_;
  std::vector<weft::RemoteRegion> parts_;
};

}  // namespace

int main() try {
  constexpr std::uint64_t kKeys = 200;
  weft::Job job;
  weft::Transport transport(job, {.mode = weft::Mode::kOneSided});
  Counters counters(job, transport, 2 * kKeys / job.size() + 1);

  // All ranks race to insert the same keys, and each adds the key to its counter.
  for (std::uint64_t key = 1; key <= kKeys; ++key) counters.add(key, key);
  job.barrier(transport.context());

  std::uint64_t right = 0;
  for (std::uint64_t key = 1; key <= kKeys; ++key) {
    if (counters.count(key) == key * job.size()) ++right;
  }
  job.barrier(transport.context());  // the others may still be reading this rank's slots
  std::printf("rank %u: %" PRIu64 " of %" PRIu64 " counters are right\n", job.rank(), right, kKeys);
  return right == kKeys ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "hash_table: %s\n", error.what());
  return 1;
}
