#include "cli/run/mca_parameters.hpp"

#include <algorithm>
#include <filesystem>

#include "base/files.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"

namespace weft::cli::run {
namespace {

namespace fs = std::filesystem;

// Where the launcher's Open MPI keeps the site's files. Empty if there is no launcher.
std::string site_folder(const std::string& launcher) {
  if (launcher.empty()) return {};
  const fs::path found = fs::weakly_canonical(launcher).parent_path().parent_path();
  const fs::path prefix = get_env("OPAL_PREFIX", found.c_str());
  const fs::path usual = prefix == "/usr" ? fs::path("/etc/openmpi") : prefix / "etc";
  return get_env("OPAL_SYSCONFDIR", usual.c_str());
}

bool is_option(std::string_view word, std::string_view name) {
  const size_t dashes = word.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) && word.substr(dashes) == name;
}

std::string unquoted(std::string_view text) {
  const bool quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return std::string(quoted ? text.substr(1, text.size() - 2) : text);
}

std::optional<std::string> first_of(const auto& lines, const std::string& name) {
  for (const auto& [key, value] : lines) {
    if (key == name) return value;
  }
  return std::nullopt;
}

}  // namespace

McaParameters::McaParameters(const std::string& launcher, Strings& program) : program_(program) {
  for (const char* name : {"pml", "mtl", "btl", "osc", "hook", "btl_ofi_mode"})
    respell_export(name);
  const std::string site = site_folder(launcher);
  if (!site.empty()) read(site + "/openmpi-mca-params-override.conf");
  overrides_ = std::exchange(in_files_, {});
  for (size_t i = 1; i + 1 < program.size(); ++i) {
    if (!is_option(program[i], "tune")) continue;
    for (const std::string& file : split(program[i + 1], ',')) read(file);
  }
  if (std::optional<std::string> named = find("mca_base_param_files")) {
    std::ranges::replace(*named, ':', ',');
    for (const std::string& file : split(*named, ',')) read(file);
    return;
  }
  read(get_env("HOME") + "/.openmpi/mca-params.conf");
  if (!site.empty()) read(site + "/openmpi-mca-params.conf");
}

// `-x OMPI_MCA_NAME=VALUE` outranks the environment, as `--mca NAME VALUE` does.
void McaParameters::respell_export(const std::string& name) {
  const std::string prefix = "OMPI_MCA_" + name + "=";
  for (size_t i = 1; i + 1 < program_.size() && on_command_line(name) == nullptr; ++i) {
    if (!is_option(program_[i], "x") || !program_[i + 1].starts_with(prefix)) continue;
    program_[i] = "--mca";
    program_[i + 1].erase(0, prefix.size());
    program_.insert(program_.begin() + static_cast<ptrdiff_t>(i) + 1, name);
  }
}

// A line is `NAME = VALUE`, or else options as on a command line.
void McaParameters::read(const std::string& file) {
  const auto earlier_files = std::ssize(in_files_);
  const auto add = [&](std::string_view name, std::string_view value) {
    in_files_.emplace(in_files_.begin() + earlier_files, trim(name), trim(value));
  };
  for (const std::string& text : split(read_file(file), '\n')) {
    std::string line(trim(text));
    if (!line.starts_with('-')) {
      const size_t equals = line.find('=');
      if (equals != std::string::npos) add(line.substr(0, equals), line.substr(equals + 1));
      continue;
    }
    std::ranges::replace(line, '\t', ' ');
    const Strings words = split(line, ' ');
    for (size_t i = 0; i + 1 < words.size(); ++i) {
      if (is_option(words[i], "x")) exported_.push_back(words[i + 1]);
      if (is_option(words[i], "mca") && i + 2 < words.size())
        add(words[i + 1], unquoted(words[i + 2]));
    }
  }
}

std::string* McaParameters::on_command_line(const std::string& name) const {
  for (size_t i = 0; i + 2 < program_.size(); ++i) {
    const bool sets = is_option(program_[i], "mca") || is_option(program_[i], "gmca") ||
                      is_option(program_[i], "omca");
    if (sets && program_[i + 1] == name) return &program_[i + 2];
  }
  return nullptr;
}

std::optional<std::string> McaParameters::find(const std::string& name) const {
  if (const std::string* value = on_command_line(name)) return *value;
  if (std::string value = get_env("OMPI_MCA_" + name); !value.empty()) return value;
  return first_of(in_files_, name);
}

std::optional<std::string> McaParameters::in_override_file(const std::string& name) const {
  return first_of(overrides_, name);
}

}  // namespace weft::cli::run
