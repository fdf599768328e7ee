#pragma once

namespace weft::engine {

// Called after each of a caller's polls, outside any gate. A thread that spins on empty polls gives
// up the processor now and then, and almost at once while that turns out to let someone else run:
// with fewer cores than ranks, the peer it waits for may be that someone.
void back_off(bool poll_found_work);

}  // namespace weft::engine
