#pragma once

#include <string>

namespace weft::cli {

// By name alone, such as mpirun or mpiexec.hydra.
bool is_mpi_launcher(const std::string& program);

// The file that a shell would run for `program` if that is an MPI's launcher, or else for mpiexec
// or mpirun. Empty if there is none.
std::string find_mpi_launcher(const std::string& program = {});

struct MpiInstallation {
  enum class Kind { kUnknown, kOpenMpi, kMpich };

  Kind kind = Kind::kUnknown;
  std::string name;   // such as "Open MPI 4.1.4"
  std::string fault;  // why it cannot use Weft, as "lacks btl/ofi"; empty if it can
  std::string fix;
  bool has_components = false;  // pml/weft and osc/weft were built for it
  std::string libfabric;        // the shared library that it loads; empty if it loads none
};

// Runs the MPI's own tool for its configuration, and so forks. Throws Error.
MpiInstallation inspect_mpi(const std::string& launcher);

}  // namespace weft::cli
