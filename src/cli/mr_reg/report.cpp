#include "cli/mr_reg/report.hpp"

#include <fmt/core.h>

#include "cli/common/json.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/text.hpp"
#include "memory/device/runtimes.hpp"

namespace weft::cli::mr_reg {
namespace {

const char* type_name(const fi_info& info) {
  return info.ep_attr->type == FI_EP_MSG ? "msg" : "rdm";
}

std::string_view way_text(std::string_view way) {
  if (way == "rdma") return " by RDMA";
  if (way == "sends") return " by copies, since it is too short for RDMA";
  return way == "host" ? " within this host, with no RDMA device" : "";
}

}  // namespace

void print_text(const MrReport& report) {
  fmt::print(
      "provider  {}\ndomain    {}\nendpoint  {}\nmemory    {}{}{}\n",
      printable(report.info.fabric_attr->prov_name), printable(report.info.domain_attr->name),
      type_name(report.info), name_of(report.location),
      report.buffer.device() != nullptr ? ", " + printable(report.buffer.device()->name()) : "",
      report.in_registry ? ", in the dmabuf_reg registry" : "");
  for (const Attempt& step : report.steps) {
    std::string line = step.unavailable.empty() ? "" : "unavailable: " + step.unavailable;
    if (step.key) {
      line = fmt::format("key {:#x}, length {}, {:.1f} us{}{}", *step.key, report.buffer.size(),
                         static_cast<double>(step.time.count()) / 1e3,
                         step.verified ? ", verified" : "", way_text(step.way));
    }
    if (!step.error.empty()) line += (line.empty() ? "" : ", but ") + step.error;
    fmt::print("{:<10}{}\n", step.by, printable(line));
  }
}

void print_json(const MrReport& report, const std::string& error) {
  const auto step_json = [&](const Attempt& step) {
    return Json::object({{"by", step.by},
                         {"available", step.unavailable.empty()},
                         {"reason", Json::or_null(step.unavailable)},
                         {"error", Json::or_null(step.error)},
                         {"key", step.key ? Json(fmt::format("{:#x}", *step.key)) : Json()},
                         {"size_bytes", report.buffer.size()},
                         {"time_ns", step.key ? Json(step.time.count()) : Json()},
                         {"verified", step.verified},
                         {"way", Json::or_null(std::string(step.way))}});
  };
  memory::device::Device* device = report.buffer.device();
  const std::string_view iface =
      device != nullptr ? memory::device::find_vendor(device->runtime().iface())->word : "";
  print_document(error,
                 {{"provider", report.info.fabric_attr->prov_name},
                  {"domain", report.info.domain_attr->name},
                  {"endpoint_type", libfabric_text(&report.info.ep_attr->type, FI_TYPE_EP_TYPE)},
                  {"memory", name_of(report.location)},
                  {"iface", Json::or_null(std::string(iface))},
                  {"device", device != nullptr ? Json(device->name()) : Json()},
                  {"registry", report.in_registry},
                  {"registrations", Json::array(report.steps, step_json)}});
}

}  // namespace weft::cli::mr_reg
