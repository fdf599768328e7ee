#include "base/pci_address.hpp"

#include <fmt/core.h>

#include <charconv>

#include "base/parse.hpp"

namespace weft {
namespace {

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

}  // namespace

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

}  // namespace weft
