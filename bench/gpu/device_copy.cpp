// device_copy cuda|ze|rocr SIZE: the bytes a second of a plain copy within that runtime's first
// device. It has as many buffers under way as `weft bench` does, so that caches help neither more.
#include <fmt/core.h>

#include <cstdio>
#include <vector>

#include "base/parse.hpp"
#include "memory/device/copy_stream.hpp"
#include "memory/device/runtimes.hpp"

namespace {

using namespace weft;
using namespace weft::memory::device;

constexpr size_t kInFlight = 8;

double bytes_per_second(Device& device, size_t size) {
  auto* from = static_cast<std::byte*>(device.allocate(Kind::kDevice, kInFlight * size));
  auto* to = static_cast<std::byte*>(device.allocate(Kind::kDevice, kInFlight * size));
  std::vector<CopyStream> lanes(kInFlight);
  for (CopyStream& lane : lanes) lane = CopyStream(device);
  const auto run_for = [&](Duration time) {
    const Time start = Clock::now();
    size_t copies = 0;
    for (; copies < kInFlight || Clock::now() < start + time; ++copies) {
      const size_t slot = copies % kInFlight;
      lanes[slot].wait();
      lanes[slot].start(device.tag_pointer(to) + slot * size,
                        device.tag_pointer(from) + slot * size, size);
    }
    for (CopyStream& lane : lanes) lane.wait();
    return static_cast<double>(copies * size) /
           std::chrono::duration<double>(Clock::now() - start).count();
  };
  run_for(200ms);
  return run_for(1s);
}

}  // namespace

int main(int count, char** arguments) try {
  const size_t size = count == 3 ? parse_size(arguments[2]).value_or(0) : 0;
  for (const Vendor& vendor : kVendors) {
    if (size == 0 || vendor.word != arguments[1]) continue;
    fmt::print("{:.0f}\n", bytes_per_second(open_runtime(vendor).device({}), size));
    return 0;
  }
  std::fputs("usage: device_copy cuda|ze|rocr SIZE\n", stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "device_copy: %s\n", error.what());
  return 1;
}
