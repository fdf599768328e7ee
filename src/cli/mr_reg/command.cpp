#include "cli/mr_reg/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/libfabric_compat.hpp"
#include "base/parse.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/terminal.hpp"
#include "cli/mr_reg/region_tester.hpp"
#include "cli/mr_reg/registry.hpp"
#include "cli/mr_reg/report.hpp"

namespace weft::cli::mr_reg {
namespace {

struct {
  MemoryChoice memory;
  RegionTester::Options options{.provider = ofi::kWeft};
  size_t size = 64 * kKiB;
  bool registry = false;
  bool json = false;
} args;

void set_type(std::string_view name) {
  const bool connected = equal_ignoring_case(name, "msg");
  if (!connected && !equal_ignoring_case(name, "rdm")) throw UsageError("expected rdm or msg");
  args.options.type = connected ? FI_EP_MSG : FI_EP_RDM;
}

void set_size(const std::string& text) {
  args.size = parse_size(text).value_or(0);
  if (args.size == 0 || args.size > kMiB * kMiB) {
    throw UsageError("expected a size from 1 to 1024G, such as 65536, 64k or 1 MiB");
  }
}

// Fills in `dmabuf`, or says why there is none to try.
std::string prepare_dmabuf(const RegionTester& tester, const TestBuffer& buffer,
                           memory::device::Dmabuf& dmabuf) {
  if (fi_version() < compat::kMrDmabufVersion &&
      std::string_view(tester.info().fabric_attr->prov_name) != ofi::kWeft) {
    return fmt::format("FI_MR_DMABUF needs libfabric 1.20, and this is {}", libfabric_version());
  }
  if (!tester.has_hmem()) return "FI_MR_DMABUF needs FI_HMEM, which the provider does not offer";
  try {
    dmabuf = buffer.export_dmabuf();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Attempt try_register(RegionTester& tester, const TestBuffer& buffer, bool as_dmabuf) {
  Attempt step{as_dmabuf ? "dmabuf" : "address"};
  memory::device::Dmabuf dmabuf;
  if (as_dmabuf) step.unavailable = prepare_dmabuf(tester, buffer, dmabuf);
  if (!step.unavailable.empty()) return step;
  try {
    const Time start = Clock::now();
    const ofi::Fid<fid_mr> region = tester.expose(buffer, as_dmabuf ? &dmabuf : nullptr);
    step.time = Clock::now() - start;
    step.key = fi_mr_key(region.get());
    if (args.options.with_peer) step.way = tester.verify(buffer, *region);
    step.verified = args.options.with_peer;
  } catch (const Error& error) {
    step.error = error.what();
  }
  return step;
}

int run() {
  if (args.registry && args.memory.location == Location::kMalloc) {
    throw UsageError("-R needs memory that has a dmabuf: choose it with -m");
  }
  use_own_plugin_unfiltered();
  args.options.location = args.memory.location;
  const TestBuffer buffer(args.memory, args.size);
  std::optional<RegistryEntry> entry;
  if (args.registry) entry.emplace(buffer);
  RegionTester tester(args.options);

  std::vector<Attempt> steps{try_register(tester, buffer, false)};
  if (args.memory.location != Location::kMalloc)
    steps.push_back(try_register(tester, buffer, true));
  const auto failed =
      std::ranges::find_if(steps, [](const Attempt& step) { return !step.error.empty(); });
  const std::string error = failed != steps.end() ? failed->error : "";
  const MrReport report{tester.info(), buffer, args.memory.location, args.registry, steps};
  args.json ? print_json(report, error) : print_text(report);
  return conclude(error);
}

}  // namespace

Command command() {
  const std::vector<Option> options = {
      args.memory.location_option(),
      {"-d,--device", "X[.Y]", "The GPU, and its subdevice (default: 0)",
       [](Text text) { args.memory.set_device(text); }},
      args.memory.iface_option(),
      {"-e,--ep-type", "TYPE", "rdm or msg (default: rdm)",
       [](Text text) { set_type(trim(text)); }},
      {"-p,--provider", "NAME", "The provider (default: weft)",
       into(args.options.provider, parse_provider)},
      {"-D,--domain", "NAME", "Its domain (default: the first)",
       [](Text text) { args.options.domain = trim(text); }},
      {"-S,--size", "SIZE", "Of the buffer (default: 65536)", set_size},
      flag("-R,--registry", "Also enter the buffer in the dmabuf_reg peer-memory registry",
           args.registry),
      flag("--verify", "Read and write each region by RMA, and check the bytes",
           args.options.with_peer),
      flag("--json", "Print one JSON document", args.json),
  };
  return {.name = "mr-reg",
          .summary = "Find out whether a provider can register a kind of memory",
          .examples =
              "  weft mr-reg -m device -d 0 --verify\n"
              "  weft mr-reg -m udmabuf -S 4M --json\n"
              "  weft mr-reg -p tcp -e msg",
          .options = options,
          .run = run};
}

}  // namespace weft::cli::mr_reg
