#include "library/connection.hpp"

#include <pthread.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

namespace efa_model {
namespace {

unsigned fork_depth = 0;

[[gnu::constructor]] void count_forks() {
  pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
}

// A later line outranks an earlier one.
std::string describe_process(const char* host) {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  std::string lines = std::string("HOSTNAME=") + name.data() + "\n";
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view line = *variable;
    if (line.starts_with("EFA_MODEL_") && !line.starts_with(kSocketVariable)) {
      lines.append(line) += "\n";
    }
  }
  if (host != nullptr) lines.append("EFA_MODEL_HOST=").append(host);
  return lines;
}

}  // namespace

Connection::Connection(const char* host)
    : socket_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)), fork_depth_(fork_depth) {
  const char* name = getenv(kSocketVariable);
  if (name == nullptr) {
    fprintf(stderr, "efa-model: %s is not set: run this under efa-model\n", kSocketVariable);
    error_ = ENOSYS;
  } else if (!socket_ || attach_socket(socket_.get(), name, connect) != 0) {
    error_ = errno;
    perror("efa-model: cannot reach the device");
  } else {
    const Reply reply = call(Hello{to_text(describe_process(host))});
    error_ = reply.error;
    settings_ = reply.settings;
  }
}

bool Connection::refuses_child(const char* call) const {
  if (fork_depth_ == fork_depth) return false;
  report_misuse(std::string(call) + " in a forked child, on a context of its parent");
  return true;
}

Reply Connection::call(const Command& command, int descriptor, File* returned) {
  if (error_ != 0) return {.error = error_};
  const std::lock_guard guard(mutex_);
  Reply reply;
  int received = -1;
  if (!send_message(socket_.get(), &command, sizeof command, descriptor) ||
      !receive_message(socket_.get(), &reply, sizeof reply, received)) {
    return {.error = EIO};
  }
  if (returned != nullptr) *returned = File(received);
  return reply;
}

void Connection::ring_doorbell() {
  static const Command doorbell = Doorbell{};
  send_message(socket_.get(), &doorbell, sizeof doorbell, -1);
}

void report_misuse(const std::string& text) {
  Connection().call(ReportMisuse{to_text(text)});
}

}  // namespace efa_model

using namespace efa_model;

void efa_model_read_counters(efa_model_counters* counters) {
  *counters = Connection().call(ReadCounters{}).counters;
}

void efa_model_set_port(const char* host, int device, int up) {
  if (Connection(host).call(SetPort{static_cast<uint32_t>(device), up != 0}).error != 0) {
    report_misuse("efa_model_set_port on a device that does not exist");
  }
}

void efa_model_raise_event(int device, int event) {
  const RaiseEvent command{static_cast<uint32_t>(device), static_cast<ibv_event_type>(event)};
  if (Connection().call(command).error != 0) {
    report_misuse("efa_model_raise_event on a device that does not exist");
  }
}

void efa_model_settle() {
  Connection().call(Settle{});
}

long efa_model_take_misuses() {
  return Connection().call(TakeMisuses{}).number;
}
