#include "link/verbs/device/port_policy.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/parse.hpp"

namespace weft::link::verbs {
namespace {

constexpr unsigned kFullMember = 0x8000;

// Two limited members cannot reach each other, so the first full member is best.
uint16_t choose_pkey_index(ibv_context* context, uint8_t number, const ibv_port_attr& port,
                           std::optional<size_t> wanted) {
  std::optional<uint16_t> limited;
  for (uint16_t index = 0; index < port.pkey_tbl_len; ++index) {
    __be16 entry = 0;
    check(library().query_pkey(context, number, index, &entry), "ibv_query_pkey");
    const unsigned partition = be16toh(entry) & ~kFullMember;
    if (partition == 0 || (wanted && partition != (*wanted & ~kFullMember))) continue;
    if ((be16toh(entry) & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  if (wanted && !limited) {
    throw Error(EADDRNOTAVAIL,
                fmt::format("its port is not in partition {:#06x} (FI_WEFT_VERBS_PKEY)", *wanted));
  }
  return limited.value_or(0);
}

// Switches keep only one class of RoCE free of loss. Administrators name it to NVIDIA's driver, or
// to the connection manager.
std::optional<size_t> hosts_traffic_class(const ibv_device& device, uint8_t number) {
  constexpr std::string_view kGlobal = "Global tclass=";
  const std::string line =
      read_line(fmt::format("{}/tc/{}/traffic_class", device.ibdev_path, number));
  if (line.starts_with(kGlobal)) return parse_count(line.substr(kGlobal.size()));
  return parse_count(read_line(
      fmt::format("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_tos", device.name, number)));
}

}  // namespace

PortPolicy choose_port_policy(ibv_context* context, uint8_t number, const ibv_port_attr& port,
                              const Settings& settings) {
  const bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  std::optional<size_t> traffic_class = settings.verbs_traffic_class;
  if (!traffic_class && roce) traffic_class = hosts_traffic_class(*context->device, number);
  return {choose_pkey_index(context, number, port, settings.verbs_pkey),
          static_cast<uint8_t>(traffic_class.value_or(0)),
          static_cast<uint8_t>(settings.verbs_service_level)};
}

}  // namespace weft::link::verbs
