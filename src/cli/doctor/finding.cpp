#include "cli/doctor/finding.hpp"

#include <array>

#include "cli/common/document.hpp"
#include "cli/common/table.hpp"

namespace weft::cli::doctor {
namespace {

struct Look {
  const char* word;
  Style style;
};

Look look_of(Verdict verdict) {
  constexpr std::array<Look, 4> kLooks{{{"ok", Style::kGreen},
                                        {"skip", Style::kDim},
                                        {"warn", Style::kYellow},
                                        {"fail", Style::kRed}}};
  return kLooks.at(static_cast<size_t>(verdict));
}

}  // namespace

std::string first_fault(const Findings& findings, Verdict limit) {
  for (const Verdict worst : {Verdict::kFailure, limit}) {
    for (const Finding& finding : findings) {
      if (finding.verdict == worst) return finding.check + ": " + finding.detail;
    }
  }
  return {};
}

void print_table(const Findings& findings) {
  Table table;
  for (const Finding& finding : findings) {
    const Look look = look_of(finding.verdict);
    table.add({{look.word, look.style}, finding.check, finding.detail});
    if (!finding.fix.empty()) table.add({"", "", {"fix: " + finding.fix, Style::kBold}});
  }
  table.print();
}

void print_json(const Findings& findings, const std::string& error) {
  std::vector<Json> checks;
  checks.reserve(findings.size());
  for (const Finding& finding : findings) {
    checks.push_back(Json::object({{"check", finding.check},
                                   {"verdict", look_of(finding.verdict).word},
                                   {"detail", finding.detail},
                                   {"fix", Json::or_null(finding.fix)}}));
  }
  print_document(error, {{"checks", Json::array(checks)}});
}

}  // namespace weft::cli::doctor
