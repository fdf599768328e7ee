#include "provider/cq/counter.hpp"

#include "base/error.hpp"

namespace weft::provider {
namespace {

constexpr auto kSuccesses = &engine::CounterValues::successes;
constexpr auto kFailures = &engine::CounterValues::failures;

}  // namespace

constinit fi_ops_cntr Counter::ops_{.size = sizeof(fi_ops_cntr),
                                    .read = read<kSuccesses>,
                                    .readerr = read<kFailures>,
                                    .add = kSlot<&Counter::add<kSuccesses>>,
                                    .set = kSlot<&Counter::set<kSuccesses>>,
                                    .wait = kSlot<&Counter::wait_for>,
                                    .adderr = kSlot<&Counter::add<kFailures>>,
                                    .seterr = kSlot<&Counter::set<kFailures>>};

Counter::Counter(Domain& domain, const fi_cntr_attr& attr, void* context)
    : Object(FI_CLASS_CNTR, context),
      Waitable(attr.wait_obj, attr.wait_set, domain.one_caller_at_a_time()),
      domain_(&domain) {
  ops = &ops_;
  if (attr.flags != 0) throw Error(FI_EINVAL, "a counter takes no flags");
  if (load<unsigned>(&attr.events) != FI_CNTR_EVENTS_COMP) {
    throw Error(FI_ENOSYS, "a counter counts only completions");
  }
  if (wait_object() != nullptr) values_.wakeup = &wait_object()->wakeup();
  join_wait_set();
}

Counter::~Counter() {
  leave_wait_set();
}

template <Counter::Field Which>
uint64_t Counter::read(fid_cntr* handle) {
  enter(handle, [](Counter& self) {
    engine::back_off(self.progress());
    return 0;
  });
  auto& self = static_cast<Counter&>(*handle);
  const uint64_t value = (self.values_.*Which).load();
  if (Which == kFailures) self.failures_known_.store(value);
  return value;
}

template <Counter::Field Which>
int Counter::add(uint64_t amount) {
  values_.*Which += amount;
  changed_by_caller(Which);
  return 0;
}

template <Counter::Field Which>
int Counter::set(uint64_t value) {
  (values_.*Which).store(value);
  changed_by_caller(Which);
  return 0;
}

void Counter::changed_by_caller(Field which) {
  const uint64_t value = (values_.*which).load();
  (told_to_pollers_.*which).store(value);
  if (which == kFailures) failures_known_.store(value);
  values_.changed();
}

int Counter::wait_for(uint64_t threshold, int milliseconds) {
  // A failure that the progress thread counted just before this call must end the wait too.
  const uint64_t failures_before = failures_known_.load();
  const auto reached = [&] { return values_.successes.load() >= threshold; };
  const auto over = [&] {
    progress();
    return reached() || values_.failures.load() != failures_before;
  };
  const Time deadline = deadline_in(milliseconds);
  // Callers wait on counters that have no wait object too. Then this spins.
  while (!(wait_object() != nullptr ? wait(deadline, over) : over())) {
    if (Clock::now() >= deadline) return -FI_ETIMEDOUT;
    engine::back_off(false);
  }
  if (reached()) return 0;
  failures_known_.store(values_.failures.load());
  return -FI_EAVAIL;
}

bool Counter::changed_since(engine::CounterValues& checkpoint) {
  progress();
  bool changed = false;
  for (const Field field : {kSuccesses, kFailures}) {
    const uint64_t value = (values_.*field).load();
    changed |= (checkpoint.*field).exchange(value) != value;
  }
  return changed;
}

}  // namespace weft::provider
