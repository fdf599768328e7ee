#pragma once

namespace weft::engine {

// Call after each of a caller's polls, under no lock. A thread that spins on empty polls yields now
// and then, and almost at once while yielding lets another thread run: with fewer cores than ranks,
// that thread may be the peer that it waits for.
void back_off(bool poll_found_work);

}  // namespace weft::engine
