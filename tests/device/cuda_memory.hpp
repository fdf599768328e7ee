// CUDA's own calls, and its memory that belongs to no context. None of that is ever freed.
#pragma once

#include "device/fixture.hpp"
#include "rigs/gpu/cuda.hpp"

namespace weft::behaviour {

namespace cuda = device::cuda;

inline constexpr size_t kMappedSize = 4 * kMiB;

inline void must_succeed(const char* symbol, cuda::Result result) {
  if (result != 0) throw std::runtime_error(symbol + (" gave " + std::to_string(result)));
}

inline const StandIn& cuda_library() {
  static const StandIn library("cuda");
  return library;
}

#define CUDA_CALL(symbol, ...) \
  must_succeed(#symbol, cuda_library().find<decltype(cuda::symbol)>(#symbol)(__VA_ARGS__))

template <class Base>
class OnCuda : public OnRuntime<Base> {
 protected:
  OnCuda() : OnRuntime<Base>("cuda") {}
};

inline device::Device& enter_first_gpu() {
  device::Device& gpu = current_runtime()->device({});
  cuda::CuContext context = nullptr;
  CUDA_CALL(cuDevicePrimaryCtxRetain, &context, 0);
  CUDA_CALL(cuCtxSetCurrent, context);
  return gpu;
}

// Two pieces of memory at the start of a reserved range. A hole of that size and a third follow.
inline Buffer map_memory() {
  constexpr size_t kPiece = kMappedSize / 2;
  const cuda::PhysicalProperties properties;
  const cuda::Access access;
  cuda::DevicePtr base = 0;
  CUDA_CALL(cuMemAddressReserve, &base, 4 * kPiece, 0, 0, 0);
  for (const size_t place : {0, 1, 3}) {
    cuda::Physical piece = 0;
    CUDA_CALL(cuMemCreate, &piece, kPiece, &properties, 0);
    CUDA_CALL(cuMemMap, base + place * kPiece, kPiece, 0, piece, 0);
    CUDA_CALL(cuMemSetAccess, base + place * kPiece, kPiece, &access, 1);
  }
  return {reinterpret_cast<void*>(base), kMappedSize};
}

inline Buffer pool_memory(size_t size) {
  cuda::DevicePtr base = 0;
  CUDA_CALL(cuMemAllocAsync, &base, size, nullptr);
  CUDA_CALL(cuCtxSynchronize);
  return {reinterpret_cast<void*>(base), size};
}

}  // namespace weft::behaviour
