// The checks of one host. They send nothing to other hosts.
#pragma once

#include <rdma/fabric.h>

#include <functional>

#include "base/settings.hpp"
#include "cli/doctor/finding.hpp"

namespace weft::cli::doctor {

inline constexpr Duration kChildTimeout = 30s;  // a GPU runtime can take long to start

// Call it before this process has called libfabric or has a second thread.
Findings check_host();

// What `work` returns in a process of its own, which may crash or hang. Throws Error.
std::string in_child(const std::string& name, const std::function<std::string()>& work);

// The text of the Error that `work` throws in a child. Empty if it throws none.
std::string fault_in_child(const std::string& name, const std::function<void()>& work);

// installation_checks.cpp
Finding check_libfabric();
Finding check_plugin();
Finding check_plugin_path();  // forks
Finding check_settings();

// mpi_check.cpp
Finding check_mpi();  // forks

// network_checks.cpp. `chosen` is the entry that a program would get.
Finding check_interface(const fi_info& chosen, const Settings& settings);
Finding check_endpoint(const fi_info& chosen);
Finding check_offload(const fi_info& chosen, const Settings& settings);
Finding check_socket_buffers(const Settings& settings);

// system_checks.cpp
Finding check_direct_copy(const Settings& settings);  // forks
Finding check_gpus();                                 // forks

// rdma_checks.cpp: the devices, and what registration with them needs
Finding check_userfaultfd(const Settings& settings);  // forks
Finding check_locked_memory();
Finding check_rdma(const fi_info* entries, const Settings& settings);  // may change FI_WEFT_LINKS

}  // namespace weft::cli::doctor
