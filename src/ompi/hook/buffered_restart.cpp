#include "ompi/hook/buffered_restart.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "ompi/core/opal_threads.hpp"

// After what stands in for the headers that it includes.
#include <ompi/mca/hook/hook.h>

namespace weft::ompi {
namespace {

constexpr int kBufferedMode = 2;
constexpr int kOutOfResource = -2;

// Less than btl/ofi's eager limit by any header. A shorter send keeps its handle, which the program
// may have copied.
constexpr int64_t kSurelyEager = 4000;

// Places in mca_pml_base_module_t. Version 5 has one more function before both.
constexpr size_t kSendInitSlot = 9;
constexpr size_t kStartSlot = 14;

// Where a request keeps its start function depends on the build, but is within this many words.
constexpr size_t kRequestWords = 24;

struct Arguments {
  const void* address;
  size_t count;
  void* type;
  int to;
  int tag;
  void* comm;
  bool started = false;
};

int (*ob1_send_init)(const void*, size_t, void*, int, int, int, void*, void**) = nullptr;
int (*ob1_start)(size_t, void**) = nullptr;
int (*free_request)(void**) = nullptr;
int (*type_size)(void*, int64_t*) = nullptr;

// By request. Open MPI pools those, so an entry and the start function outlast the send.
std::mutex buffered_mutex;
std::map<void*, Arguments> buffered;

int start(size_t count, void** requests);

int send_init(const void* address, size_t count, void* type, int to, int tag, int mode, void* comm,
              void** request) {
  if (const int error = ob1_send_init(address, count, type, to, tag, mode, comm, request))
    return error;
  int64_t size = 0;
  if (mode == kBufferedMode) type_size(type, &size);
  const std::lock_guard lock(buffered_mutex);
  buffered.erase(*request);
  if (size * static_cast<int64_t>(count) <= kSurelyEager) return 0;
  try {
    buffered.emplace(*request, Arguments{address, count, type, to, tag, comm});
  } catch (const std::bad_alloc&) {
    return kOutOfResource;
  }
  const std::span words(static_cast<void**>(*request), kRequestWords);
  const auto slot = std::ranges::find(words, reinterpret_cast<void*>(ob1_start));
  if (slot != words.end()) *slot = reinterpret_cast<void*>(start);
  return 0;
}

// Returns the arguments of a long buffered send that has been started before.
std::optional<Arguments> note_start(void* request) {
  const std::lock_guard lock(buffered_mutex);
  const auto found = buffered.find(request);
  if (found == buffered.end() || !std::exchange(found->second.started, true)) return std::nullopt;
  return found->second;
}

int start(size_t count, void** requests) {
  for (void*& request : std::span(requests, count)) {
    const std::optional<Arguments> send = note_start(request);
    if (!send) continue;
    void* other = nullptr;
    if (const int error = send_init(send->address, send->count, send->type, send->to, send->tag,
                                    kBufferedMode, send->comm, &other)) {
      return error;
    }
    std::swap(request, other);
    note_start(request);
    free_request(&other);
  }
  return ob1_start(count, requests);
}

}  // namespace

void renew_buffered_sends_of_ob1(void* libmpi) {
  const auto* selected =
      static_cast<const mca_base_component_t*>(dlsym(libmpi, "mca_pml_base_selected_component"));
  auto* table = static_cast<void**>(dlsym(libmpi, "mca_pml"));
  if (selected == nullptr || table == nullptr ||
      std::string_view(selected->mca_component_name) != "ob1") {
    return;
  }
  const std::pair version(selected->mca_component_major_version,
                          selected->mca_component_minor_version);
  if (version != std::pair(4, 1) && version != std::pair(5, 0)) return;
  if (version.first == 5) ++table;
  free_request = reinterpret_cast<decltype(free_request)>(dlsym(libmpi, "PMPI_Request_free"));
  type_size = reinterpret_cast<decltype(type_size)>(dlsym(libmpi, "PMPI_Type_size_x"));
  ob1_start = reinterpret_cast<decltype(ob1_start)>(table[kStartSlot]);
  ob1_send_init = reinterpret_cast<decltype(ob1_send_init)>(
      std::exchange(table[kSendInitSlot], reinterpret_cast<void*>(send_init)));
}

}  // namespace weft::ompi
