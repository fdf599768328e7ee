#include "provider/endpoint/calls.hpp"

#include <rdma/fi_collective.h>

#include "base/log.hpp"

namespace weft::provider {
namespace {

// A table with a refusal in every slot.
template <class Table, size_t... Slot>
constexpr Table refusals(std::index_sequence<Slot...> /*slots*/) {
  return {sizeof(Table), (static_cast<void>(Slot), kUnsupported)...};
}

template <class Table>
constinit Table refusing_table =
    refusals<Table>(std::make_index_sequence<sizeof(Table) / sizeof(void*) - 1>());

}  // namespace

void use_data_calls(fid_ep& handle) {
  handle.msg = &message_calls;
  handle.tagged = &tagged_calls;
  handle.rma = &rma_calls;
  handle.atomic = &atomic_calls;
  handle.collective = &refusing_table<fi_ops_collective>;
}

void refuse_data_calls(fid_ep& handle) {
  handle.msg = &refusing_table<fi_ops_msg>;
  handle.tagged = &refusing_table<fi_ops_tagged>;
  handle.rma = &refusing_table<fi_ops_rma>;
  handle.atomic = &refusing_table<fi_ops_atomic>;
  handle.collective = &refusing_table<fi_ops_collective>;
}

int refuse(int code, const char* reason) {
  log::warn("refused a call: {}", reason);
  return -code;
}

ssize_t refuse_null_message() {
  return refuse(FI_EINVAL, "a null message");
}

int refuse_shut_side() {
  return refuse(
      FI_EOPBADSTATE,
      "the endpoint is not enabled, or lacks the capability or a queue for that direction");
}

}  // namespace weft::provider
