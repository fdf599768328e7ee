// Namespaces that keep a run's processes, files and traffic to itself, and end with it.
#pragma once

#include <string>

namespace efa_model {

// Makes the next child the first process of new process, network, mount and IPC namespaces.
// False where that is not allowed.
bool enter_namespaces();

// In that child: mounts /proc, a private /dev/shm with $TMPDIR in it, and a private `scratch`
// folder, and brings up loopback. Throws weft::Error.
void furnish_namespaces(const std::string& scratch);

}  // namespace efa_model
