#include "topology/machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/parse.hpp"

namespace weft::topology {
namespace {

constexpr size_t kMostCpus = 1 << 16;

// Takes a hexadecimal field, and the separator before it, off the end of `text`.
std::optional<uint32_t> take_last_field(std::string_view& text, char separator, uint32_t most) {
  const size_t at = text.rfind(separator);
  const std::string_view field = at == text.npos ? text : text.substr(at + 1);
  text = text.substr(0, at == text.npos ? 0 : at);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(field.begin(), field.end(), value, 16);
  if (error != std::errc() || end != field.end() || value > most) return std::nullopt;
  return value;
}

template <class Predicate>
const Part* first_part(const Machine& machine, Predicate predicate) {
  const auto found = std::find_if(machine.parts.begin(), machine.parts.end(), predicate);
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
  std::sort(cpus.begin(), cpus.end());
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

std::optional<PciAddress> PciAddress::parse(std::string_view text) {
  text = trim(text);
  const auto function = take_last_field(text, '.', 7);
  const auto device = take_last_field(text, ':', 31);
  const auto bus = take_last_field(text, ':', 255);
  const auto domain = text.empty() ? 0 : take_last_field(text, ':', UINT32_MAX);
  if (!function || !device || !bus || !domain || !text.empty()) return std::nullopt;
  return PciAddress{*domain, static_cast<uint8_t>(*bus), static_cast<uint8_t>(*device),
                    static_cast<uint8_t>(*function)};
}

std::string PciAddress::text() const {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

const Part* Machine::find(PciAddress address) const {
  return first_part(*this, [&](const Part& part) { return part.pci == address; });
}

const Part* Machine::find(std::string_view name) const {
  return first_part(*this, [&](const Part& part) {
    return std::count(part.names.begin(), part.names.end(), name) != 0 ||
           std::count(part.rdma_names.begin(), part.rdma_names.end(), name) != 0;
  });
}

const Part* Machine::package_of(const CpuSet& cpus) const {
  return first_part(*this, [&](const Part& part) {
    return part.type == Part::Type::kPackage && !cpus.empty() &&
           std::includes(part.cpus.begin(), part.cpus.end(), cpus.begin(), cpus.end());
  });
}

}  // namespace weft::topology
