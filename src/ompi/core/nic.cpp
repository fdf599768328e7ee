#include "ompi/core/nic.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "links/interfaces.hpp"
#include "net/interfaces.hpp"
#include "ompi/core/open_mpi.hpp"
#include "topology/nic_choice.hpp"

namespace weft::ompi {
namespace {

topology::Nic nic_of(const net::NetworkInterface& interface) {
  return {.name = interface.name,
          .kind = fmt::format("{} {} {}", net::fabric_name(interface, interface.addresses.front()),
                              interface.device.vendor_id, interface.device.device_id),
          .pci = interface.device.pci};
}

}  // namespace

link::LinkOptions options_on_nearest_nic(const Settings& settings) {
  const std::vector<net::NetworkInterface> offered = links::offered_interfaces(settings);
  if (offered.empty()) throw Error(ENODEV, "no network interface is up and has an address");
  std::vector<topology::Nic> nics;
  std::ranges::transform(offered, std::back_inserter(nics), nic_of);

  size_t chosen = 0;
  // Reading the machine takes tens of milliseconds.
  if (std::ranges::count(nics, nics.front().kind, &topology::Nic::kind) > 1) {
    const topology::NicChoice choice = topology::choose_nic(
        topology::Machine::discover(), nics,
        {.binding = topology::current_binding(), .local_rank = ompi_process_info.my_local_rank});
    log::info("using {}: {}", nics[choice.index].name, choice.reason);
    chosen = choice.index;
  }
  return links::options_on(offered, offered[chosen], offered[chosen].addresses.front().address,
                           settings);
}

}  // namespace weft::ompi
