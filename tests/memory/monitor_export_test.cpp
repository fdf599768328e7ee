// libweft's monitor, as libfabric sees it. This file stands in for libfabric's cache.
#include "client/regions/monitor_export.hpp"

#include <rdma/fi_ext.h>

#include <atomic>

#include "memory/userfaultfd.hpp"
#include "memory/watched_memory.hpp"

namespace {

fid_mem_monitor* imported = nullptr;
std::atomic<int> notices;

fi_ops_mem_notify notify_calls{.size = sizeof notify_calls,
                               .notify = [](fid_mem_monitor*, const void*, size_t) {
                                 ++notices;
                                 notices.notify_all();
                               }};

fi_ops cache_calls{.size = sizeof cache_calls,
                   .close = [](fid*) { return 0; },
                   .bind =
                       [](fid*, fid* monitor, uint64_t) {
                         imported = reinterpret_cast<fid_mem_monitor*>(monitor);
                         imported->import_ops = &notify_calls;
                         return 0;
                       }};

}  // namespace

int fi_open(uint32_t, const char*, void*, size_t, uint64_t, fid** opened, void*) {
  static fid cache{.ops = &cache_calls};
  *opened = &cache;
  return 0;
}

namespace weft::memory {
namespace {

using MonitorExport = WithMonitor;

// ThreadSanitizer lets no thread start after a fork of several threads.
#ifndef __SANITIZE_THREAD__
TEST_F(MonitorExport, StopsWatchingWhatLibfabricHasDropped) {
  SKIP_UNLESS_ROOT();
  expect_in_child([] {
    set_up_host({.has_gpu = false});
    client::export_monitor();
    ASSERT_NE(imported, nullptr);
    ASSERT_EQ(imported->export_ops->start(imported), 0);
    const Pages pages(4);
    const Range cached = pages.at(1, 2);
    ASSERT_EQ(imported->export_ops->subscribe(imported, cached.address(), cached.size()), 0);
    const Userfaultfd other;
    EXPECT_EQ(other.watch(pages.all()), EBUSY);
    discard(pages.at(2));
    notices.wait(0);
    EXPECT_EQ(other.watch(pages.all()), 0);
  });
}
#endif

TEST_F(MonitorExport, IsNotOfferedBesideAGpu) {
  SKIP_UNLESS_ROOT();
  expect_in_child([] {
    set_up_host({.has_gpu = true});
    client::export_monitor();
    EXPECT_EQ(imported, nullptr);
  });
}

}  // namespace
}  // namespace weft::memory
