#include "cli/run/launch.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "cli/installation.hpp"
#include "cli/text.hpp"
#include "cli/variables.hpp"

namespace weft::cli {
namespace {

using Names = std::vector<std::string>;

bool contains(const Names& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// `list` with those of `additions` that it lacks.
std::string extended(std::string_view list, char separator, const Names& additions) {
  Names names = split(list, separator);
  for (const std::string& name : additions) {
    if (!contains(names, name)) names.push_back(name);
  }
  return join(names, {&separator, 1});
}

void set_default(Launch& launch, const std::string& name, const char* value) {
  launch.variables[name] = inherited(name, value);
}

void warn_kept(Launch& launch, const std::string& name) {
  launch.warnings.push_back(
      fmt::format("keeping your {}={}, so MPI may use another transport", name, inherited(name)));
}

void set_unless_overruled(Launch& launch, const std::string& name, const char* value) {
  set_default(launch, name, value);
  if (launch.variables[name] != value) warn_kept(launch, name);
}

// Narrows the user's choice of Open MPI components, "a,b" or "^a,b", to `wanted`, so that there is
// none to fall back to. A choice that rules out the first of them is deliberate, and is kept.
void select_components(Launch& launch, const std::string& framework, Names wanted) {
  const std::string name = "OMPI_MCA_" + framework;
  const std::string choice = inherited(name, "^");
  const bool excludes = choice.starts_with('^');
  const Names listed = split(choice.substr(excludes ? 1 : 0), ',');
  const auto ruled_out = [&](const std::string& one) { return contains(listed, one) == excludes; };
  if (ruled_out(wanted.front())) {
    warn_kept(launch, name);
    return;
  }
  std::erase_if(wanted, ruled_out);
  launch.variables[name] = join(wanted, ",");
}

void select_in_open_mpi(Launch& launch, const std::string& provider) {
  select_components(launch, "pml", {"cm"});
  select_components(launch, "mtl", {"ofi"});
  select_components(launch, "btl", {"ofi", "self"});
  select_components(launch, "osc", {"rdma", "sm"});  // only sm has MPI_Win_allocate_shared

  // An include list also lifts the built-in exclude list, which holds tcp.
  launch.variables["OMPI_MCA_mtl_ofi_provider_include"] = provider;
  launch.variables["OMPI_MCA_btl_ofi_provider_include"] = provider;
  set_default(launch, "OMPI_MCA_osc_rdma_btls", "ofi");

  // Below sm, as in Open MPI 5. A window that MPI allocates within one host is plain shared memory
  // with either component, and there 4.1.4's rdma crashes in MPI_Compare_and_swap.
  set_default(launch, "OMPI_MCA_osc_rdma_priority", "20");
}

Names libfabric_variables() {
  Names names = {"FI_PROVIDER", "FI_PROVIDER_PATH", "FI_WEFT_RUN"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("FI_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  return names;
}

// Open MPI 4 refuses mca_base_env_list together with -x. The list that holds a tuning file's -x
// lines goes with -x, but not with mca_base_env_list: a user who has that one gets it extended.
// Only names are listed, because MCA values show on ssh's command line and a key is a secret.
void forward_in_open_mpi_4(Launch& launch) {
  const std::string users_list = "OMPI_MCA_mca_base_env_list";
  const std::string files_list = users_list + "_internal";
  const Names names = libfabric_variables();
  const char separator = inherited(users_list + "_delimiter", ";").front();

  Names& words = launch.program;
  const auto option = std::adjacent_find(
      words.begin(), words.end(), [](const std::string& first, const std::string& second) {
        return first.starts_with('-') && first.ends_with("mca") && second == "mca_base_env_list";
      });
  if (words.end() - option > 2) {
    option[2] = extended(option[2], separator, names);
  } else if (!inherited(users_list).empty()) {
    launch.variables[users_list] = extended(inherited(users_list), separator, names);
  } else {
    launch.variables[files_list] = extended(inherited(files_list), ';', names);
  }
}

void forward_in_open_mpi_5(Launch& launch) {
  const std::string patterns = "PMIX_MCA_pmdl_ompi_include_envars";
  launch.variables[patterns] = extended(inherited(patterns, "OMPI_*,OPAL_*"), ',', {"FI_*"});
}

}  // namespace

Launch plan_launch(const std::string& provider, std::vector<std::string> program) {
  Launch launch{.program = std::move(program)};
  launch.variables["FI_PROVIDER"] = provider;
  launch.variables["FI_PROVIDER_PATH"] = provider_path();
  set_default(launch, "FI_WEFT_RUN", "yes");

  select_in_open_mpi(launch, provider);
  set_unless_overruled(launch, "MPIR_CVAR_CH4_NETMOD", "ofi");
  set_unless_overruled(launch, "MPIR_CVAR_NOLOCAL", "1");  // not MPICH's own shared memory

  // MPICH's launcher and srun pass on the whole environment by themselves.
  forward_in_open_mpi_4(launch);
  forward_in_open_mpi_5(launch);
  return launch;
}

}  // namespace weft::cli
