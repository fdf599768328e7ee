#include "ompi/osc/access.hpp"

#include "ompi/core/communicator.hpp"
#include "ompi/core/guard.hpp"

namespace weft::ompi {
namespace {

// Each unfinished operation holds memory until a poll has read its reply.
constexpr int kPostsPerPoll = 64;

using Ranges = std::array<wire::RemoteRange, engine::kMaxRemoteSegments>;

uint64_t flags_for(const Action& action, size_t size) {
  if (action.opcode == wire::Opcode::kRead) return FI_RMA | FI_READ;
  if (action.opcode == wire::Opcode::kWrite)
    return FI_RMA | FI_WRITE | (size <= engine::kMaxInject ? FI_INJECT : 0);
  return FI_ATOMIC | (action.form == memory::AtomicForm::kPlain ? FI_WRITE : FI_READ);
}

// Takes the next blocks from the cursor, with `most` bytes at most. Returns those ranges.
std::span<const wire::RemoteRange> take_ranges(DatatypeCursor& cursor, size_t most, uint64_t key,
                                               Ranges& ranges) {
  size_t count = 0;
  while (count < ranges.size() && most != 0) {
    const Blocks blocks = cursor.next(most, ranges.size() - count);
    for (size_t i = 0; i < blocks.count; ++i)
      ranges[count++] = {blocks.first + i * blocks.stride, blocks.size, key};
    most -= blocks.size * blocks.count;
  }
  return {ranges.data(), count};
}

memory::Segments part_of(std::byte* packed, size_t offset, size_t size, iovec& piece) {
  if (packed == nullptr) return {};
  piece = {packed + offset, size};
  return {&piece, 1};
}

}  // namespace

Access& Access::start(Window& window, const Action& action, const RemoteMemory& remote,
                      const LocalBuffers& local) {
  // The side that gets the bytes may have room for more.
  const size_t size = local.operand.type != nullptr ? local.operand.size() : remote.buffer.size();
  if (size > remote.buffer.size() || (local.result.type != nullptr && size > local.result.size()))
    throw MpiError(MPI_ERR_TRUNCATE);
  const fi_addr_t to = Communicator::of(window.comm()).address(remote.rank);

  Access& access = make(false);
  Packed packed{};
  try {
    if (size != 0) packed = access.stage(local, size);
  } catch (const std::exception&) {
    access.drop_reference();
    throw;
  }
  access.window_ = &window;
  access.target_ = &window.target(remote.rank);
  access.borrows_ =
      packed.result != nullptr || (action.opcode == wire::Opcode::kWrite &&
                                   size > engine::kMaxInject && !access.staged_operand_);
  access.req_mpi_object.win = window.handle();
  access.req_status = ompi_status_empty;
  access.activate();
  access.count(1);
  access.post_all(to, action, remote, size, packed);
  if (value_of(window.outstanding().remote) % kPostsPerPoll == 0) Endpoint::get().progress();
  return access;
}

void Access::run(Window& window, const Action& action, const RemoteMemory& remote,
                 const LocalBuffers& local) {
  start(window, action, remote, local).wait_and_free();
}

Access::Packed Access::stage(const LocalBuffers& local, size_t size) {
  Packed packed{};
  staged_size_ = size;
  if (local.compare.type != nullptr) packed.compare = local.compare.located().first_byte();
  if (local.operand.type != nullptr) {
    const TypedBuffer operand = local.operand.located();
    packed.operand = operand.first_byte();
    // The engine takes a short payload within the call, where a device's copy may not fail.
    if (!operand.contiguous() || (operand.on_device() && size <= engine::kMaxAtomicBytes)) {
      staged_operand_ = std::make_unique_for_overwrite<std::byte[]>(size);
      packed.operand = staged_operand_.get();
      pack(operand, {packed.operand, size});
    }
  }
  if (local.result.type != nullptr) {
    const TypedBuffer result = local.result.located();
    packed.result = result.first_byte();
    if (!result.contiguous()) {
      staged_result_ = std::make_unique_for_overwrite<std::byte[]>(size);
      packed.result = staged_result_.get();
      unpack_to_ = result;
      retain(result.type);
    }
  }
  return packed;
}

void Access::post_all(fi_addr_t to, const Action& action, const RemoteMemory& remote, size_t size,
                      const Packed& packed) {
  Endpoint& endpoint = Endpoint::get();
  parts_ = 1;  // the last operation's, so that the others cannot finish the access
  if (size == 0) return finish();
  cursor_.rewind(remote.buffer);
  const size_t longest = action.opcode == wire::Opcode::kAtomic ? engine::kMaxAtomicBytes : size;
  for (int posts = 1; cursor_.position() < size; ++posts) {
    const size_t offset = cursor_.position();
    Ranges ranges;
    const auto taken = take_ranges(cursor_, std::min(longest, size - offset), remote.key, ranges);
    const size_t length = cursor_.position() - offset;
    const bool last = cursor_.position() == size;
    std::array<iovec, 3> pieces;
    const engine::RmaRequest request{{.buffer = part_of(packed.operand, offset, length, pieces[0]),
                                      .size = packed.operand != nullptr ? length : 0,
                                      .flags = flags_for(action, size) | FI_COMPLETION,
                                      .context = static_cast<Completable*>(this)},
                                     action.opcode,
                                     taken,
                                     part_of(packed.result, offset, length, pieces[1]),
                                     part_of(packed.compare, offset, length, pieces[2]),
                                     static_cast<uint8_t>(action.form),
                                     static_cast<uint8_t>(action.datatype),
                                     static_cast<uint8_t>(action.op)};
    endpoint.post_or_abort([&](engine::Worker& worker) {
      if (!last) ++parts_;
      const int refusal = worker.rma(to, request);
      if (refusal != 0 && !last) --parts_;
      return refusal;
    });
    if (last) return;
    if (posts % kPostsPerPoll == 0) endpoint.progress();
  }
}

void Access::count(int32_t change) {
  if (borrows_) {
    add_to(target_->outstanding.local, change);
    add_to(window_->outstanding().local, change);
  }
  add_to(target_->outstanding.remote, change);
  add_to(window_->outstanding().remote, change);  // last, since the window may then be freed
}

void Access::finish() {
  try {
    if (staged_result_) unpack(unpack_to_, {staged_result_.get(), staged_size_});
  } catch (const std::exception& error) {
    abort_job(error.what());
  }
  count(-1);
  complete(MPI_SUCCESS);
}

void Access::let_go() {
  if (staged_result_) release(unpack_to_.type);
  staged_operand_.reset();
  staged_result_.reset();
}

}  // namespace weft::ompi
