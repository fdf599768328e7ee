#include "base/log.hpp"

#include <atomic>
#include <exception>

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

}  // namespace weft::log
