#include "cli/nic/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/option_values.hpp"
#include "cli/nic/report.hpp"

namespace weft::cli {
namespace nic {
namespace {

constexpr size_t kMostRanks = 200'000;

Binding parse_binding(std::string_view text) {
  if (equal_ignoring_case(trim(text), "core")) return Binding::kCore;
  if (equal_ignoring_case(trim(text), "package")) return Binding::kPackage;
  if (equal_ignoring_case(trim(text), "none")) return Binding::kNone;
  throw UsageError("expected core, package or none");
}

void parse_gpu(std::string_view text, Job& job) {
  job.gpu_each = equal_ignoring_case(trim(text), "each");
  job.gpu = PciAddress::parse(text);
  if (!job.gpu_each && !job.gpu)
    throw UsageError("expected each, or a PCI address such as 0000:41:00.0");
}

void prefer(std::vector<topology::Nic>& nics, const std::string& name) {
  const auto found = std::find_if(nics.begin(), nics.end(),
                                  [&](const topology::Nic& nic) { return nic.name == name; });
  if (found == nics.end()) throw Error(ENODEV, fmt::format("there is no NIC named '{}'", name));
  const std::string kind = found->kind;
  std::stable_partition(nics.begin(), nics.end(),
                        [&](const topology::Nic& nic) { return nic.kind == kind; });
}

class NicCommand final : public Command {
 public:
  Syntax syntax() override {
    using Text = const std::string&;
    return {
        .name = "nic",
        .summary = "Show the packages, GPUs and NICs, and which NIC each rank would choose",
        .examples =
            "  weft nic\n"
            "  weft nic --ranks 8 --gpu each\n"
            "  weft nic --topology other-host.xml --ranks 16 --bind package --json",
        .options = {
            {"-n,--ranks", "N", "Ranks on the machine (default: one for each NIC, or each GPU)",
             [this](Text text) { job_.ranks = parse_count_within(text, 1, kMostRanks); }},
            {"--bind", "core|package|none", "What each rank is bound to (default: core)",
             [this](Text text) { job_.binding = parse_binding(text); }},
            {"--gpu", "each|PCI", "Be near a GPU: the ranks spread over all, or all use this one",
             [this](Text text) { parse_gpu(text, job_); }},
            {"--topology", "FILE.xml", "Another machine, as `lstopo FILE.xml` describes it",
             [this](Text text) { file_ = text; }},
            {"-p,--provider", "NAME", "Take this provider's NICs in place of weft's",
             [this](Text text) { provider_ = parse_provider(text); }},
            {"--like", "NIC", "Choose among the NICs of this one's kind",
             [this](Text text) { like_ = text; }},
            flag("--json", "Print one JSON document", json_)}};
  }

  int run() override {
    if (file_ && provider_)
      throw UsageError("--provider asks this machine, so it cannot go with --topology");
    Plan plan{file_ ? topology::Machine::from_xml_file(*file_) : topology::Machine::discover()};
    plan.nics = file_ ? described_nics(plan.machine) : offered_nics(provider_.value_or(ofi::kWeft));
    if (plan.nics.empty()) {
      throw Error(ENODEV, "the topology has no NIC: was it written without I/O devices?");
    }
    if (like_) prefer(plan.nics, *like_);
    plan.ranks = place_ranks(plan, job_,
                             file_ ? plan.machine.parts.front().cpus : topology::current_binding());
    json_ ? print_json(plan) : print_text(plan);
    return kExitSuccess;
  }

 private:
  Job job_;
  std::optional<std::string> file_;
  std::optional<std::string> provider_;
  std::optional<std::string> like_;
  bool json_ = false;
};

}  // namespace
}  // namespace nic

std::unique_ptr<Command> make_nic_command() {
  return std::make_unique<nic::NicCommand>();
}

}  // namespace weft::cli
