// Open MPI's parameters, as a user or a site has set them for a launch.
#pragma once

#include <optional>
#include <utility>

#include "cli/common/text.hpp"

namespace weft::cli::run {

class McaParameters {
 public:
  // Reads the parameter files of the Open MPI whose launcher is `launcher`, which may be empty.
  McaParameters(const std::string& launcher, Strings& program);

  // The VALUE of `--mca NAME VALUE` among the program's words, which may be changed. Or null.
  std::string* on_command_line(const std::string& name) const;

  // From the command line, the environment or a file, in Open MPI's order of precedence.
  std::optional<std::string> find(const std::string& name) const;

  // A site's override file outranks even the command line.
  std::optional<std::string> in_override_file(const std::string& name) const;

  // What the `-x` lines of the files name, each NAME or NAME=VALUE.
  const Strings& exported() const { return exported_; }

 private:
  using Lines = std::vector<std::pair<std::string, std::string>>;

  void respell_export(const std::string& name);
  void read(const std::string& file);

  Strings& program_;
  Lines in_files_;
  Lines overrides_;
  Strings exported_;
};

}  // namespace weft::cli::run
