#include "memory/device/runtimes.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <mutex>

#include "base/error.hpp"
#include "base/log.hpp"
#include "memory/device/library.hpp"

namespace weft::memory::device {
namespace {

#if __has_include(<level_zero/ze_api.h>)
constexpr auto* kMakeLevelZero = make_level_zero;
#else
constexpr decltype(&make_level_zero) kMakeLevelZero = nullptr;
#endif

// Both in the order of kVendors.
constexpr std::array kMakers{make_cuda, kMakeLevelZero, make_rocr};
constinit std::array<std::atomic<Runtime*>, kVendors.size()> runtimes{};

constinit std::atomic<uint64_t> loads_seen = 0;

size_t place_of(const Vendor& vendor) {
  return static_cast<size_t>(find_vendor(vendor.iface) - kVendors.data());
}

void adopt(size_t place, void* handle) {
  static constinit std::mutex mutex;
  std::unique_ptr<Runtime> runtime = kMakers[place](handle);
  note_presence();
  const std::lock_guard lock(mutex);
  if (runtimes[place] == nullptr) runtimes[place] = runtime.release();
}

// By file name without the version, since some frameworks bring a copy of their own.
std::array<std::string, kVendors.size()> find_loaded_files() {
  using Files = std::array<std::string, kVendors.size()>;
  const auto look = [](dl_phdr_info* info, size_t /*size*/, void* result) {
    const std::string_view path = info->dlpi_name;
    for (size_t place = 0; place < kVendors.size(); ++place) {
      const std::string_view library = kVendors[place].library;
      std::string& file = (*static_cast<Files*>(result))[place];
      if (file.empty() &&
          path.substr(path.rfind('/') + 1).starts_with(library.substr(0, library.rfind('.')))) {
        file = path;
      }
    }
    return 0;
  };
  Files files;
  dl_iterate_phdr(look, &files);
  return files;
}

// No lock is held over dlopen: its own may be held by a thread that is on its way here.
void catch_up() {
  const uint64_t loads = libraries_ever_loaded();
  if (loads == loads_seen) return;
  const auto files = find_loaded_files();
  for (size_t place = 0; place < files.size(); ++place) {
    if (files[place].empty() || kMakers[place] == nullptr || runtimes[place] != nullptr) continue;
    if (void* handle = dlopen(files[place].c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
      adopt(place, handle);
      log::info("the process has loaded {}: buffers may be its devices'", files[place]);
    }
  }
  note_absence(loads);
  loads_seen = loads;
}

}  // namespace

const Vendor* find_vendor(unsigned iface) {
  for (const Vendor& vendor : kVendors) {
    if (static_cast<unsigned>(vendor.iface) == iface) return &vendor;
  }
  return nullptr;
}

Runtime* loaded_runtime(const Vendor& vendor) {
  catch_up();
  return runtimes[place_of(vendor)];
}

Runtime& open_runtime(const Vendor& vendor) {
  if (kMakers[place_of(vendor)] == nullptr) {
    throw Error(ENODEV, fmt::format("Weft was built without the headers of {}", vendor.name));
  }
  if (loaded_runtime(vendor) == nullptr) {
    void* handle = dlopen(vendor.library, RTLD_NOW);
    if (handle == nullptr) {
      throw Error(ENODEV, fmt::format("no {} runtime: {}", vendor.name, dlerror()));
    }
    adopt(place_of(vendor), handle);
  }
  Runtime& runtime = *runtimes[place_of(vendor)];
  try {
    runtime.initialize();
  } catch (const Error& error) {
    throw Error(ENODEV, fmt::format("no {} device: {}", vendor.name, error.what()));
  }
  if (runtime.device_count() == 0) throw Error(ENODEV, fmt::format("no {} device", vendor.name));
  return runtime;
}

Runtime& open_any_runtime() {
  std::string reasons;
  for (const Vendor& vendor : kVendors) {
    try {
      return open_runtime(vendor);
    } catch (const Error& error) {
      reasons += fmt::format("{}{}", reasons.empty() ? "" : "; ", error.what());
    }
  }
  throw Error(ENODEV, "found no GPU: " + reasons);
}

std::optional<Allocation> describe(const void* address) {
  catch_up();
  std::optional<Allocation> pinned;
  for (Runtime* runtime : runtimes) {
    if (runtime == nullptr) continue;
    const std::optional<Allocation> allocation = runtime->describe(address);
    if (allocation && allocation->kind != Kind::kHost) return allocation;
    if (allocation) pinned = allocation;
  }
  return pinned;
}

void check_extent(const Allocation& allocation, const void* address, size_t size) {
  const auto first = reinterpret_cast<uintptr_t>(address);
  // Memory that the program maps by itself, which has no ids, may be one buffer and several
  // allocations. Any other neighbour is there by chance.
  std::optional<Allocation> last = allocation;
  while (last && size > last->range.end - first) {
    const uintptr_t next = last->range.end;
    last = last->id == 0 ? describe(reinterpret_cast<const void*>(next)) : std::nullopt;
    if (last && (last->id != 0 || last->device != allocation.device || last->range.end <= next)) {
      last.reset();
    }
  }
  if (last) return;
  throw Error(EINVAL, fmt::format("{} bytes at {} run past the end of its allocation, which has {} "
                                  "from there on",
                                  size, address, allocation.range.end - first));
}

void* recognise(void* address, size_t size) {
  if (size == 0) return address;
  const std::optional<Allocation> allocation = describe(address);
  if (!allocation || allocation->kind == Kind::kHost) return address;
  check_extent(*allocation, address, size);
  return allocation->device->mark(address);
}

}  // namespace weft::memory::device
