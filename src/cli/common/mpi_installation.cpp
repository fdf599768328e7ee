#include "cli/common/mpi_installation.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"
#include "cli/common/capture.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

// What follows `key` on its line.
std::string value_in(const std::string& text, const std::string& key) {
  const size_t place = text.find(key);
  if (place == std::string::npos) return {};
  const size_t start = place + key.size();
  return std::string(trim(text.substr(start, text.find('\n', start) - start)));
}

// LD_DEBUG has the loader name each library that it starts, those of plug-ins too.
Captured run_tool(const fs::path& tool, const Strings& arguments = {}) {
  if (access(tool.c_str(), X_OK) != 0) return {};
  Strings command = {"env", "LD_DEBUG=files", tool};
  // So that hook/weft chooses as it would in a rank.
  if (const std::string path = component_path(); !path.empty()) {
    command.insert(command.begin() + 1,
                   {"OMPI_MCA_opal_mca_base_component_path=" + path,
                    fmt::format("OMPI_MCA_pml={}", kDefaultPml), "OMPI_MCA_osc=^ucx"});
  }
  command.insert(command.end(), arguments.begin(), arguments.end());
  Captured result = capture_all({command}, 30s).front();
  if (!result.in_time) throw Error(ETIMEDOUT, tool.string() + " does not end");
  return result;
}

std::string libfabric_in(const std::string& loader_log) {
  for (const std::string& line : split(loader_log, '\n')) {
    const fs::path library = value_in(line, "calling init:");
    if (library.filename().string().starts_with("libfabric.so"))
      return fs::weakly_canonical(library);
  }
  return {};
}

MpiInstallation describe_open_mpi(const Captured& listing) {
  MpiInstallation mpi{.kind = MpiInstallation::Kind::kOpenMpi,
                      .name = "Open MPI " + value_in(listing.output, "ompi:version:full:"),
                      .has_components = listing.output.find("mca:pml:weft:") != std::string::npos,
                      .libfabric = libfabric_in(listing.errors)};
  if (listing.output.find("mca:btl:ofi:") == std::string::npos) {
    mpi.fault = "lacks btl/ofi";
    mpi.fix = "use Open MPI 4.1 or later, configured with --with-ofi, such as Debian's openmpi-bin";
  }
  return mpi;
}

MpiInstallation describe_mpich(const Captured& listing) {
  MpiInstallation mpi{.kind = MpiInstallation::Kind::kMpich,
                      .name = "MPICH " + value_in(listing.output, "MPICH Version:"),
                      .libfabric = libfabric_in(listing.errors)};
  const std::string device = value_in(listing.output, "MPICH Device:");
  if (device.find("ofi") == std::string::npos) {
    mpi.fault = fmt::format("has the device {}, which does not use libfabric", device);
    mpi.fix = "use an MPICH that was configured with --with-device=ch4:ofi";
  }
  return mpi;
}

}  // namespace

bool is_mpi_launcher(const std::string& program) {
  const std::string name = fs::path(program).stem();
  return name == "mpirun" || name == "mpiexec" || name == "orterun" || name == "prterun";
}

std::string find_mpi_launcher(const std::string& program) {
  const bool named = is_mpi_launcher(program);
  if (named && program.find('/') != std::string::npos)
    return access(program.c_str(), X_OK) == 0 ? program : "";
  for (const std::string& folder : split(get_env("PATH"), ':')) {
    for (const std::string& name : named ? std::vector{program} : split("mpiexec mpirun", ' ')) {
      const fs::path file = fs::path(folder) / name;
      if (access(file.c_str(), X_OK) == 0) return file;
    }
  }
  return {};
}

MpiInstallation inspect_mpi(const std::string& launcher) {
  // Debian has the tools of several MPIs in one folder, and the launcher is a link to one of them.
  const fs::path file = fs::weakly_canonical(launcher);
  if (file.filename().string().find("hydra") == std::string::npos) {
    const Captured listing = run_tool(file.parent_path() / "ompi_info", {"--parsable"});
    if (!listing.output.empty()) return describe_open_mpi(listing);
  }
  const Captured listing = run_tool(file.parent_path() / "mpichversion");
  return listing.output.empty() ? MpiInstallation{} : describe_mpich(listing);
}

}  // namespace weft::cli
