#include "cli/common/capture.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <list>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/common/child.hpp"

namespace weft::cli {
namespace {

// Not a Descriptor, which a child would close.
class OutputFile {
 public:
  OutputFile() : fd_(memfd_create("output", MFD_CLOEXEC)) {
    if (fd_ < 0) throw_errno("memfd_create");
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { ::close(fd_); }

  void redirect(int stream) const { dup2(fd_, stream); }
  std::string read() const { return read_file(fmt::format("/proc/self/fd/{}", fd_)); }

 private:
  int fd_;
};

struct RunningCommand {
  explicit RunningCommand(const Strings& command)
      : child(command.front(), [&](FramedSocket& /*parent*/) {
          dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
          output.redirect(STDOUT_FILENO);
          errors.redirect(STDERR_FILENO);
          try {
            execute(command);
          } catch (const Error& error) {
            fmt::print(stderr, "{}\n", error.what());
          }
        }) {}

  OutputFile output;
  OutputFile errors;
  Child child;
};

}  // namespace

std::vector<Captured> capture_all(const std::vector<Strings>& commands, Duration timeout) {
  constexpr size_t kMostAtOnce = 128;  // each takes three descriptors
  std::vector<Captured> results;
  while (results.size() < commands.size()) {
    std::list<RunningCommand> batch;
    for (size_t i = results.size(); i < commands.size() && batch.size() < kMostAtOnce; ++i) {
      batch.emplace_back(commands[i]);
    }
    const Time deadline = Clock::now() + timeout;
    for (RunningCommand& one : batch) {
      const bool in_time = one.child.ends_within(std::max<Duration>(deadline - Clock::now(), 2ms));
      results.push_back({one.output.read(), one.errors.read(), in_time});
    }
  }
  return results;
}

void execute(Strings command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  const int cause = errno;
  throw Error(cause, fmt::format("cannot run '{}': {}", command.front(), errno_text(cause)));
}

}  // namespace weft::cli
