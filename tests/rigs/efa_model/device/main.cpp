// efa-model -- COMMAND: runs the command with the model's libraries, and is their device.
//
// This process only waits. Its child is the device, the command's parent and, where namespaces are
// allowed, the first process of one, whose end takes every other with it.
#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.hpp"
#include "base/random.hpp"
#include "device/driver.hpp"
#include "device/isolation.hpp"
#include "device/variables.hpp"

namespace efa_model {
namespace {

constexpr int kBadUsage = 2;
constexpr int kMisuse = 70;
constexpr const char* kUsage = R"(usage: efa-model [--counters] -- COMMAND [ARGUMENT...]

Runs the command on a model of the EFA device, and returns its exit status, or 70 if it succeeded
but misused the device. --counters prints what the device carried.
docs/internals/efa-model.md lists the EFA_MODEL_* variables, such as
RDMA=none|read|write, DEVICES=N, HOST=NAME|process and SEED=N.
)";

struct Options {
  char** command = nullptr;
  bool prints_counters = false;
};

void prepend(const char* name, const std::string& value) {
  const char* old = getenv(name);
  setenv(name, (old == nullptr || *old == '\0' ? value : value + ":" + old).c_str(), 1);
}

int exit_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

// A fork whose child is killed when its parent ends.
pid_t fork_dependent() {
  const File parent(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  const pid_t child = fork();
  if (child < 0) weft::throw_errno("fork");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  pollfd ended{parent.get(), POLLIN};
  if (poll(&ended, 1, 0) == 1) _exit(1);
  return 0;
}

File listen_at(const std::string& name) {
  File listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (attach_socket(listener.get(), name, bind) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    weft::throw_errno("listening at " + name);
  }
  if (name[0] != '@') chmod(name.c_str(), ACCESSPERMS);  // the command may change its user
  setenv(kSocketVariable, name.c_str(), 1);
  return listener;
}

[[noreturn]] void execute(char** command) {
  // Preloading outranks the RPATH of conda-forge's libraries, and dlopen then finds the model's
  // libraries already loaded.
  prepend("LD_PRELOAD", EFA_MODEL_FOLDER "/libibverbs.so.1:" EFA_MODEL_FOLDER "/libefa.so.1");
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  prepend("LSAN_OPTIONS", "print_suppressions=0:suppressions=" EFA_MODEL_LEAKS);
  setenv("SYSFS_PATH", EFA_MODEL_SYSFS, 1);
  execvp(command[0], command);
  const int error = errno;
  fmt::print(stderr, "efa-model: cannot run {}: {}\n", command[0], weft::errno_text(error));
  _exit(error == ENOENT ? 127 : 126);
}

// Hardware does not wait for a core, though every core may be busy polling it.
void run_promptly() {
  prctl(PR_SET_TIMERSLACK, 1);
  setpriority(PRIO_PROCESS, 0, PRIO_MIN);
  const sched_param priority{1};
  sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &priority);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

void print_counters(const efa_model_counters& totals) {
  fmt::print(stderr,
             "efa-model: sends={} inline_sends={} send_bytes={} reads={} read_bytes={} writes={} "
             "write_bytes={} receiver_not_ready={} error_completions={} registrations={}\n",
             totals.sends, totals.inline_sends, totals.send_bytes, totals.reads, totals.read_bytes,
             totals.writes, totals.write_bytes, totals.receiver_not_ready, totals.error_completions,
             totals.registrations);
}

int be_device(const Options& options, bool isolated, uint64_t seed) {
  if (isolated) furnish_namespaces(EFA_MODEL_FOLDER "/run");
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // Yama lets only an ancestor reach a process's memory
  Driver driver(listen_at(isolated ? EFA_MODEL_FOLDER "/run/socket"
                                   : fmt::format("@efa-model-{:x}", weft::random_u64())),
                own_variables(), seed);

  sigset_t children;
  sigset_t inherited;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  sigprocmask(SIG_BLOCK, &children, &inherited);
  const File signals(signalfd(-1, &children, SFD_CLOEXEC));
  const pid_t child = fork_dependent();
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &inherited, nullptr);
    execute(options.command);
  }
  signal(SIGPIPE, SIG_IGN);
  run_promptly();

  for (;;) {
    driver.serve(signals.get());
    signalfd_siginfo ignored{};
    std::ignore = read(signals.get(), &ignored, sizeof ignored);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended != child) continue;
      if (options.prints_counters) print_counters(driver.counters());
      if (status != 0 || driver.misuses() == 0) return exit_status(status);
      fmt::print(stderr, "efa-model: the device was misused {} times\n", driver.misuses());
      return kMisuse;
    }
  }
}

int run(const Options& options) {
  parse_settings(own_variables(), 0);
  const uint64_t seed = choose_seed();
  const bool isolated = enter_namespaces();
  fmt::print(stderr, "efa-model: EFA_MODEL_SEED={}{}\n", seed,
             isolated ? "" : " (namespaces are denied here, so the network is the host's)");
  const pid_t device = fork_dependent();
  if (device == 0) return be_device(options, isolated, seed);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(device, &status, 0));
  _exit(exit_status(status));  // a leak checker could not start its thread in the dead namespace
}

}  // namespace
}  // namespace efa_model

int main(int count, char** arguments) {
  using namespace efa_model;
  const auto is = [&](int index, std::string_view word) {
    return index < count && arguments[index] == word;
  };
  if (is(1, "--help")) return fputs(kUsage, stdout) < 0 ? 1 : 0;
  const int separator = is(1, "--counters") ? 2 : 1;
  if (!is(separator, "--") || separator + 1 == count) {
    fputs(kUsage, stderr);
    return kBadUsage;
  }
  try {
    return run({.command = arguments + separator + 1, .prints_counters = separator == 2});
  } catch (const std::exception& error) {
    fprintf(stderr, "efa-model: %s\n", error.what());
    return kBadUsage;
  }
}
