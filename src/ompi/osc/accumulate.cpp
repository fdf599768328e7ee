// MPI makes accumulates atomic only among those on the same basic datatype. So each datatype can
// take its own way: the engine's atomics or, for the pairs of MPI_MINLOC and a few rare ones, a
// read and a write under a lock.
#include "ompi/osc/accumulate.hpp"

#include <algorithm>
#include <optional>

#include "ompi/core/guard.hpp"
#include "ompi/osc/lock.hpp"

namespace weft::ompi {
namespace {

using enum memory::AtomicForm;

std::optional<fi_datatype> integer_of(size_t size, bool is_signed) {
  constexpr std::array kSigned{FI_INT8, FI_INT16, FI_INT32, FI_INT64};
  constexpr std::array kUnsigned{FI_UINT8, FI_UINT16, FI_UINT32, FI_UINT64};
  if (size > sizeof(int64_t)) return std::nullopt;
  return (is_signed ? kSigned : kUnsigned)[static_cast<size_t>(std::countr_zero(size))];
}

std::optional<fi_datatype> engine_type_of(const ompi_datatype_t& basic) {
  if (basic.super.nbElems != 1) return std::nullopt;
  const int id = basic.super.desc.desc[0].elem.common.type;
  const size_t size = basic.super.size;
  if ((id >= OPAL_DATATYPE_INT1 && id <= OPAL_DATATYPE_INT16) || id == OPAL_DATATYPE_LONG ||
      id == OPAL_DATATYPE_WCHAR) {
    return integer_of(size, true);
  }
  if ((id >= OPAL_DATATYPE_UINT1 && id <= OPAL_DATATYPE_UINT16) ||
      id == OPAL_DATATYPE_UNSIGNED_LONG || id == OPAL_DATATYPE_BOOL) {
    return integer_of(size, false);
  }
  if (id == OPAL_DATATYPE_FLOAT4) return FI_FLOAT;
  if (id == OPAL_DATATYPE_FLOAT8) return FI_DOUBLE;
  if (id == OPAL_DATATYPE_FLOAT_COMPLEX) return FI_FLOAT_COMPLEX;
  if (id == OPAL_DATATYPE_DOUBLE_COMPLEX) return FI_DOUBLE_COMPLEX;
  // Fortran's 16-byte real has the same id, and on x86 another format.
  if (&basic == MPI_LONG_DOUBLE) return FI_LONG_DOUBLE;
  return std::nullopt;
}

fi_op engine_op_of(const ompi_op_t* op) {
  static const std::pair<const ompi_op_t*, fi_op> kOps[] = {
      {MPI_SUM, FI_SUM},           {nullptr, FI_CSWAP}, {MPI_REPLACE, FI_ATOMIC_WRITE},
      {MPI_NO_OP, FI_ATOMIC_READ}, {MPI_MAX, FI_MAX},   {MPI_MIN, FI_MIN},
      {MPI_PROD, FI_PROD},         {MPI_LAND, FI_LAND}, {MPI_BAND, FI_BAND},
      {MPI_LOR, FI_LOR},           {MPI_BOR, FI_BOR},   {MPI_LXOR, FI_LXOR},
      {MPI_BXOR, FI_BXOR}};
  for (const auto& [theirs, ours] : kOps) {
    if (op == theirs) return ours;
  }
  throw MpiError(MPI_ERR_OP);
}

std::vector<std::byte> packed_copy(const TypedBuffer& buffer) {
  std::vector<std::byte> bytes(buffer.size());
  pack(buffer.located(), bytes);
  return bytes;
}

// Both hold packed elements, and Open MPI reduces arrays of them, which may have gaps.
void reduce(ompi_op_t* op, ompi_datatype_t* basic, ConstBytes operand, Bytes value) {
  const size_t count = operand.size() / basic->super.size;
  if (count > INT_MAX) throw MpiError(MPI_ERR_COUNT);
  const size_t array_size = count * static_cast<size_t>(TypedBuffer(nullptr, 1, basic).extent());
  std::vector<std::byte> operands(array_size);
  std::vector<std::byte> values(array_size);
  unpack({operands.data(), count, basic}, operand);
  unpack({values.data(), count, basic}, value);
  check(PMPI_Reduce_local(operands.data(), values.data(), static_cast<int>(count), basic, op));
  pack({values.data(), count, basic}, value);
}

// `value` has the target's packed bytes. True if it has changed.
bool update(ompi_op_t* op, ompi_datatype_t* basic, const LocalBuffers& local,
            std::vector<std::byte>& value) {
  std::vector<std::byte> operand;
  if (op != MPI_NO_OP) operand = packed_copy(local.operand);
  const bool swaps = op == nullptr && packed_copy(local.compare) == value;
  if (local.result.type != nullptr) unpack(local.result.located(), value);
  if (op == MPI_NO_OP || (op == nullptr && !swaps)) return false;
  if (swaps || op == MPI_REPLACE) {
    value = std::move(operand);
  } else {
    value.resize(operand.size());
    reduce(op, basic, operand, value);
  }
  return true;
}

Access& accumulate_under_lock(Window& window, ompi_op_t* op, ompi_datatype_t* basic,
                              const RemoteMemory& remote, const LocalBuffers& local) {
  std::vector<std::byte> value(remote.buffer.size());
  if ((local.operand.type != nullptr && local.operand.size() > value.size()) ||
      (local.result.type != nullptr && local.result.size() < value.size())) {
    throw MpiError(MPI_ERR_TRUNCATE);
  }
  const auto bytes = [&] { return TypedBuffer(value.data(), value.size(), MPI_BYTE); };
  RemoteLock lock(window, remote.rank, offsetof(WindowLocks, accumulate));
  lock.acquire_exclusive();
  try {
    Access::run(window, {wire::Opcode::kRead}, remote, {.result = bytes()});
    if (update(op, basic, local, value))
      Access::run(window, {wire::Opcode::kWrite}, remote, {bytes()});
  } catch (const std::exception&) {
    lock.release_exclusive();
    throw;
  }
  lock.release_exclusive();
  return Access::start(window, {wire::Opcode::kWrite}, remote, {{nullptr, 0, MPI_BYTE}});
}

}  // namespace

Access& start_accumulate(Window& window, ompi_op_t* op, const RemoteMemory& remote,
                         const LocalBuffers& local) {
  if (remote.buffer.size() == 0)
    return Access::start(window, {wire::Opcode::kWrite}, remote, local);
  ompi_datatype_t* basic = remote.buffer.type;
  if (!ompi_datatype_is_predefined(basic))
    basic = ompi_datatype_get_single_predefined_type_from_args(basic);
  if (basic == nullptr) throw MpiError(MPI_ERR_TYPE);
  const std::optional<fi_datatype> type = engine_type_of(*basic);
  if (!type) return accumulate_under_lock(window, op, basic, remote, local);

  const memory::AtomicForm fetching = op == nullptr ? kCompare : kFetch;
  const Action action{wire::Opcode::kAtomic, local.result.type != nullptr ? fetching : kPlain,
                      *type, engine_op_of(op)};
  if (!memory::atomic_valid(action.form, action.datatype, action.op)) throw MpiError(MPI_ERR_OP);
  return Access::start(window, action, remote, local);
}

}  // namespace weft::ompi
