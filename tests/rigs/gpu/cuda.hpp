// The calls of the stand-in libcuda.so.1: those that Weft uses, and a few that programs do.
#pragma once

#include "memory/device/cuda_driver.hpp"

#pragma GCC visibility push(default)
namespace weft::memory::device::cuda {
extern "C" {

#define STANDIN_DECLARE(symbol, ...) Result symbol(__VA_ARGS__);
WEFT_CUDA_CALLS(STANDIN_DECLARE)
#undef STANDIN_DECLARE

Result cuCtxGetCurrent(Context*);
Result cuCtxSetCurrent(Context);
Result cuMemcpyHtoD_v2(Address, const void*, size_t);
}
}  // namespace weft::memory::device::cuda
#pragma GCC visibility pop
