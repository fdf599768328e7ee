// UD queue pairs on InfiniBand and RoCE. No query tells whether a device has them, nor how much
// they take inline.
#pragma once

#include "link/verbs/library.hpp"

namespace weft::link::verbs {

// Lowers `sizes.max_inline_data` until the device agrees. Throws Error.
VerbsPtr<ibv_qp> create_ud_queue_pair(ibv_pd* pd, ibv_cq* queue, ibv_qp_cap& sizes);

// Makes a small one, unless this process has already done so on the device. Throws Error.
void require_ud_queue_pairs(ibv_context* context);

}  // namespace weft::link::verbs
