#include "cli/doctor/finding.hpp"

#include <array>

#include "cli/common/json.hpp"
#include "cli/common/table.hpp"

namespace weft::cli::doctor {
namespace {

// By Severity.
constexpr std::array kWords{"ok", "skip", "warn", "fail"};
constexpr std::array kStyles{Style::kGreen, Style::kDim, Style::kYellow, Style::kRed};

Json json_of(const Finding& finding) {
  return Json::object({{"check", finding.check},
                       {"verdict", kWords.at(finding.verdict)},
                       {"detail", finding.detail},
                       {"fix", Json::or_null(finding.fix)}});
}

}  // namespace

std::string first_fault(const Findings& findings, Severity limit) {
  for (const Severity worst : {kFailure, limit}) {
    for (const Finding& finding : findings) {
      if (finding.verdict == worst) return finding.check + ": " + finding.detail;
    }
  }
  return {};
}

void print_table(const Findings& findings) {
  Table table;
  for (const Finding& finding : findings) {
    table.add(
        {{kWords.at(finding.verdict), kStyles.at(finding.verdict)}, finding.check, finding.detail});
    if (!finding.fix.empty()) table.add({"", "", {"fix: " + finding.fix, Style::kBold}});
  }
  table.print();
}

void print_json(const Findings& findings, const std::string& error) {
  print_document(error, {{"checks", Json::array(findings, json_of)}});
}

}  // namespace weft::cli::doctor
