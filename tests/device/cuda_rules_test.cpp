// What cuda.h asks of a library that shares a program's contexts and memory.
#include "device/cuda_memory.hpp"

namespace weft::behaviour {
namespace {

class CudaRules : public OnCuda<Fixture> {
 protected:
  void refuses_holes() {
    open();
    enter_first_gpu();
    const Buffer mapped = map_memory();
    for (const Buffer& faulty : {mapped.slice(1, kMappedSize), mapped.first(2 * kMappedSize)}) {
      EXPECT_EQ(try_register(*a, faulty, FI_HMEM_CUDA), -FI_EINVAL) << faulty.size();
      EXPECT_EQ(a->try_send(faulty, to_b), -FI_EINVAL) << faulty.size();
    }
    EXPECT_EQ(try_register(*a, mapped, FI_HMEM_CUDA), 0);
  }
};

TEST_F(CudaRules, TheThreadsContextNeitherMattersNorChanges) {
  open();
  cuda::CuContext own = nullptr;
  CUDA_CALL(cuDevicePrimaryCtxRetain, &own,
            static_cast<int>(current_runtime()->device_count()) - 1);
  for (cuda::CuContext context : {own, cuda::CuContext{}}) {
    CUDA_CALL(cuCtxSetCurrent, context);
    for (const size_t size : kTypicalSizes) EXPECT_TRUE(delivers(*a, to_b, *b, size));
    cuda::CuContext after = nullptr;
    CUDA_CALL(cuCtxGetCurrent, &after);
    EXPECT_EQ(after, context);
  }
}

TEST_F(CudaRules, ASendWaitsForACudaMemcpyThatHasReturnedEarly) {
  open();
  const Allocated plain(enter_first_gpu(), device::Kind::kDevice, 8);
  uint64_t value = 0x1122'3344'5566'7788;
  for (const Buffer& there : {Buffer(plain), pool_memory(8), map_memory().first(8)}) {
    ++value;
    enter_first_gpu();
    CUDA_CALL(cuMemcpyHtoD_v2, reinterpret_cast<uintptr_t>(there.data()), &value, 8);
    CUDA_CALL(cuCtxSetCurrent, nullptr);
    uint64_t received = 0;
    a->send(there, to_b);
    b->receive({&received, 8});
    b->received();
    EXPECT_EQ(received, value);
  }
}

TEST_F(CudaRules, ABufferMaySpanMappingsButNoHole) {
  refuses_holes();
}

using CudaStandIn = CudaRules;

// cuda.h does not say which type an address has that is reserved, and not mapped.
TEST_F(CudaStandIn, AHoleIsRefusedThoughItPassesForDeviceMemory) {
  driver.refuse(standin::kHoleIsUnknown);
  refuses_holes();
}

}  // namespace
}  // namespace weft::behaviour
