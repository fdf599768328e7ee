// Faults that strike the nth event of a kind in this process.
#pragma once

#include <infiniband/verbs.h>

#include "queues.hpp"
#include "settings.hpp"

namespace efa_model {

// Arms the faults that the environment names. Only the first call in a process counts.
void arm_faults(const Settings& settings);

// The error that this device call must fail with, or 0. `context` may be null.
int call_error(const char* call, ibv_context* context);

int poll_error();

void inject_faults(SendWork& work);
void inject_faults(ReceiveWork& work);

}  // namespace efa_model
