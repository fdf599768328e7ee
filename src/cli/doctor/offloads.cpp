#include "cli/doctor/offloads.hpp"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace weft::cli::doctor {
namespace {

constexpr uint32_t kMostFeatures = 1024;

// What follows the header in the answer. Empty if there is none.
template <class Header>
std::vector<char> ask_ethtool(const std::string& interface, Header header) {
  const Descriptor socket =
      Descriptor::open([] { return ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  std::vector<char> answer(sizeof header + kMostFeatures * ETH_GSTRING_LEN);
  store(answer.data(), header);
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = answer.data();
  if (ioctl(socket.get(), SIOCETHTOOL, &request) != 0) return {};
  return {answer.begin() + sizeof header, answer.end()};
}

}  // namespace

// A feature's bit differs between kernels, so it is found by name.
bool segments_udp(const std::string& interface) {
  const std::vector<char> names =
      ask_ethtool(interface, std::array<uint32_t, 3>{ETHTOOL_GSTRINGS, ETH_SS_FEATURES, 0});
  const std::vector<char> blocks =
      ask_ethtool(interface, std::array<uint32_t, 2>{ETHTOOL_GFEATURES, kMostFeatures / 32});
  for (size_t bit = 0; bit < kMostFeatures && !names.empty() && !blocks.empty(); ++bit) {
    if (std::strncmp(&names[bit * ETH_GSTRING_LEN], "tx-udp-segmentation", ETH_GSTRING_LEN) != 0)
      continue;
    const auto block =
        load<ethtool_get_features_block>(&blocks[bit / 32 * sizeof(ethtool_get_features_block)]);
    return (block.active >> bit % 32 & 1) != 0;
  }
  return true;
}

}  // namespace weft::cli::doctor
