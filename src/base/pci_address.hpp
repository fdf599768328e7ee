#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

struct PciAddress {
  uint32_t domain = 0;
  uint8_t bus = 0;
  uint8_t device = 0;
  uint8_t function = 0;

  // "0000:41:00.0" or "41:00.0".
  static std::optional<PciAddress> parse(std::string_view text);
  std::string text() const;
  bool operator==(const PciAddress&) const = default;
};

}  // namespace weft
