#pragma once

#include <rdma/fi_domain.h>

#include <memory>

#include "memory/atomics.hpp"
#include "ompi/core/datatype.hpp"
#include "ompi/core/request.hpp"
#include "ompi/osc/window.hpp"

namespace weft::ompi {

// What to do to a target's memory.
struct Action {
  wire::Opcode opcode;  // kWrite, kRead or kAtomic
  memory::AtomicForm form = memory::AtomicForm::kPlain;
  fi_datatype datatype = FI_UINT8;
  fi_op op = FI_ATOMIC_WRITE;
};

// Memory in one of a target's regions. The buffer's address is an offset in it.
struct RemoteMemory {
  int rank;
  uint64_t key;
  TypedBuffer buffer;
};

// The buffers that the action does not use have no type.
struct LocalBuffers {
  TypedBuffer operand;
  TypedBuffer result;
  TypedBuffer compare;
};

// One MPI call's access to a target. It takes one of the engine's operations for every few blocks
// of the target's datatype.
class Access final : public PooledRequest<Access> {
 public:
  Access() : PooledRequest(OMPI_REQUEST_WIN) {}

  // The caller has a reference to the result. Throws.
  static Access& start(Window& window, const Action& action, const RemoteMemory& remote,
                       const LocalBuffers& local);

  // The same, but it returns when the access is complete.
  static void run(Window& window, const Action& action, const RemoteMemory& remote,
                  const LocalBuffers& local);

  void finish() override;
  void let_go();

 private:
  // Where the packed bytes of each of the local buffers lie. Null for one that is not used.
  struct Packed {
    std::byte* operand;
    std::byte* result;
    std::byte* compare;
  };

  Packed stage(const LocalBuffers& local, size_t size);
  void post_all(fi_addr_t to, const Action& action, const RemoteMemory& remote, size_t size,
                const Packed& packed);
  void count(int32_t change);

  Window* window_ = nullptr;
  Target* target_ = nullptr;
  bool borrows_ = false;   // a buffer of the program's
  TypedBuffer unpack_to_;  // the result, if it is staged
  std::unique_ptr<std::byte[]> staged_operand_;
  std::unique_ptr<std::byte[]> staged_result_;
  size_t staged_size_ = 0;
  DatatypeCursor cursor_;
};

}  // namespace weft::ompi
