// Forwards the FI_* variables and the secrets to remote ranks.
#include <fmt/core.h>
#include <unistd.h>

#include "base/settings.hpp"
#include "cli/common/mpi_installation.hpp"
#include "cli/common/text.hpp"
#include "cli/run/launch.hpp"

namespace weft::cli::run {
namespace {

// `list` with those of `additions` that it lacks.
std::string extended(std::string_view list, char separator, const Strings& additions) {
  Strings names = split(list, separator);
  for (const std::string& name : additions) add_once(names, name);
  return join(names, {&separator, 1});
}

// Only names, because a launcher's options show on command lines and a key is a secret.
Strings libfabric_variables(const Launch& launch) {
  Strings names;
  for (const auto& [name, value] : launch.variables) {
    if (name.starts_with("FI_")) names.push_back(name);
  }
  for (const SecretVariable& secret : launch.secrets) add_once(names, secret.name);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("FI_")) add_once(names, std::string(text.substr(0, text.find('='))));
  }
  return names;
}

// Open MPI 4 takes a value that has an equals sign, as base64 may, for NAME=VALUE. So such a
// variable is forwarded through a carrier, whose value is NAME=VALUE.
Strings with_carriers(Launch& launch, Strings names) {
  for (std::string& name : names) {
    const std::string value = get_env(name);
    if (value.find('=') == std::string::npos) continue;
    const std::string carrier = "WEFT_FORWARD_" + name;
    launch.secrets.push_back({carrier, fmt::format("{}={}", name, value),
                              fmt::format(R"(export {}="{}=${}")", carrier, name, name)});
    name = carrier;
  }
  return names;
}

// Open MPI 4 refuses mca_base_env_list together with -x. The list that holds a file's -x lines goes
// with -x, but not with mca_base_env_list: whoever has that one gets it extended.
void forward_in_open_mpi_4(Launch& launch, const McaParameters& parameters, const Strings& names) {
  const std::string list = "mca_base_env_list";
  // Open MPI gives up on the rest of a list at a name that is not set, so ours come first.
  const auto ours_and = [&](const std::string& theirs, char separator) {
    return extended(join(names, {&separator, 1}), separator, split(theirs, separator));
  };
  const std::string delimiter = parameters.find(list + "_delimiter").value_or("");
  const char separator = delimiter.empty() ? ';' : delimiter.front();

  if (std::string* given = parameters.on_command_line(list)) {
    *given = ours_and(*given, separator);
  } else if (const std::optional<std::string> set = parameters.find(list)) {
    launch.variables["OMPI_MCA_" + list] = ours_and(*set, separator);
  } else {
    const std::string variable = "OMPI_MCA_" + list + "_internal";
    launch.variables[variable] =
        extended(ours_and(get_env(variable), ';'), ';', parameters.exported());
  }
}

void forward_in_open_mpi_5(Launch& launch) {
  const std::string patterns = "PMIX_MCA_pmdl_ompi_include_envars";
  launch.variables[patterns] = extended(get_env(patterns, "OMPI_*,OPAL_*"), ',', {"FI_*"});
}

// MPICH's launcher passes on the whole environment, unless one of these options says otherwise.
void forward_in_mpich(Launch& launch, Strings names) {
  Strings& words = launch.program;
  if (!is_mpi_launcher(launch.executable())) return;
  names.emplace_back("MPIR_CVAR_CH4_NETMOD");
  for (size_t i = 1; i + 1 < words.size(); ++i) {
    if (words[i] == "-genvnone" || words[i] == "-envnone") {
      words[i].replace(words[i].size() - 4, 4, "list");
      words.insert(words.begin() + static_cast<ptrdiff_t>(i) + 1, "");
    }
    if (words[i] == "-genvlist" || words[i] == "-envlist")
      words[i + 1] = extended(words[i + 1], ',', names);
  }
}

}  // namespace

void forward_variables(Launch& launch, const McaParameters& parameters) {
  const Strings names = libfabric_variables(launch);
  forward_in_mpich(launch, names);
  forward_in_open_mpi_4(launch, parameters, with_carriers(launch, names));
  forward_in_open_mpi_5(launch);
}

}  // namespace weft::cli::run
