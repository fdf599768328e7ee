#include "library/faults.hpp"

#include <cstring>

#include "library/objects.hpp"

namespace efa_model {
namespace {

class Countdown {
 public:
  void arm(long count, int code) {
    code_ = code;
    left_ = count;
  }
  // The fault's code if this event is the one, and otherwise 0.
  int step() { return left_ > 0 && --left_ == 0 ? code_.load() : 0; }
  bool armed() const { return left_ > 0; }

 private:
  std::atomic<long> left_;
  std::atomic<int> code_;
};

Countdown failing_call;
std::atomic<const char*> counted_call = nullptr;  // null: all of them
Countdown failing_send;
Countdown failing_receive;
Countdown failing_port;
Countdown failing_poll;
std::atomic<const char*> failed_call;

}  // namespace

void arm_faults(const Settings& settings) {
  static std::atomic<pid_t> armed_in;
  if (armed_in.exchange(getpid()) == getpid()) return;
  const auto status = static_cast<int>(settings.fail_status);
  if (settings.fail_call != 0) failing_call.arm(settings.fail_call, EIO);
  if (settings.fail_send != 0) failing_send.arm(settings.fail_send, status);
  if (settings.fail_receive != 0) failing_receive.arm(settings.fail_receive, status);
  if (settings.port_down != 0) failing_port.arm(settings.port_down, 1);
}

int call_error(const char* call, ibv_context* context) {
  if (context != nullptr && Context::of(context).connection.refuses_child(call)) return EPERM;
  if (const char* only = counted_call; only != nullptr && std::strcmp(only, call) != 0) return 0;
  const int error = failing_call.step();
  if (error != 0) failed_call = call;
  return error;
}

int poll_error() {
  return failing_poll.step();
}

void inject_faults(SendWork& work) {
  work.injected = static_cast<Status>(failing_send.step());
  work.takes_port_down = failing_port.step() != 0;
}

void inject_faults(ReceiveWork& work) {
  work.injected = static_cast<Status>(failing_receive.step());
}

}  // namespace efa_model

using namespace efa_model;

long efa_model_live_objects() {
  return live_objects;
}

void efa_model_fail_call(long n, int error) {
  failed_call = counted_call = nullptr;
  failing_call.arm(n, error);
}

void efa_model_fail_next(const char* call, int error) {
  failed_call = nullptr;
  counted_call = call;
  failing_call.arm(1, error);
}

const char* efa_model_failed_call() {
  return failed_call;
}

int efa_model_fault_is_pending() {
  return failing_send.armed() || failing_receive.armed() ? 1 : 0;
}

void efa_model_fail_poll(int error) {
  failing_poll.arm(1, error);
}

void efa_model_fail_send(long n, int status) {
  failing_send.arm(n, status);
}

void efa_model_fail_receive(long n, int status) {
  failing_receive.arm(n, status);
}
