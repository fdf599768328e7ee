#include "client/regions/monitor_export.hpp"

#include <rdma/fi_ext.h>

#include <algorithm>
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
      return !memory::gpu_may_read_host_memory() && Monitor::shared() != nullptr;
    } catch (const Error&) {
      return false;
    }
  }

  void withdraw() {
    if (monitor_ == nullptr) fi_close(&fid);
  }

  int start() noexcept {
    try {
      monitor_ = Monitor::shared();
      monitor_->add(*this);
      return 0;
    } catch (const std::exception&) {
      monitor_.reset();
      return -FI_ENOSYS;
    }
  }

  void stop() noexcept {
    monitor_->remove(*this);
    for (const auto& [begin, end] : std::exchange(watched_, {}))
      monitor_->unsubscribe({begin, end});
    monitor_.reset();
  }

  // libfabric 1.x never unsubscribes, so a range is counted once, and stays until it changes.
  int subscribe(Range range) noexcept {
    const Range pages = memory::pages_of(range);
    const std::lock_guard lock(watched_mutex_);
    if (const int error = monitor_->subscribe(pages)) return -error;
    try {
      longest_ = std::max(longest_, pages.size());
      if (!watched_.emplace(pages.begin, pages.end).second) monitor_->unsubscribe(pages);
      return 0;
    } catch (const std::bad_alloc&) {
      monitor_->unsubscribe(pages);
      return -FI_ENOMEM;
    }
  }

  // libfabric drops every entry that overlaps a change, so those need no more watching.
  void forget(Range range) noexcept {
    const std::lock_guard lock(watched_mutex_);
    auto next = watched_.lower_bound({range.begin - std::min<uintptr_t>(range.begin, longest_), 0});
    while (next != watched_.end() && next->first < range.end) {
      const Range pages{next->first, next->second};
      next = pages.overlaps(range) ? watched_.erase(next) : std::next(next);
      if (pages.overlaps(range)) monitor_->unsubscribe(pages);
    }
  }

  void changed(Range range) noexcept override {
    forget(range);  // first, or a range that is subscribed to again would be lost
    import_ops->notify(this, range.address(), range.size());
  }

  static fi_ops_mem_monitor calls_;

  std::mutex mutex_;
  bool imported_ = false;
  std::shared_ptr<Monitor> monitor_;
  std::mutex watched_mutex_;
  std::set<std::pair<uintptr_t, uintptr_t>> watched_;
  size_t longest_ = 0;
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
