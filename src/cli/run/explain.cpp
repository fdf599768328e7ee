#include <fmt/core.h>

#include "cli/common/mpi_installation.hpp"
#include "cli/common/text.hpp"
#include "cli/run/launch.hpp"

namespace weft::cli::run {
namespace {

void print_row(std::string_view subject, std::string_view text) {
  fmt::print("{:10} {}\n", subject, printable(text));
}

}  // namespace

void explain(const Launch& launch) {
  using Kind = MpiInstallation::Kind;
  const std::string launcher = find_mpi_launcher(launch.executable());
  const MpiInstallation mpi = launcher.empty() ? MpiInstallation{} : inspect_mpi(launcher);
  const bool named = is_mpi_launcher(launch.executable());
  if (mpi.kind == Kind::kUnknown) {
    print_row("launcher", "neither Open MPI's nor MPICH's was found");
  } else {
    print_row(named ? "launcher" : "on PATH", fmt::format("{}, of {}", launcher, mpi.name));
    if (!mpi.libfabric.empty()) print_row("libfabric", mpi.libfabric);
  }

  // A script, or srun, may start either MPI.
  const auto print_path = [&](Kind kind, std::string_view name, const std::string& path) {
    if (mpi.kind == kind && !mpi.fault.empty()) {
      print_row(name, fmt::format("none: it {}; {}", mpi.fault, mpi.fix));
    } else if (mpi.kind == kind || mpi.kind == Kind::kUnknown || !named) {
      print_row(name, path);
    }
  };
  print_path(Kind::kOpenMpi, "Open MPI", launch.open_mpi_path);
  print_path(Kind::kMpich, "MPICH", launch.mpich_path);
  if (!launch.key_source.empty()) print_row("key", launch.key_source);
}

}  // namespace weft::cli::run
