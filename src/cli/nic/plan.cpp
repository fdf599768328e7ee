#include "cli/nic/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <map>

#include "base/error.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/text.hpp"

namespace weft::cli::nic {
namespace {

using topology::CpuSet;
using topology::Nic;
using topology::Part;

CpuSet cpus_in_both(const CpuSet& left, const CpuSet& right) {
  CpuSet both;
  std::ranges::set_intersection(left, right, std::back_inserter(both));
  return both;
}

}  // namespace

std::vector<Nic> offered_nics(const std::string& provider) {
  use_own_plugin();
  const ofi::InfoPtr entries =
      provider == ofi::kWeft ? weft_entries() : find_entries(*open_hints(provider));
  std::vector<Nic> nics;
  for (const fi_info* entry : ofi::entries_of(entries)) {
    if (entry->ep_attr->type != FI_EP_RDM) continue;
    Nic nic = topology::nic_of(*entry);
    // A second address family or a layered provider repeats a NIC under another kind.
    const auto is_repeat = [&](const Nic& other) {
      return other.name == nic.name && (other.kind == nic.kind || nic.kind != nics.front().kind);
    };
    if (std::ranges::none_of(nics, is_repeat)) nics.push_back(std::move(nic));
  }
  if (nics.empty())
    throw Error(ENODEV, fmt::format("the provider '{}' offers no NIC here", provider));
  std::stable_partition(nics.begin(), nics.end(), [](const Nic& nic) { return nic.name != "lo"; });
  return nics;
}

std::vector<Nic> described_nics(const topology::Machine& machine) {
  std::vector<Nic> nics;
  std::map<std::string, std::pair<bool, size_t>> merit;
  for (const Part& part : machine.parts) {
    if (part.type != Part::Type::kNic || !part.pci) continue;
    const bool rdma = !part.rdma_names.empty();
    const Strings& names = rdma ? part.rdma_names : part.names;
    const std::string kind = rdma ? "RDMA " + part.model : part.model;
    nics.push_back({names.empty() ? part.pci->text() : names.front(), kind, part.pci});
    merit[kind] = {rdma, merit[kind].second + 1};
  }
  std::ranges::stable_sort(nics, [&](const Nic& left, const Nic& right) {
    return merit[left.kind] > merit[right.kind];
  });
  return nics;
}

std::vector<Rank> place_ranks(const Plan& plan, const JobLayout& job, const CpuSet& usable) {
  const topology::Machine& machine = plan.machine;
  std::vector<CpuSet> cores;
  for (const CpuSet& core : machine.cores) {
    CpuSet cpus = cpus_in_both(core, usable);
    if (!cpus.empty()) cores.push_back(std::move(cpus));
  }
  if (cores.empty()) throw Error(ENODEV, "the topology has no CPU that this process may use");
  std::vector<const Part*> gpus;
  for (const Part& part : machine.parts) {
    if (part.type == Part::Type::kGpu) gpus.push_back(&part);
  }
  if (job.gpu_each && gpus.empty()) throw Error(ENODEV, "this machine has no GPU");

  const size_t like_nics = std::ranges::count(plan.nics, plan.nics.front().kind, &Nic::kind);
  const size_t count = job.ranks != 0 ? job.ranks : job.gpu_each ? gpus.size() : like_nics;
  std::map<const Part*, uint32_t> ranks_on;
  std::vector<Rank> ranks(count);
  for (size_t number = 0; number < count; ++number) {
    topology::Process& process = ranks[number].process;
    const CpuSet& core = cores[number * cores.size() / count];
    const Part* package = machine.package_of(core);
    process.local_rank = static_cast<uint32_t>(number);
    process.package_rank = ranks_on[package]++;
    process.gpu = job.gpu_each ? gpus[number * gpus.size() / count]->pci : job.gpu;
    if (job.binding == Binding::kCore) process.binding = core;
    if (job.binding == Binding::kPackage) {
      process.binding = package != nullptr ? cpus_in_both(package->cpus, usable) : usable;
    }
    ranks[number].choice = choose_nic(machine, plan.nics, process);
  }
  return ranks;
}

}  // namespace weft::cli::nic
