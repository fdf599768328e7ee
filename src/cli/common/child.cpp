#include "cli/common/child.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "cli/common/command.hpp"

namespace weft::cli {
namespace {

Descriptor adopt(int socket) {
  return Descriptor::open([socket] { return socket; });
}

[[noreturn]] void run_child(pid_t parent, int socket,
                            const std::function<void(FramedSocket&)>& body) {
  // Not SIGKILL, here and below: on SIGTERM the stock shm provider removes its files.
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(kExitFailure);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  try {
    FramedSocket channel(adopt(socket), "the parent process");
    body(channel);
  } catch (const std::exception&) {
    _exit(kExitFailure);  // The body reports over the channel: this is the channel's own failure.
  }
  _exit(kExitSuccess);
}

}  // namespace

Child::Child(std::string name, const std::function<void(FramedSocket&)>& body)
    : Child(std::move(name), start(body)) {}

Child::Child(std::string name, Forked forked)
    : FramedSocket(std::move(forked.socket), std::move(name)), id_(forked.id) {}

Child::Forked Child::start(const std::function<void(FramedSocket&)>& body) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) throw_errno("socketpair");
  Descriptor ours = adopt(ends[0]);

  // The child's end becomes a Descriptor only after the fork, which closes them all in the child.
  const pid_t parent = getpid();
  const pid_t id = fork();
  if (id == 0) run_child(parent, ends[1], body);
  const int cause = errno;
  ::close(ends[1]);
  if (id < 0) throw Error(cause, "fork: " + errno_text(cause));
  return {id, std::move(ours)};
}

Child::~Child() {
  close();
  for (const int signal : {SIGTERM, SIGKILL}) {
    if (ends_within(250ms)) return;
    kill(id_, signal);
  }
  ends_within(1s);
}

std::string Child::describe_end() {
  if (!ends_within(1s)) return FramedSocket::describe_end();
  const int status = status_.value_or(0);
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

bool Child::ends_within(Duration timeout) {
  const Time deadline = Clock::now() + timeout;
  while (!status_ && Clock::now() < deadline) {
    if (int status = 0; waitpid(id_, &status, WNOHANG) != 0) {
      status_ = status;
    } else {
      std::this_thread::sleep_for(1ms);
    }
  }
  return status_.has_value();
}

}  // namespace weft::cli
