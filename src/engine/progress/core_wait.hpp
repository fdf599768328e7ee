#pragma once

#include "base/time.hpp"

namespace weft::engine {

// How long this thread has had to wait for its core each time that it lost it, since it last asked.
// Zero if it has mostly slept. It makes a system call.
Duration measure_core_wait(Time now);

}  // namespace weft::engine
