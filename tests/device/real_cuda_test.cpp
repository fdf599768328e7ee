// What only NVIDIA's own driver has: kernels, pools and mapped memory. `./dev test gpu` runs these.
#include <thread>

#include "device/fixture.hpp"
#include "memory/device/cuda_driver.hpp"
#include "memory/device/shuttle.hpp"

namespace weft::behaviour {
namespace {

using device::Kind;
using CudaAddress = device::cuda::Address;

constexpr size_t kSize = 4 * kMiB;

// Waits up to 20 s for words[0] to be set, and then copies it to words[1].
constexpr const char* kWaitingKernel = R"(
.version 6.0
.target sm_52
.address_size 64
.visible .entry await(.param .u64 words) {
  .reg .u64 %at, %word, %now, %end;
  .reg .pred %unset, %again;
  ld.param.u64 %at, [words];
  mov.u64 %end, %globaltimer;
  add.u64 %end, %end, 20000000000;
LOOK:
  ld.volatile.u64 %word, [%at];
  mov.u64 %now, %globaltimer;
  setp.eq.u64 %unset, %word, 0;
  setp.lt.and.u64 %again, %now, %end, %unset;
  @%again bra LOOK;
  st.u64 [%at+8], %word;
  ret;
})";

// The arguments must have the driver's exact types.
template <class... Args>
void cuda(const char* symbol, Args... args) {
  static const StandIn driver("cuda");
  if (const int result = driver.find<int(Args...)>(symbol)(args...); result != 0) {
    throw std::runtime_error(std::string(symbol) + " gave " + std::to_string(result));
  }
}

device::Device& enter_first_gpu() {
  device::Device& gpu = current_runtime()->device({});
  void* context = nullptr;
  cuda("cuDevicePrimaryCtxRetain", &context, 0);
  cuda("cuCtxSetCurrent", context);
  return gpu;
}

// Two pieces of memory in one reserved range.
Buffer map_memory() {
  struct Location {
    int type = 1;  // a device
    int ordinal = 0;
  };
  const struct {
    int type = 1;  // pinned
    int handle_types = 0;
    Location location;
    uint64_t rest[2]{};
  } properties;
  const struct {
    Location location;
    int flags = 3;  // to read and write
  } access;
  CudaAddress base = 0;
  cuda("cuMemAddressReserve", &base, kSize, size_t{0}, CudaAddress{0}, 0ULL);
  for (const size_t offset : {size_t{0}, kSize / 2}) {
    unsigned long long piece = 0;
    cuda("cuMemCreate", &piece, kSize / 2, &properties, 0ULL);
    cuda("cuMemMap", base + offset, kSize / 2, size_t{0}, piece, 0ULL);
  }
  cuda("cuMemSetAccess", base, kSize, &access, size_t{1});
  return {reinterpret_cast<void*>(base), kSize};
}

Buffer pool_memory() {
  CudaAddress base = 0;
  cuda("cuMemAllocAsync", &base, kSize, nullptr);
  cuda("cuCtxSynchronize");
  return {reinterpret_cast<void*>(base), kSize};
}

enum Order : uint64_t { kQuit, kKept, kFresh, kPooled, kMapped, kManaged, kSetWord };

// For each order, sends memory of that sort with the pattern that it hears next.
const Role kSender("sends CUDA memory", [](Line& parent) {
  device::Device& gpu = enter_first_gpu();
  const Node node;
  const fi_addr_t to = parent.meet(node);
  std::optional<Allocated> own(std::in_place, gpu, Kind::kDevice, kSize);
  for (uint64_t order = parent.serve(); order != kQuit; order = parent.serve()) {
    if (order == kFresh) own.emplace(gpu, Kind::kDevice, kSize);
    if (order == kManaged) own.emplace(gpu, Kind::kShared, kSize);
    const Buffer bytes = order == kPooled ? pool_memory() : order == kMapped ? map_memory() : *own;
    bytes.fill(parent.hear());
    node.send(order == kSetWord ? bytes.first(8) : bytes, to);
    node.sent();
  }
});

class RealCuda : public LinkFixture {
 protected:
  void SetUp() override {
    LinkFixture::SetUp();
    select_memory("cuda");
    gpu = &enter_first_gpu();
    node = &add();
    sender.emplace(kSender);
    sender->meet(*node);
  }
  void TearDown() override {
    sender->tell(kQuit);
    EXPECT_TRUE(sender->succeeds());
    LinkFixture::TearDown();
    select_memory("");
  }

  testing::AssertionResult receives(Order order, Buffer room) {
    node->receive(room);
    sender->tell(order);
    sender->tell(++seed);
    node->received();
    return room.has_pattern(seed);
  }

  device::Device* gpu = nullptr;
  Node* node = nullptr;
  std::optional<Process> sender;
  uint64_t seed = 0;
};
RUN_ON(links_with_ports, RealCuda);

TEST_P(RealCuda, EverySortOfMemoryReachesEveryOther) {
  const Allocated managed(*gpu, Kind::kShared, kSize);
  const Buffer rooms[] = {Buffer::blank(kSize), pool_memory(), map_memory(), managed};
  for (const Order order : {kKept, kFresh, kPooled, kMapped, kManaged}) {
    for (const Buffer& room : rooms) {
      EXPECT_TRUE(receives(order, room)) << order << " to " << &room - rooms;
    }
  }
}

TEST_P(RealCuda, AKernelCanWaitForAMessage) {
  const Buffer room = Buffer::blank(kSize);
  const Buffer words = Buffer::of({0, 0});
  void* module = nullptr;
  void* kernel = nullptr;
  void* stream = nullptr;
  void* argument = words.data();
  cuda("cuModuleLoadData", &module, kWaitingKernel);
  cuda("cuModuleGetFunction", &kernel, module, "await");
  cuda("cuStreamCreate", &stream, 1U);
  void* arguments[] = {&argument};
  cuda("cuLaunchKernel", kernel, 1U, 1U, 1U, 1U, 1U, 1U, 0U, stream, &arguments[0], nullptr);

  // Meanwhile: every lane and pinned buffer, a mapping, and long enough for it to be swept.
  {
    std::vector<device::Shuttle> all(64);
    for (device::Shuttle& shuttle : all) (shuttle = device::Shuttle(*gpu)).buffer();
  }
  EXPECT_TRUE(receives(kKept, room));
  std::this_thread::sleep_for(1500ms);
  EXPECT_TRUE(receives(kKept, room));

  EXPECT_TRUE(receives(kSetWord, words.first(8)));
  cuda("cuStreamSynchronize", stream);
  EXPECT_TRUE(words.from(8).has_pattern(seed)) << "the kernel gave up";
}

}  // namespace
}  // namespace weft::behaviour
