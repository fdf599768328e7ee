#pragma once

#include <string>

#include "provider/core/domain.hpp"

namespace weft::provider {

// Each worker writes its own stream under its own lock, and a read visits them in turn. The queue
// never overflows: its size is only a hint.
class CompletionQueue final : public Object<CompletionQueue, fid_cq>, public Waitable {
 public:
  CompletionQueue(Domain& domain, fi_cq_attr& attr, void* context);
  ~CompletionQueue();

  using Waitable::control;

  Domain& domain() const { return *domain_; }
  bool is_ready() override { return poll() || take_signal(); }

  // For a poll set: makes progress, and says whether there is an entry.
  bool poll();

 private:
  // Calls `take(source)` on each source, under its worker's lock, until that returns true.
  template <class Take>
  void visit_streams(Take take);

  template <class Entry>
  ssize_t read_from(void* entries, size_t count, fi_addr_t* sources);
  template <class Entry>
  ssize_t read(void* entries, size_t count) {
    return read_from<Entry>(entries, count, nullptr);
  }
  template <class Entry>
  ssize_t wait_from(void* entries, size_t count, fi_addr_t* sources, const void* condition,
                    int milliseconds);
  template <class Entry>
  ssize_t wait_and_read(void* entries, size_t count, const void* condition, int milliseconds) {
    return wait_from<Entry>(entries, count, nullptr, condition, milliseconds);
  }

  [[gnu::cold, gnu::noinline]] ssize_t announce_failure(engine::CompletionStream& stream) const;
  ssize_t read_error(fi_cq_err_entry* entry, uint64_t flags);
  void write_error(const engine::Completion& completion, engine::Failure& failure,
                   fi_cq_err_entry& entry);
  bool has_entries();
  bool take_signal() { return signal_pending_.load() && signal_pending_.exchange(false); }
  int signal();
  static const char* error_text(fid_cq* handle, int code, const void* data, char* text,
                                size_t size);

  template <class Entry>
  static fi_ops_cq ops_;

  Ref<Domain> domain_;
  // Open MPI's mtl/ofi crashes on an error entry with no context, and its btl/ofi ignores one. In a
  // process that an MPI launcher started, the read of a queue in either's format fails with that
  // entry's error instead, and MPI aborts.
  const bool needs_contexts_;
  size_t first_source_ = 0;  // rotates, so that a busy endpoint cannot hide the others
  std::string last_error_;
  std::atomic<uint64_t> signals_ = 0;
  std::atomic<bool> signal_pending_ = false;
};

}  // namespace weft::provider
