// Holds Weft's own declarations of CUDA's driver API against cuda.h, where that is installed.
// The checks are all at compile time.
#if __has_include(<cuda.h>)

#include <type_traits>

#include "memory/device/cuda_driver.hpp"

// After ours, whose names its macros would rewrite.
#include <cuda.h>

// An older header lacks some of the calls, which Weft does without at run time.
#if CUDA_VERSION >= 11070

namespace weft::memory::device::cuda {
namespace {

template <class Ours, class Theirs>
constexpr bool passes_alike() {
  if constexpr (std::is_same_v<Ours, Context>) {
    return std::is_same_v<Theirs, CUcontext>;
  } else if constexpr (std::is_same_v<Ours, Stream>) {
    return std::is_same_v<Theirs, CUstream>;
  } else if constexpr (std::is_same_v<Ours, Event>) {
    return std::is_same_v<Theirs, CUevent>;
  } else if constexpr (std::is_same_v<Ours, IpcMemory>) {
    return std::is_same_v<Theirs, CUipcMemHandle> && sizeof(Ours) == sizeof(Theirs);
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

}  // namespace
}  // namespace weft::memory::device::cuda

#endif
#endif
