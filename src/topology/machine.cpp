#include "topology/machine.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/parse.hpp"

namespace weft::topology {
namespace {

constexpr size_t kMostCpus = 1 << 16;

template <class Predicate>
const Part* first_part(const Machine& machine, Predicate predicate) {
  const auto found = std::ranges::find_if(machine.parts, predicate);
  return found == machine.parts.end() ? nullptr : &*found;
}

}  // namespace

std::optional<CpuSet> parse_cpus(std::string_view text) {
  CpuSet cpus;
  for (const std::string& item : split_list(text)) {
    const size_t dash = item.find('-');
    const std::optional<size_t> first = parse_count(item.substr(0, dash));
    const std::optional<size_t> last =
        dash == item.npos ? first : parse_count(item.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= kMostCpus) return std::nullopt;
    for (size_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<unsigned>(cpu));
  }
  std::ranges::sort(cpus);
  cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
  return cpus.empty() ? std::nullopt : std::optional(cpus);
}

std::string format_cpus(const CpuSet& cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", cpus[first]);
    if (last != first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

const Part* Machine::find(PciAddress address) const {
  return first_part(*this, [&](const Part& part) { return part.pci == address; });
}

const Part* Machine::find(std::string_view name) const {
  return first_part(*this, [&](const Part& part) {
    return std::ranges::count(part.names, name) != 0 ||
           std::ranges::count(part.rdma_names, name) != 0;
  });
}

const Part* Machine::package_of(const CpuSet& cpus) const {
  return first_part(*this, [&](const Part& part) {
    return part.type == Part::Type::kPackage && !cpus.empty() &&
           std::ranges::includes(part.cpus, cpus);
  });
}

}  // namespace weft::topology
