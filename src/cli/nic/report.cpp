#include <fmt/core.h>

#include <array>

#include "cli/common/json.hpp"
#include "cli/common/table.hpp"
#include "cli/common/text.hpp"
#include "cli/nic/plan.hpp"

namespace weft::cli::nic {
namespace {

using topology::format_cpus;
using topology::Machine;
using topology::Nic;
using topology::Part;

// In the order of their enumerations.
constexpr std::array kTypeNames{"machine", "package", "group", "bridge", "nic", "gpu"};
constexpr std::array kTypeTitles{"Machine", "Package", "Group", "PCI bridge", "NIC", "GPU"};
constexpr std::array kRuleNames{"only_one",  "near_gpu", "launcher_distance",
                                "near_cpus", "unbound",  "no_pci_data"};

// A bridge that leads to one thing tells the reader nothing, so that thing takes its place.
std::vector<const Part*> shown_children(const Machine& machine, const Part& parent) {
  std::vector<const Part*> children;
  for (const Part& part : machine.parts) {
    if (&part == &parent || &machine.parts[part.parent] != &parent) continue;
    std::vector<const Part*> behind;
    if (part.type == Part::Type::kBridge) behind = shown_children(machine, part);
    children.push_back(behind.size() == 1 ? behind.front() : &part);
  }
  return children;
}

Strings all_names(const Part& part) {
  Strings names = part.rdma_names;
  names.insert(names.end(), part.names.begin(), part.names.end());
  return names;
}

bool is_candidate(const Plan& plan, const Nic& nic) {
  return nic.kind == plan.nics.front().kind;
}

std::string part_line(const Part& part) {
  std::string line = kTypeTitles.at(static_cast<size_t>(part.type));
  if (part.type == Part::Type::kPackage || part.type == Part::Type::kGpu) {
    line += fmt::format(" {}", part.number);
  }
  if (part.type == Part::Type::kBridge) return line;
  if (!part.pci) return fmt::format("{}  CPUs {}", line, format_cpus(part.cpus));
  const std::string names = printable(join(all_names(part), " "));
  return fmt::format("{}  {}  {}{}{}", line, part.pci->text(), part.model,
                     names.empty() ? "" : "  ", names);
}

void print_tree(const Machine& machine, const Part& part, size_t depth) {
  fmt::print("{:{}}{}\n", "", 2 * depth, part_line(part));
  for (const Part* child : shown_children(machine, part)) print_tree(machine, *child, depth + 1);
}

void print_nic_list(const Plan& plan, const char* title, bool candidates) {
  Strings names;
  for (const Nic& nic : plan.nics) {
    if (is_candidate(plan, nic) == candidates) names.push_back(printable(nic.name));
  }
  if (!names.empty()) fmt::print("{}: {}\n", title, join(names, " "));
}

void print_ranks(const Plan& plan) {
  Table table({">rank", ">package", "CPUs", "NIC", "reason"});
  for (const auto& [process, choice] : plan.ranks) {
    const Part* package = plan.machine.package_of(process.binding);
    table.add({std::to_string(process.local_rank),
               package == nullptr ? "-" : std::to_string(package->number),
               process.binding.empty() ? "any" : format_cpus(process.binding),
               plan.nics[choice.index].name, choice.reason});
  }
  table.print();
}

Json address_json(const std::optional<PciAddress>& address) {
  return address ? Json(address->text()) : Json();
}

Json tree_json(const Machine& machine, const Part& part) {
  std::vector<Json::Member> members{{"type", kTypeNames.at(static_cast<size_t>(part.type))},
                                    {"number", part.number},
                                    {"cpus", format_cpus(part.cpus)}};
  if (part.pci) {
    members.insert(members.end(), {{"pci", address_json(part.pci)},
                                   {"model", part.model},
                                   {"names", Json::strings(all_names(part))}});
  }
  const auto child_json = [&](const Part* child) { return tree_json(machine, *child); };
  members.emplace_back("children", Json::array(shown_children(machine, part), child_json));
  return Json::object(members);
}

}  // namespace

void print_text(const Plan& plan) {
  print_tree(plan.machine, plan.machine.parts.front(), 0);
  fmt::print("\n");
  print_nic_list(plan, "Choosing among", true);
  print_nic_list(plan, "Of another kind", false);
  fmt::print("\n");
  print_ranks(plan);
}

void print_json(const Plan& plan) {
  std::vector<Json> nics;
  for (const Nic& nic : plan.nics) {
    const Part* part = locate(plan.machine, nic);
    nics.push_back(Json::object({{"name", nic.name},
                                 {"kind", nic.kind},
                                 {"pci", address_json(part != nullptr ? part->pci : nic.pci)},
                                 {"candidate", is_candidate(plan, nic)}}));
  }
  std::vector<Json> ranks;
  for (const auto& [process, choice] : plan.ranks) {
    const Part* package = plan.machine.package_of(process.binding);
    ranks.push_back(Json::object(
        {{"rank", process.local_rank},
         {"package", package == nullptr ? Json() : Json(package->number)},
         {"cpus", process.binding.empty() ? Json() : Json(format_cpus(process.binding))},
         {"gpu", address_json(process.gpu)},
         {"nic", plan.nics[choice.index].name},
         {"rule", kRuleNames.at(static_cast<size_t>(choice.rule))},
         {"reason", choice.reason}}));
  }
  print_document("", {{"tree", tree_json(plan.machine, plan.machine.parts.front())},
                      {"nics", Json::array(nics)},
                      {"ranks", Json::array(ranks)}});
}

}  // namespace weft::cli::nic
