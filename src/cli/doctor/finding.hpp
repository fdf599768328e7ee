#pragma once

#include <string>
#include <vector>

namespace weft::cli::doctor {

enum Severity {
  kOk,
  kSkipped,  // nothing here to check, or an earlier failure is in the way
  kWarning,  // Weft works, but less well or in fewer ways
  kFailure,
};

struct Finding {
  Severity verdict;
  std::string detail;
  std::string fix;
  std::string check;  // its name, which check_host or judge_path adds
};

using Findings = std::vector<Finding>;

inline Finding named(const char* check, Finding finding) {
  finding.check = check;
  return finding;
}

// The first finding that is at least as bad as `limit`, as one line. Empty if there is none.
std::string first_fault(const Findings& findings, Severity limit);

void print_table(const Findings& findings);
void print_json(const Findings& findings, const std::string& error);

}  // namespace weft::cli::doctor
