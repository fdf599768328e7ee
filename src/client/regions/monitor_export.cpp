#include "client/regions/monitor_export.hpp"

#include <rdma/fi_ext.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "memory/monitor.hpp"
#include "ofi/info.hpp"

namespace weft::client {
namespace {

using memory::Monitor;
using memory::Range;

// The import lasts until exit, since ending it leaves libfabric with no monitor at all, and any
// domain in the process may be using it. The monitor itself runs only between start and stop, which
// libfabric calls for its first cache and after its last.
class ExportedMonitor final : fid_mem_monitor, Monitor::Listener {
 public:
  void offer() {
    const std::lock_guard lock(mutex_);
    struct fid* cache = nullptr;
    if (imported_ || !can_watch() ||
        fi_open(ofi::kApiVersion, "mr_cache", nullptr, 0, 0, &cache, nullptr) != 0) {
      return;
    }
    fid.fclass = FI_CLASS_MEM_MONITOR;
    export_ops = &calls_;
    imported_ = fi_import_fid(cache, &fid, 0) == 0;
    fi_close(cache);
    if (imported_) std::atexit([] { instance().withdraw(); });
  }

  // Never destroyed: libfabric may close its domains after every static destructor has run.
  static ExportedMonitor& instance() {
    static auto* const only = new ExportedMonitor();
    return *only;
  }

 private:
  static bool can_watch() {
    try {
      return Monitor::shared() != nullptr;
    } catch (const Error&) {
      return false;
    }
  }

  void withdraw() {
    if (monitor_ == nullptr) fi_close(&fid);
  }

  int start() noexcept {
    try {
      std::shared_ptr<Monitor> monitor = Monitor::shared();
      monitor->add(*this);
      monitor_ = std::move(monitor);
      return 0;
    } catch (const std::exception&) {
      return -FI_ENOSYS;
    }
  }

  void stop() noexcept {
    monitor_->remove(*this);
    for (const auto& [begin, end] : std::exchange(watched_, {}))
      monitor_->unsubscribe({begin, end});
    monitor_.reset();
  }

  // libfabric 1.x never unsubscribes, so a range is counted once, and stays until the stop.
  int subscribe(Range range) noexcept {
    const Range pages = memory::pages_of(range);
    if (const int error = monitor_->subscribe(pages)) return -error;
    try {
      const std::lock_guard lock(watched_mutex_);
      if (!watched_.emplace(pages.begin, pages.end).second) monitor_->unsubscribe(pages);
      return 0;
    } catch (const std::bad_alloc&) {
      monitor_->unsubscribe(pages);
      return -FI_ENOMEM;
    }
  }

  void changed(Range range) noexcept override {
    import_ops->notify(this, range.address(), range.size());
  }

  static fi_ops_mem_monitor calls_;

  std::mutex mutex_;
  bool imported_ = false;
  std::shared_ptr<Monitor> monitor_;
  std::mutex watched_mutex_;
  std::set<std::pair<uintptr_t, uintptr_t>> watched_;
};

fi_ops_mem_monitor ExportedMonitor::calls_{
    .size = sizeof(fi_ops_mem_monitor),
    .start = [](fid_mem_monitor*) { return instance().start(); },
    .stop = [](fid_mem_monitor*) { instance().stop(); },
    .subscribe = [](fid_mem_monitor*, const void* address,
                    size_t size) { return instance().subscribe(Range::of(address, size)); },
    .unsubscribe = [](fid_mem_monitor*, const void*, size_t) {},
    .valid = [](fid_mem_monitor*, const void* address,
                size_t size) { return instance().monitor_->valid(Range::of(address, size)); }};

}  // namespace

void export_monitor() {
  if (get_env("FI_MR_CACHE_MONITOR").empty()) ExportedMonitor::instance().offer();
}

}  // namespace weft::client
