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

}  // namespace

void print_text(const Trial& trial) {
  fmt::print(
      "provider  {}\ndomain    {}\nendpoint  {}\nmemory    {}{}{}\n",
      printable(trial.info.fabric_attr->prov_name), printable(trial.info.domain_attr->name),
      type_name(trial.info), name_of(trial.location),
      trial.buffer.device() != nullptr ? ", " + printable(trial.buffer.device()->name()) : "",
      trial.in_registry ? ", in the dmabuf_reg registry" : "");
  for (const Step& step : trial.steps) {
    std::string line = step.unavailable.empty() ? "" : "unavailable: " + step.unavailable;
    if (step.key) {
      line = fmt::format("key {:#x}, length {}, {:.1f} us{}", *step.key, trial.size,
                         static_cast<double>(step.time.count()) / 1e3,
                         step.verified ? ", verified" : "");
    }
    if (!step.error.empty()) line += (line.empty() ? "" : ", but ") + step.error;
    fmt::print("{:<10}{}\n", step.by, printable(line));
  }
}

void print_json(const Trial& trial, const std::string& error) {
  const auto step_json = [&](const Step& step) {
    return Json::object({{"by", step.by},
                         {"available", step.unavailable.empty()},
                         {"reason", Json::or_null(step.unavailable)},
                         {"error", Json::or_null(step.error)},
                         {"key", step.key ? Json(fmt::format("{:#x}", *step.key)) : Json()},
                         {"size_bytes", trial.size},
                         {"time_ns", step.key ? Json(step.time.count()) : Json()},
                         {"verified", step.verified}});
  };
  memory::device::Device* device = trial.buffer.device();
  const std::string_view iface =
      device != nullptr ? memory::device::find_vendor(device->runtime().iface())->word : "";
  print_document(error,
                 {{"provider", trial.info.fabric_attr->prov_name},
                  {"domain", trial.info.domain_attr->name},
                  {"endpoint_type", libfabric_text(&trial.info.ep_attr->type, FI_TYPE_EP_TYPE)},
                  {"memory", name_of(trial.location)},
                  {"iface", Json::or_null(std::string(iface))},
                  {"device", device != nullptr ? Json(device->name()) : Json()},
                  {"registry", trial.in_registry},
                  {"registrations", Json::array(trial.steps, step_json)}});
}

}  // namespace weft::cli::mr_reg
