#include "cli/common/memory_choice.hpp"

#include <array>

#include "base/parse.hpp"
#include "memory/device/runtimes.hpp"

namespace weft::cli {
namespace {

constexpr std::array kLocationNames{"malloc", "host", "device", "shared", "udmabuf"};

}  // namespace

const char* name_of(Location location) {
  return kLocationNames.at(static_cast<size_t>(location));
}

Option MemoryChoice::location_option() {
  return {"-m,--memory", "KIND", "malloc, host, device, shared or udmabuf (default: malloc)",
          [this](Text text) {
            for (size_t index = 0; index < kLocationNames.size(); ++index) {
              if (!equal_ignoring_case(trim(text), kLocationNames[index])) continue;
              location = static_cast<Location>(index);
              return;
            }
            throw UsageError("expected malloc, host, device, shared or udmabuf");
          }};
}

Option MemoryChoice::iface_option() {
  return {"--iface", "RUNTIME", "The GPU runtime: cuda, ze or rocr (default: the first found)",
          [this](Text text) {
            for (const memory::device::Vendor& vendor : memory::device::kVendors) {
              if (!equal_ignoring_case(trim(text), vendor.word)) continue;
              iface = vendor.iface;
              return;
            }
            throw UsageError("expected cuda, ze or rocr");
          }};
}

void MemoryChoice::set_device(std::string_view text) {
  const auto number = [](std::string_view digits) {
    const size_t value = parse_count(digits).value_or(kUnset);
    if (value >= kUnset)
      throw UsageError("expected a device such as 0, or a subdevice such as 0.1");
    return static_cast<uint32_t>(value);
  };
  const size_t dot = text.find('.');
  device = number(text.substr(0, dot));
  subdevice = dot == std::string_view::npos ? kUnset : number(text.substr(dot + 1));
}

}  // namespace weft::cli
