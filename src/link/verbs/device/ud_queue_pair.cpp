#include "link/verbs/device/ud_queue_pair.hpp"

#include <algorithm>
#include <cerrno>
#include <set>
#include <string>

#include "link/verbs/memory/pinning.hpp"

namespace weft::link::verbs {
namespace {

constexpr uint32_t kInlineStep = 32;

// A fork waits for the barrier, so it serves as the lock.
std::set<std::string>& tried_devices() {
  static auto* const names = new std::set<std::string>;
  return *names;
}

}  // namespace

// Drivers refuse an inline size with any errno, or with none.
VerbsPtr<ibv_qp> create_ud_queue_pair(ibv_pd* pd, ibv_cq* queue, ibv_qp_cap& sizes) {
  for (;; sizes.max_inline_data -= std::min(sizes.max_inline_data, kInlineStep)) {
    ibv_qp_init_attr attributes{
        .send_cq = queue, .recv_cq = queue, .cap = sizes, .qp_type = IBV_QPT_UD};
    errno = 0;
    ibv_qp* made = library().create_qp(pd, &attributes);
    if (made != nullptr || sizes.max_inline_data == 0) return own(made, "ibv_create_qp, for UD");
  }
}

void require_ud_queue_pairs(ibv_context* context) {
  if (const ForkBarrier barrier; tried_devices().contains(context->device->name)) return;
  retry_after_flush([&] {
    const VerbsPtr<ibv_pd> pd = own(library().alloc_pd(context), "ibv_alloc_pd");
    const VerbsPtr<ibv_cq> queue =
        own(library().create_cq(context, 2, nullptr, nullptr, 0), "ibv_create_cq");
    ibv_qp_cap sizes{.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
    create_ud_queue_pair(pd.get(), queue.get(), sizes);
  });
  const ForkBarrier barrier;
  tried_devices().insert(context->device->name);
}

}  // namespace weft::link::verbs
