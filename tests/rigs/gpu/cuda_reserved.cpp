// CUDA's memory that belongs to no context: that of pools, and ranges that a program maps itself.
#include <algorithm>

#include "rigs/gpu/cuda_state.hpp"

namespace weft::memory::device::cuda {
namespace {

constexpr size_t kGranule = size_t{2} << 20;

DevicePtr allocate_contextless(size_t size) {
  Block& block = allocate(Type::kDevice, current()->device, size);
  block.contextless = true;
  return block.base;
}

// Whether the mappings cover the range, and each passes the test.
template <class Test>
bool all_pieces(DevicePtr address, size_t size, Test test) {
  for (const DevicePtr end = address + size; address < end;) {
    Piece* piece = piece_at(address);
    if (piece == nullptr || !test(*piece)) return false;
    address = piece->base + piece->size;
  }
  return true;
}

}  // namespace

bool is_reserved(DevicePtr address) {
  const Block* block = find(pointer(address));
  return block != nullptr && std::ranges::count(state().reservations, block->base) != 0;
}

Piece* piece_at(DevicePtr address) {
  for (Piece& piece : state().pieces) {
    if (piece.base != 0 && address - piece.base < piece.size) return &piece;
  }
  return nullptr;
}

bool is_usable(DevicePtr address, size_t size) {
  if (!within_bounds(pointer(address), size)) return false;
  return !is_reserved(address) ||
         all_pieces(address, size, [](const Piece& piece) { return piece.accessible; });
}

Result cuMemGetAddressRange_v2(DevicePtr* base, size_t* size, DevicePtr address) {
  CONTEXT_CALL(kInvalidValue);
  const Block* block = find(pointer(address));
  const Piece* piece = piece_at(address);
  if (block == nullptr || (is_reserved(address) && piece == nullptr)) return kNotFound;
  *base = piece != nullptr ? piece->base : block->base;
  *size = piece != nullptr ? piece->size : block->size;
  return kSuccess;
}

Result cuMemAllocAsync(DevicePtr* address, size_t size, Stream /*stream*/) {
  CONTEXT_CALL(kOutOfMemory);
  if (size == 0) return kInvalidValue;
  *address = allocate_contextless(size);
  return kSuccess;
}

Result cuMemAddressReserve(DevicePtr* address, size_t size, size_t alignment, DevicePtr /*hint*/,
                           unsigned long long flags) {
  CONTEXT_CALL(kOutOfMemory);
  if (size == 0 || size % kGranule != 0 || alignment != 0 || flags != 0) return kInvalidValue;
  *address = state().reservations.emplace_back(allocate_contextless(size));
  return kSuccess;
}

Result cuMemCreate(Physical* handle, size_t size, const PhysicalProperties* properties,
                   unsigned long long flags) {
  CONTEXT_CALL(kOutOfMemory);
  if (size == 0 || size % kGranule != 0 || flags != 0) return kInvalidValue;
  if (properties->location.ordinal != current()->device) return kNotSupported;
  *handle = state().pieces.size();
  state().pieces.push_back({next_id(), size});
  return kSuccess;
}

Result cuMemMap(DevicePtr address, size_t size, size_t offset, Physical handle,
                unsigned long long flags) {
  CONTEXT_CALL(kMapFailed);
  if (handle >= state().pieces.size() || offset != 0 || flags != 0 || !is_reserved(address) ||
      !within_bounds(pointer(address), size) || piece_at(address) != nullptr) {
    return kInvalidValue;
  }
  Piece& piece = state().pieces[handle];
  if (piece.base != 0 || size != piece.size) return kNotSupported;
  piece.base = address;
  return kSuccess;
}

Result cuMemSetAccess(DevicePtr address, size_t size, const Access* access, size_t count) {
  CONTEXT_CALL(kInvalidValue);
  if (count != 1 || access->flags != Access().flags) return kNotSupported;
  const auto allow = [](Piece& piece) { return piece.accessible = true; };
  return all_pieces(address, size, allow) ? kSuccess : kInvalidValue;
}

}  // namespace weft::memory::device::cuda
