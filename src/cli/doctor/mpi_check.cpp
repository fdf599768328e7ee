#include <dlfcn.h>
#include <fmt/core.h>

#include "base/parse.hpp"
#include "cli/common/mpi_installation.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/run/launch.hpp"
#include "ofi/plugin.hpp"

namespace weft::cli::doctor {
namespace {

// Loads it in a new linker namespace, apart from this command's libfabric. Zero if that fails.
uint32_t version_of(const std::string& libfabric) {
  const std::string text = in_child("the MPI's libfabric", [&] {
    void* library = dlmopen(LM_ID_NEWLM, libfabric.c_str(), RTLD_LAZY);
    void* version = library == nullptr ? nullptr : dlsym(library, "fi_version");
    return std::to_string(version == nullptr ? 0 : reinterpret_cast<uint32_t (*)()>(version)());
  });
  return static_cast<uint32_t>(parse_count(text).value_or(0));
}

run::Launch launch_of(const std::string& launcher, MpiInstallation::Kind kind) {
  run::Launch launch;
  if (kind == MpiInstallation::Kind::kMpich) {
    run::configure_mpich(launch, ofi::kWeft);
  } else {
    run::select_in_open_mpi(launch, run::McaParameters(launcher, launch.program), ofi::kWeft);
  }
  return launch;
}

}  // namespace

Finding check_mpi() {
  const std::string launcher = find_mpi_launcher();
  if (launcher.empty()) return {kSkipped, "no mpirun or mpiexec is on PATH"};
  const MpiInstallation mpi = inspect_mpi(launcher);
  if (mpi.kind == MpiInstallation::Kind::kUnknown)
    return {kSkipped, launcher + " is neither Open MPI's nor MPICH's"};
  const run::Launch launch = launch_of(launcher, mpi.kind);
  if (!launch.warnings.empty()) {
    return {kWarning, fmt::format("with {}, weft run will warn: {}", mpi.name, launch.warnings[0]),
            "remove that setting"};
  }
  if (mpi.has_components && launch.offers_components)
    return {kOk, mpi.name + " has pml/weft, and needs no libfabric"};
  if (!mpi.fault.empty()) return {kWarning, mpi.name + " " + mpi.fault, mpi.fix};
  if (mpi.libfabric.empty()) {
    return {kWarning,
            mpi.name + " loads no libfabric.so, and a built-in libfabric may not take plug-ins",
            "use an MPI that was built against an installed libfabric"};
  }
  const uint32_t version = version_of(mpi.libfabric);
  if (version == 0) return {kOk, fmt::format("{} loads {}", mpi.name, mpi.libfabric)};
  const std::string found = fmt::format("{} loads libfabric {}.{} at {}", mpi.name,
                                        FI_MAJOR(version), FI_MINOR(version), mpi.libfabric);
  if (version >= FI_VERSION(1, 17)) return {kOk, found};
  return {kWarning, found + ", which is too old",
          "make it load libfabric 1.17 or later: build it anew, or set LD_LIBRARY_PATH"};
}

}  // namespace weft::cli::doctor
