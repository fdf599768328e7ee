#include "cli/mr_reg/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/error.hpp"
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
  Session::Wish wish{.provider = ofi::kWeft};
  size_t size = 64 * kKiB;
  bool registry = false;
  bool json = false;
} args;

void set_type(std::string_view name) {
  const bool connected = equal_ignoring_case(name, "msg");
  if (!connected && !equal_ignoring_case(name, "rdm")) throw UsageError("expected rdm or msg");
  args.wish.type = connected ? FI_EP_MSG : FI_EP_RDM;
}

void set_size(const std::string& text) {
  args.size = parse_size(text).value_or(0);
  if (args.size == 0 || args.size > kMiB * kMiB) {
    throw UsageError("expected a size from 1 to 1024G, such as 65536, 64k or 1 MiB");
  }
}

// Fills in `dmabuf`, or says why there is none to try.
std::string prepare_dmabuf(const Session& session, const ChosenBuffer& buffer,
                           memory::device::Dmabuf& dmabuf) {
  if (fi_version() < FI_VERSION(1, 20) &&
      std::string_view(session.info().fabric_attr->prov_name) != ofi::kWeft) {
    return fmt::format("FI_MR_DMABUF needs libfabric 1.20, and this is {}", libfabric_version());
  }
  if (!session.has_hmem()) return "FI_MR_DMABUF needs FI_HMEM, which the provider does not offer";
  try {
    dmabuf = buffer.export_dmabuf();
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

Step take_step(Session& session, const ChosenBuffer& buffer, bool as_dmabuf) {
  Step step{as_dmabuf ? "dmabuf" : "address"};
  memory::device::Dmabuf dmabuf;
  if (as_dmabuf) step.unavailable = prepare_dmabuf(session, buffer, dmabuf);
  if (!step.unavailable.empty()) return step;
  try {
    const Time start = Clock::now();
    const ofi::Fid<fid_mr> region = session.expose(buffer, as_dmabuf ? &dmabuf : nullptr);
    step.time = Clock::now() - start;
    step.key = fi_mr_key(region.get());
    if (args.wish.with_peer) session.verify(buffer, *region);
    step.verified = args.wish.with_peer;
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
  args.wish.location = args.memory.location;
  const ChosenBuffer buffer(args.memory, args.size);
  std::optional<RegistryEntry> entry;
  if (args.registry) entry.emplace(buffer);
  Session session(args.wish);

  std::vector<Step> steps{take_step(session, buffer, false)};
  if (args.memory.location != Location::kMalloc) steps.push_back(take_step(session, buffer, true));
  const auto failed =
      std::ranges::find_if(steps, [](const Step& step) { return !step.error.empty(); });
  const std::string error = failed != steps.end() ? failed->error : "";
  const Trial trial{session.info(), buffer, args.memory.location, args.size, args.registry, steps};
  args.json ? print_json(trial, error) : print_text(trial);
  return conclude(error);
}

}  // namespace

Command command() {
  return {.name = "mr-reg",
          .summary = "Find out whether a provider can register a kind of memory",
          .examples =
              "  weft mr-reg -m device -d 0 --verify\n"
              "  weft mr-reg -m udmabuf -S 4M --json\n"
              "  weft mr-reg -p tcp -e msg",
          .options = {args.memory.location_option(),
                      {"-d,--device", "X[.Y]", "The GPU, and its subdevice (default: 0)",
                       [](Text text) { args.memory.set_device(text); }},
                      args.memory.iface_option(),
                      {"-e,--ep-type", "TYPE", "rdm or msg (default: rdm)",
                       [](Text text) { set_type(trim(text)); }},
                      {"-p,--provider", "NAME", "The provider (default: weft)",
                       into(args.wish.provider, parse_provider)},
                      {"-D,--domain", "NAME", "Its domain (default: the first)",
                       [](Text text) { args.wish.domain = trim(text); }},
                      {"-S,--size", "SIZE", "Of the buffer (default: 65536)", set_size},
                      flag("-R,--registry",
                           "Also enter the buffer in the dmabuf_reg peer-memory registry",
                           args.registry),
                      flag("--verify", "Read and write each region by RMA, and check the bytes",
                           args.wish.with_peer),
                      flag("--json", "Print one JSON document", args.json)},
          .run = run};
}

}  // namespace weft::cli::mr_reg
