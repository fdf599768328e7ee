#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/child.hpp"
#include "cli/doctor/checks.hpp"
#include "cli/files.hpp"
#include "cli/text.hpp"
#include "cli/variables.hpp"

namespace weft::cli::doctor {
namespace {

// Empty if there is no such program. `argument` may be null.
std::string output_of(const std::string& program, const char* argument) {
  // Not a Descriptor, which a child would close.
  const int output = memfd_create("output", MFD_CLOEXEC);
  if (output < 0) throw_errno("memfd_create");
  Child child(program, [&](Channel& /*parent*/) {
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execl(program.c_str(), program.c_str(), argument, nullptr);
  });
  const Descriptor owner = Descriptor::open([output] { return output; });
  if (!child.ends_within(kChildPatience)) throw Error(ETIMEDOUT, program + " does not end");
  return read_file(fmt::format("/proc/self/fd/{}", output));
}

// What follows `key` on its line.
std::string value_in(const std::string& text, const std::string& key) {
  const size_t place = text.find(key);
  if (place == std::string::npos) return {};
  const size_t start = place + key.size();
  return std::string(trim(text.substr(start, text.find('\n', start) - start)));
}

Finding check_open_mpi(const std::string& listing) {
  const std::string name = "Open MPI " + value_in(listing, "ompi:version:full:");
  std::vector<std::string> missing;
  for (const std::string component : {"pml:cm", "mtl:ofi", "btl:ofi"}) {
    if (listing.find("mca:" + component + ":") != std::string::npos) continue;
    missing.push_back(join(split(component, ':'), "/"));
  }
  if (missing.empty()) {
    return {"mpi", Verdict::kOk, name + " has mtl/ofi and btl/ofi, which weft run selects"};
  }
  return {"mpi", Verdict::kWarning, fmt::format("{} lacks {}", name, join(missing, " and ")),
          "use an Open MPI that was configured with --with-ofi, such as Debian's openmpi-bin"};
}

Finding check_mpich(const std::string& listing) {
  const std::string name = "MPICH " + value_in(listing, "MPICH Version:");
  const std::string device = value_in(listing, "MPICH Device:");
  if (device.find("ofi") != std::string::npos) {
    return {"mpi", Verdict::kOk, fmt::format("{} has the device {}", name, device)};
  }
  return {"mpi", Verdict::kWarning,
          fmt::format("{} has the device {}, which does not use libfabric", name, device),
          "use an MPICH that was configured with --with-device=ch4:ofi"};
}

// The folder of the launcher that a shell would find.
std::string launcher_folder() {
  for (const std::string& folder : split(inherited("PATH"), ':')) {
    for (const char* name : {"/mpirun", "/mpiexec"}) {
      if (access((folder + name).c_str(), X_OK) == 0) return folder;
    }
  }
  return {};
}

}  // namespace

Finding check_mpi() {
  const std::string folder = launcher_folder();
  if (folder.empty()) return {"mpi", Verdict::kSkipped, "no mpirun or mpiexec is on PATH"};
  // Debian has the tools of several MPIs in one folder, and the launcher is a link to one of them.
  std::error_code ignored;
  const std::string launcher = std::filesystem::canonical(folder + "/mpiexec", ignored).filename();
  if (launcher.find("hydra") == std::string::npos) {
    const std::string listing = output_of(folder + "/ompi_info", "--parsable");
    if (!listing.empty()) return check_open_mpi(listing);
  }
  const std::string listing = output_of(folder + "/mpichversion", nullptr);
  if (!listing.empty()) return check_mpich(listing);
  return {"mpi", Verdict::kSkipped, "the MPI in " + folder + " is neither Open MPI nor MPICH"};
}

}  // namespace weft::cli::doctor
