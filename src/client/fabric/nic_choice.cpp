#include "client/fabric/nic_choice.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "client/failure.hpp"

namespace weft::client {
namespace {

std::string_view text_or_empty(const char* text) {
  return text != nullptr ? text : "";
}

bool is_loopback(const fi_info* info) {
  if (info->addr_format == FI_SOCKADDR_IN && info->src_addrlen >= sizeof(sockaddr_in)) {
    return ntohl(load<sockaddr_in>(info->src_addr).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  return text_or_empty(info->domain_attr->name) == "lo";
}

SelectedNic named_nic(std::span<const ofi::InfoPtr> entries, const std::string& wanted) {
  std::string names;
  for (const ofi::InfoPtr& info : entries) {
    const std::string_view domain = text_or_empty(info->domain_attr->name);
    const fi_device_attr* device = info->nic != nullptr ? info->nic->device_attr : nullptr;
    if (domain == wanted || (device != nullptr && text_or_empty(device->name) == wanted)) {
      return {*info, "it was asked for"};
    }
    const std::string item = fmt::format(" '{}'", domain);
    if (names.find(item) == std::string::npos) names += item;
  }
  fail(Code::kNoProvider, "provider {} has no NIC '{}', only{}",
       entries.front()->fabric_attr->prov_name, wanted, names);
}

}  // namespace

SelectedNic choose_nic(std::span<const ofi::InfoPtr> entries, const Options& options,
                       topology::Process process) {
  if (!options.gpu.empty()) {
    if (!options.nic.empty()) fail(Code::kInvalidArgument, "give a NIC or a GPU, not both");
    process.gpu = PciAddress::parse(options.gpu);
    if (!process.gpu) {
      fail(Code::kInvalidArgument, "the GPU '{}' is not a PCI address such as 0000:41:00.0",
           options.gpu);
    }
  }
  if (!options.nic.empty()) return named_nic(entries, options.nic);

  std::vector<const fi_info*> candidates;
  for (const ofi::InfoPtr& info : entries) candidates.push_back(info.get());
  if (!std::ranges::all_of(candidates, is_loopback)) std::erase_if(candidates, is_loopback);
  std::vector<topology::Nic> nics;
  nics.reserve(candidates.size());
  for (const fi_info* info : candidates) nics.push_back(topology::nic_of(*info));

  // Reading the machine takes tens of milliseconds.
  if (!process.gpu && std::ranges::none_of(nics, [&](const topology::Nic& nic) {
        return nic.kind == nics.front().kind && nic.name != nics.front().name;
      })) {
    return {*candidates.front(), "it is the provider's first NIC, and there is no other like it"};
  }
  try {
    topology::NicChoice choice = topology::choose_nic(topology::Machine::discover(), nics, process);
    return {*candidates[choice.index], std::move(choice.reason)};
  } catch (const Error& error) {
    fail(Code::kNoProvider, "cannot choose a NIC: {}", error.what());
  }
}

}  // namespace weft::client
