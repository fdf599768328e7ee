// Runs the real executable, as a user would.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace weft::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status;  // as a shell has it: 128 plus the number of a fatal signal
  std::string out;
  std::string err;
};

// It inherits no variable of libfabric or an MPI, and is killed if it outlives this object.
class Process {
 public:
  explicit Process(const Words& command, const Words& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t id() const { return id_; }

  // Standard error so far, once it holds `text`. Throws if that takes a minute.
  std::string await_err(const std::string& text) const;

  // Throws if the process does not end within two minutes.
  Outcome finish();

 private:
  Descriptor out_;
  Descriptor err_;
  pid_t id_ = 0;
};

// The command line "weft ARGUMENTS...".
Words weft(Words arguments);

Outcome run_weft(const Words& arguments, const Words& variables = {});

inline bool holds(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace weft::test
