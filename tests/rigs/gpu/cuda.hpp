// The calls of the stand-in libcuda.so.1: those that Weft uses, and a few that programs do.
#pragma once

#include "rigs/gpu/cuda_program.hpp"

namespace weft::memory::device::cuda {

#pragma GCC visibility push(default)
extern "C" {

#define STANDIN_DECLARE(symbol, ...) Result symbol(__VA_ARGS__);
WEFT_CUDA_CALLS(STANDIN_DECLARE)
CUDA_PROGRAM_CALLS(STANDIN_DECLARE)
#undef STANDIN_DECLARE
}
#pragma GCC visibility pop

}  // namespace weft::memory::device::cuda
