#include "base/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <exception>

#include "base/signals.hpp"

namespace weft::log {
namespace {

std::atomic<const Sink*> current_sink;

}  // namespace

void set_sink(const Sink* sink) {
  current_sink.store(sink);
}

void write(Level level, fmt::string_view format, fmt::format_args args) noexcept {
  const Sink* sink = current_sink.load();
  if (sink == nullptr || !sink->enabled(level)) return;
  try {
    sink->write(level, fmt::vformat(format, args));
  } catch (const std::exception&) {
    // Out of memory: losing a line is better than failing the caller.
  }
}

// Allocates nothing, and makes one write, since the ranks of a job share the stream.
void print_line(fmt::string_view format, fmt::format_args args) noexcept {
  std::array<char, 1024> line;
  char* end = std::copy_n("weft: ", 6, line.data());
  try {
    end = fmt::vformat_to_n(end, line.size() - 7, format, args).out;
  } catch (const std::exception&) {
    end = std::copy_n("out of memory", 13, end);
  }
  *end++ = '\n';
  // A closed pipe or a file at its size limit raises a signal that would end the process.
  const SignalsBlocked blocked;
  if (::write(STDERR_FILENO, line.data(), static_cast<size_t>(end - line.data())) >= 0) return;
  sigset_t raised;
  sigemptyset(&raised);
  if (errno == EPIPE || errno == EFBIG) sigaddset(&raised, errno == EPIPE ? SIGPIPE : SIGXFSZ);
  const timespec no_wait{};
  sigtimedwait(&raised, nullptr, &no_wait);
}

}  // namespace weft::log
