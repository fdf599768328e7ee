#pragma once

#include <mutex>
#include <vector>
#include "provider/cq/completion_queue.hpp"
#include "provider/cq/counter.hpp"

namespace weft::provider {

class PollSet final : public Object<PollSet, fid_poll> {
 public:
  explicit PollSet(Domain& domain);

 private:
  struct Member {
    struct fid* handle;
    Ref<CompletionQueue> queue;
    Ref<Counter> counter;

    bool is_ready() const { return queue ? queue->poll() : counter->poll(); }
  };

  int poll(void** contexts, int count);
  int add(struct fid* member, uint64_t flags);
  int remove(struct fid* member, uint64_t flags);

  static fi_ops_poll ops_;

  Ref<Domain> domain_;
  std::mutex mutex_;
  std::vector<Member> members_;
};

// 0 if the caller may now sleep on the descriptors of all of these.
int try_wait(Fabric& fabric, struct fid** handles, int count);

}  // namespace weft::provider
