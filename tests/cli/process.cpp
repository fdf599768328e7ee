#include "cli/process.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/time.hpp"

namespace weft::test {
namespace {

Descriptor memory_file() {
  return Descriptor::open([] { return memfd_create("output", MFD_CLOEXEC); });
}

std::string contents(const Descriptor& file) {
  std::string text;
  char block[4096];
  for (;;) {
    const ssize_t size = pread(file.get(), block, sizeof block, std::ssize(text));
    if (size <= 0) return text;
    text.append(block, size);
  }
}

std::vector<char*> pointers(const Words& words) {
  std::vector<char*> result;
  for (const std::string& word : words) result.push_back(const_cast<char*>(word.c_str()));
  result.push_back(nullptr);
  return result;
}

Words environment_with(Words variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto replaces = [&](const std::string& given) {
      return given.starts_with(text.substr(0, text.find('=') + 1));
    };
    if (std::ranges::none_of(variables, replaces) && !text.starts_with("FI_") &&
        !text.starts_with("OMPI_") && !text.starts_with("PMIX_") && !text.starts_with("MPIR_")) {
      variables.emplace_back(text);
    }
  }
  return variables;
}

}  // namespace

Process::Process(const Words& command, const Words& variables)
    : out_(memory_file()), err_(memory_file()) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err_.get(), STDERR_FILENO);
  const int error =
      posix_spawnp(&id_, command.front().c_str(), &actions, nullptr, pointers(command).data(),
                   pointers(environment_with(variables)).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Error(error, "cannot start " + command.front());
}

Process::~Process() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

std::string Process::await_err(const std::string& text) const {
  for (const Time end = Clock::now() + 1min; Clock::now() < end; std::this_thread::sleep_for(2ms)) {
    if (std::string err = contents(err_); holds(err, text)) return err;
  }
  throw Error(ETIMEDOUT, "never printed '" + text + "', only: " + contents(err_));
}

Outcome Process::finish() {
  for (const Time end = Clock::now() + 2min; Clock::now() < end; std::this_thread::sleep_for(2ms)) {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) != id_) continue;
    id_ = 0;
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents(out_),
            contents(err_)};
  }
  throw Error(ETIMEDOUT, "the command hangs, having printed: " + contents(err_));
}

Words weft(Words arguments) {
  arguments.insert(arguments.begin(), WEFT_COMMAND);
  return arguments;
}

Outcome run_weft(const Words& arguments, const Words& variables) {
  return Process(weft(arguments), variables).finish();
}

}  // namespace weft::test
