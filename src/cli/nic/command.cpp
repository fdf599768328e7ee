#include "cli/nic/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/nic/plan.hpp"
#include "ofi/plugin.hpp"

namespace weft::cli::nic {
namespace {

constexpr size_t kMostRanks = 200'000;

Binding parse_binding(std::string_view text) {
  if (equal_ignoring_case(trim(text), "core")) return Binding::kCore;
  if (equal_ignoring_case(trim(text), "package")) return Binding::kPackage;
  if (equal_ignoring_case(trim(text), "none")) return Binding::kNone;
  throw UsageError("expected core, package or none");
}

void parse_gpu(std::string_view text, JobLayout& job) {
  job.gpu_each = equal_ignoring_case(trim(text), "each");
  job.gpu = PciAddress::parse(text);
  if (!job.gpu_each && !job.gpu)
    throw UsageError("expected each, or a PCI address such as 0000:41:00.0");
}

void prefer(std::vector<topology::Nic>& nics, const std::string& name) {
  const auto found = std::ranges::find(nics, name, &topology::Nic::name);
  if (found == nics.end()) throw Error(ENODEV, fmt::format("there is no NIC named '{}'", name));
  const std::string kind = found->kind;
  std::stable_partition(nics.begin(), nics.end(),
                        [&](const topology::Nic& nic) { return nic.kind == kind; });
}

struct {
  JobLayout job;
  std::optional<std::string> file;
  std::optional<std::string> provider;
  std::optional<std::string> like;
  bool json = false;
} args;

int run() {
  if (args.file && args.provider)
    throw UsageError("--provider asks this machine, so it cannot go with --topology");
  Plan plan{args.file ? topology::Machine::from_xml_file(*args.file)
                      : topology::Machine::discover()};
  plan.nics =
      args.file ? described_nics(plan.machine) : offered_nics(args.provider.value_or(ofi::kWeft));
  if (plan.nics.empty()) {
    throw Error(ENODEV, "the topology has no NIC: was it written without I/O devices?");
  }
  if (args.like) prefer(plan.nics, *args.like);
  plan.ranks = place_ranks(
      plan, args.job, args.file ? plan.machine.parts.front().cpus : topology::current_binding());
  args.json ? print_json(plan) : print_text(plan);
  return kExitSuccess;
}

}  // namespace

Command command() {
  const std::vector<Option> options = {
      {"-n,--ranks", "N", "Ranks on the machine (default: one for each NIC, or each GPU)",
       [](Text text) { args.job.ranks = parse_count_within(text, 1, kMostRanks); }},
      {"--bind", "core|package|none", "What each rank is bound to (default: core)",
       into(args.job.binding, parse_binding)},
      {"--gpu", "each|PCI", "Be near a GPU: the ranks spread over all, or all use this one",
       [](Text text) { parse_gpu(text, args.job); }},
      {"--topology", "FILE.xml", "Another machine, as `lstopo FILE.xml` describes it",
       [](Text text) { args.file = text; }},
      {"-p,--provider", "NAME", "Take this provider's NICs in place of weft's",
       into(args.provider, parse_provider)},
      {"--like", "NIC", "Choose among the NICs of this one's kind",
       [](Text text) { args.like = text; }},
      flag("--json", "Print one JSON document", args.json),
  };
  return {.name = "nic",
          .summary = "Show the packages, GPUs and NICs, and which NIC each rank would choose",
          .examples =
              "  weft nic\n"
              "  weft nic --ranks 8 --gpu each\n"
              "  weft nic --topology other-host.xml --ranks 16 --bind package --json",
          .options = options,
          .run = run};
}

}  // namespace weft::cli::nic
