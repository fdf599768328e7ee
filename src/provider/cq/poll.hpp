// Watching several queues and counters at once: wait sets, poll sets and fi_trywait.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "provider/core/fabric.hpp"
#include "provider/core/waitable.hpp"

namespace weft::provider {

class Domain;

// Its members share its sleeper.
class WaitSet final : public Object<WaitSet, fid_wait> {
 public:
  WaitSet(Fabric& fabric, const fi_wait_attr& attr);

  int control(int command, void* argument) {
    return control_sleeper(&sleeper_, kind_, command, argument);
  }

  void add(Waitable& member);
  void remove(Waitable& member);

  Sleeper& sleeper() { return sleeper_; }
  bool has_news();
  bool prepare_to_sleep();

 private:
  int wait(int milliseconds);

  static fi_ops_wait ops_;

  Use<Fabric> fabric_;
  fi_wait_obj kind_;
  Sleeper sleeper_;
  std::mutex mutex_;
  std::vector<Waitable*> members_;
};

class PollSet final : public Object<PollSet, fid_poll> {
 public:
  explicit PollSet(Domain& domain);
  ~PollSet();

 private:
  struct Member;

  int poll(void** contexts, int count);
  int add(struct fid* member, uint64_t flags);
  int remove(struct fid* member, uint64_t flags);

  static fi_ops_poll ops_;

  Use<Domain> domain_;
  std::mutex mutex_;
  std::vector<Member> members_;
};

// 0 if the caller may now sleep on the descriptors of all of these.
int try_wait(std::span<struct fid* const> fids);

}  // namespace weft::provider
