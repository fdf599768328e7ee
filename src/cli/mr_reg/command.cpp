#include "cli/mr_reg/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/option_values.hpp"
#include "cli/common/terminal.hpp"
#include "cli/mr_reg/region_tester.hpp"
#include "cli/mr_reg/registry.hpp"
#include "cli/mr_reg/report.hpp"

namespace weft::cli {
namespace {

class MrRegCommand final : public Command {
 public:
  Syntax syntax() override {
    using Text = const std::string&;
    return {
        .name = "mr-reg",
        .summary = "Find out whether a provider can register a kind of memory",
        .examples =
            "  weft mr-reg -m device -d 0 --verify\n"
            "  weft mr-reg -m udmabuf -S 4M --json\n"
            "  weft mr-reg -p tcp -e msg",
        .options = {memory_.location_option(),
                    {"-d,--device", "X[.Y]", "The GPU, and its subdevice (default: 0)",
                     [this](Text text) { memory_.set_device(text); }},
                    memory_.iface_option(),
                    {"-e,--ep-type", "TYPE", "rdm or msg (default: rdm)",
                     [this](Text text) { set_type(trim(text)); }},
                    {"-p,--provider", "NAME", "The provider (default: weft)",
                     [this](Text text) { wish_.provider = parse_provider(text); }},
                    {"-D,--domain", "NAME", "Its domain (default: the first)",
                     [this](Text text) { wish_.domain = trim(text); }},
                    {"-S,--size", "SIZE", "Of the buffer (default: 65536)",
                     [this](Text text) { set_size(text); }},
                    flag("-R,--registry",
                         "Also enter the buffer in the dmabuf_reg peer-memory registry", registry_),
                    flag("--verify", "Read and write each region by RMA, and check the bytes",
                         wish_.with_peer),
                    flag("--json", "Print one JSON document", json_)}};
  }

  int run() override {
    if (registry_ && memory_.location == Location::kMalloc) {
      throw UsageError("-R needs memory that has a dmabuf: choose it with -m");
    }
    use_own_plugin_unfiltered();
    wish_.location = memory_.location;
    const ChosenBuffer buffer(memory_, size_);
    std::optional<mr_reg::RegistryEntry> entry;
    if (registry_) entry.emplace(buffer);
    mr_reg::Session session(wish_);

    std::vector<Step> steps{take_step(session, buffer, false)};
    if (memory_.location != Location::kMalloc) steps.push_back(take_step(session, buffer, true));
    const auto failed = std::find_if(steps.begin(), steps.end(),
                                     [](const Step& step) { return !step.error.empty(); });
    const std::string error = failed != steps.end() ? failed->error : "";
    const mr_reg::Trial trial{session.info(), buffer, memory_.location, size_, registry_, steps};
    json_ ? mr_reg::print_json(trial, error) : mr_reg::print_text(trial);
    return conclude(error);
  }

 private:
  using Step = mr_reg::Step;

  void set_type(std::string_view name) {
    const bool connected = equal_ignoring_case(name, "msg");
    if (!connected && !equal_ignoring_case(name, "rdm")) throw UsageError("expected rdm or msg");
    wish_.type = connected ? FI_EP_MSG : FI_EP_RDM;
  }

  void set_size(const std::string& text) {
    size_ = parse_size(text).value_or(0);
    if (size_ == 0 || size_ > kMiB * kMiB) {
      throw UsageError("expected a size from 1 to 1024G, such as 65536, 64k or 1 MiB");
    }
  }

  // Fills in `dmabuf`, or says why there is none to try.
  static std::string prepare_dmabuf(const mr_reg::Session& session, const ChosenBuffer& buffer,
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

  Step take_step(mr_reg::Session& session, const ChosenBuffer& buffer, bool as_dmabuf) const {
    Step step{as_dmabuf ? "dmabuf" : "address"};
    memory::device::Dmabuf dmabuf;
    if (as_dmabuf) step.unavailable = prepare_dmabuf(session, buffer, dmabuf);
    if (!step.unavailable.empty()) return step;
    try {
      const Time start = Clock::now();
      const ofi::Fid<fid_mr> region = session.expose(buffer, as_dmabuf ? &dmabuf : nullptr);
      step.time = Clock::now() - start;
      step.key = fi_mr_key(region.get());
      if (wish_.with_peer) session.verify(buffer, *region);
      step.verified = wish_.with_peer;
    } catch (const Error& error) {
      step.error = error.what();
    }
    return step;
  }

  MemoryChoice memory_;
  mr_reg::Session::Wish wish_{.provider = ofi::kWeft};
  size_t size_ = 64 * kKiB;
  bool registry_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_mr_reg_command() {
  return std::make_unique<MrRegCommand>();
}

}  // namespace weft::cli
