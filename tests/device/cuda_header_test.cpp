// Holds Weft's and the tests' declarations of CUDA's driver API against cuda.h, where that is
// installed. The checks are all at compile time.
#if __has_include(<cuda.h>)

#include <type_traits>

#include "rigs/gpu/cuda_program.hpp"

// After ours, whose names its macros would rewrite.
#include <cuda.h>

// An older header lacks some of the calls, which Weft does without at run time.
#if CUDA_VERSION >= 11070

// These came later still, and must not keep the rest from being checked.
#if CUDA_VERSION < 12010
constexpr int CU_CTX_SYNC_MEMOPS = weft::memory::device::cuda::kContextSyncMemops;
CUresult cuCtxSetFlags(unsigned flags);
#endif
#if CUDA_VERSION < 12080
constexpr int CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE =
    weft::memory::device::cuda::kRangeMappingPcie;
#endif

namespace weft::memory::device::cuda {
namespace {

template <class Ours, class Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_same_v<Ours, CuContext>) {
    return std::is_same_v<Theirs, CUcontext>;
  } else if constexpr (std::is_same_v<Ours, Stream>) {
    return std::is_same_v<Theirs, CUstream>;
  } else if constexpr (std::is_same_v<Ours, Event>) {
    return std::is_same_v<Theirs, CUevent>;
  } else if constexpr (std::is_same_v<Ours, IpcMemory>) {
    return std::is_same_v<Theirs, CUipcMemHandle> && sizeof(Ours) == sizeof(Theirs);
  } else if constexpr (std::is_same_v<Ours, Module>) {
    return std::is_same_v<Theirs, CUmodule>;
  } else if constexpr (std::is_same_v<Ours, Function>) {
    return std::is_same_v<Theirs, CUfunction>;
  } else if constexpr (std::is_same_v<Ours, const PhysicalProperties>) {
    return std::is_same_v<Theirs, const CUmemAllocationProp> && sizeof(Ours) == sizeof(Theirs) &&
           offsetof(Ours, location) == offsetof(CUmemAllocationProp, location);
  } else if constexpr (std::is_same_v<Ours, const Access>) {
    return std::is_same_v<Theirs, const CUmemAccessDesc> && sizeof(Ours) == sizeof(Theirs);
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return passes_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_enum_v<Theirs>) {
    return std::is_same_v<Ours, int> && sizeof(Theirs) == sizeof(int);
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <class... Ours, class... Theirs>
constexpr bool called_alike(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return (passes_alike<Ours, Theirs>() && ...);
}

#define CHECK_CONSTANT(ours, theirs, value) static_assert(int{theirs} == (ours));
WEFT_CUDA_CONSTANTS(CHECK_CONSTANT)

// The name that dlsym is given must be one that cuda.h does not turn into a later version's.
#define CHECK_CALL(symbol, ...)                                             \
  static_assert(called_alike(static_cast<Result (*)(__VA_ARGS__)>(nullptr), \
                             static_cast<decltype(&::symbol)>(nullptr)));   \
  static_assert(sizeof #symbol == sizeof EXPANDED(symbol));
#define EXPANDED(symbol) #symbol
WEFT_CUDA_CALLS(CHECK_CALL)
CUDA_PROGRAM_CALLS(CHECK_CALL)

static_assert(Location().type == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(PhysicalProperties().type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(Access().flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);

}  // namespace
}  // namespace weft::memory::device::cuda

#endif
#endif
