#pragma once

#include "provider/core/domain.hpp"

namespace weft::provider {

class Counter final : public Object<Counter, fid_cntr>, public Waitable {
 public:
  Counter(Domain& domain, const fi_cntr_attr& attr, void* context);
  ~Counter();

  using Waitable::control;

  Domain& domain() const { return *domain_; }
  engine::CounterValues& values() { return values_; }

  // Whether either value has changed since the same method last ran. `poll` is for poll sets.
  bool is_ready() override { return changed_since(told_to_waiters_); }
  bool poll() { return changed_since(told_to_pollers_); }

 private:
  using Field = std::atomic<uint64_t> engine::CounterValues::*;

  template <Field Which>
  static uint64_t read(fid_cntr* handle);
  template <Field Which>
  int add(uint64_t amount);
  template <Field Which>
  int set(uint64_t value);
  void changed_by_caller(Field which);
  bool changed_since(engine::CounterValues& checkpoint);
  int wait_for(uint64_t threshold, int milliseconds);

  static fi_ops_cntr ops_;

  Ref<Domain> domain_;
  engine::CounterValues values_;
  engine::CounterValues told_to_waiters_;
  engine::CounterValues told_to_pollers_;
  std::atomic<uint64_t> failures_known_ = 0;  // to the caller
};

}  // namespace weft::provider
