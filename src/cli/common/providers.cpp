#include "cli/common/providers.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"
#include "cli/common/installation.hpp"
#include "cli/common/tcp.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {
namespace {

// The provider gives its reason for a bad setting on standard error, where it would be a second
// line beside this command's own. Returns that reason, and passes everything else on.
template <class Call>
std::string complaint_during(Call call) {
  const Descriptor original =
      Descriptor::open([] { return fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0); });
  const Descriptor capture = Descriptor::open([] { return memfd_create("stderr", MFD_CLOEXEC); });
  const bool captures = original && capture && dup2(capture.get(), STDERR_FILENO) >= 0;
  call();
  if (!captures) return {};
  dup2(original.get(), STDERR_FILENO);

  constexpr std::string_view kMark = "weft: ";
  std::string complaint;
  for (const std::string& line :
       split(read_file(fmt::format("/proc/self/fd/{}", capture.get())), '\n')) {
    if (line.starts_with(kMark)) {
      complaint = line.substr(kMark.size());
    } else {
      fmt::print(stderr, "{}\n", line);
    }
  }
  return complaint;
}

}  // namespace

void use_own_plugin() {
  if (setenv("FI_PROVIDER_PATH", provider_path().c_str(), 1) != 0) throw_errno("setenv");
}

void use_own_plugin_unfiltered() {
  use_own_plugin();
  unsetenv("FI_PROVIDER");
}

ofi::InfoPtr open_hints(const std::string& provider) {
  ofi::InfoPtr hints = ofi::make_hints(provider);
  hints->mode = ~uint64_t{0};
  hints->domain_attr->mr_mode = ~(FI_MR_BASIC | FI_MR_SCALABLE);
  return hints;
}

ofi::InfoPtr find_entries(const fi_info& hints, const char* source, uint32_t version) {
  return ofi::try_get_info(&hints, {source, nullptr, source != nullptr ? FI_SOURCE : 0, version});
}

bool allowed_by_filter(const std::string& provider) {
  const char* variable = std::getenv("FI_PROVIDER");
  const std::string filter = variable != nullptr && *variable != '\0' ? variable : "^";
  const bool excludes = filter.starts_with('^');
  for (const std::string& item : split(filter.substr(excludes ? 1 : 0), ',')) {
    for (const std::string& name : split(item, ';')) {
      if (equal_ignoring_case(name, provider)) return !excludes;
    }
  }
  return excludes;
}

void require_plugin() {
  const std::string file = plugin_file();
  if (access(file.c_str(), R_OK) != 0) throw_errno("cannot read the plug-in " + file);
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr || dlsym(library, "fi_prov_ini") == nullptr) {
    throw Error(ENOEXEC, fmt::format("cannot load the plug-in: {}", dlerror()));
  }
}

ofi::InfoPtr weft_entries() {
  require_plugin();
  Settings::from_environment();
  const ofi::InfoPtr hints = open_hints(ofi::kWeft);
  hints->mode = 0;  // or datagrams would have a prefix
  ofi::InfoPtr entries;
  const std::string complaint = complaint_during([&] { entries = find_entries(*hints); });
  if (entries) return entries;
  if (!complaint.empty()) throw Error(ENODATA, complaint);
  throw Error(ENODATA, ofi::weft_is_loaded()
                           ? "no network interface is up and has an address"
                           : "libfabric does not load the plug-in " + plugin_file());
}

std::string host_of(const fi_info& entry) {
  sockaddr_storage address{};
  if (entry.src_addr == nullptr || entry.src_addrlen > sizeof address ||
      (entry.addr_format != FI_SOCKADDR_IN && entry.addr_format != FI_SOCKADDR_IN6)) {
    return {};
  }
  std::memcpy(&address, entry.src_addr, entry.src_addrlen);
  return numeric_address(address).host;
}

bool on_rdma_device(const fi_info& entry) {
  return std::string_view(entry.domain_attr->name).ends_with("-rdm");
}

std::string libfabric_text(const void* value, fi_type type) {
  std::array<char, 1024> text{};
  fi_tostr_r(text.data(), text.size(), value, type);
  return text.data();
}

}  // namespace weft::cli
