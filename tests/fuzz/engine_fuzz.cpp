// Any frames at an engine that has receives, sends, a read and a region waiting for them.
// The input is frames, each after a byte with its length.
#include <cstdlib>

#include "engine/bare_engine.hpp"

using namespace weft;
using namespace weft::engine;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const Settings settings = [] {
    Settings small = Settings::defaults();
    small.unexpected_limit = 100;
    return small;
  }();
  // Each is an allocation of its own, so the sanitizer sees any step outside one.
  std::vector<Frame> buffers{Frame(256), Frame(50),   Frame(5000), Frame(200),
                             Frame(300), Frame(5000), Frame(256)};
  RmaRegion writable;
  RmaRegion readable;
  BareEngine engine(settings);
  engine.capacity = 8;
  engine.expose(writable, buffers[0], 0, FI_REMOTE_READ | FI_REMOTE_WRITE);
  engine.expose(readable, buffers[6], 1, FI_REMOTE_READ);
  engine.receive(buffers[1], 0);
  engine.send(buffers[2], 0);
  engine.access(wire::Opcode::kRead, buffers[3], 0, 0);
  engine.receive(buffers[4], 0, 0, FI_MSG | FI_MULTI_RECV);

  ConstBytes input = std::as_bytes(std::span(data, size));
  try {
    while (!input.empty()) {
      const size_t length = std::min(static_cast<size_t>(input[0]), input.size() - 1);
      engine.take(Frame(input.data() + 1, input.data() + 1 + length));
      input = input.subspan(1 + length);
    }
    engine.receive(buffers[5], 0, ~uint64_t{0});
  } catch (const wire::Violation&) {
    // The connection ends, below.
  }
  engine.end_session();

  size_t outbound = 0;
  for (size_t i = 0; i < engine.completions.entries.size(); ++i) {
    if ((engine.completions.entries[i].flags & CompletionRouter::kOutbound) != 0) ++outbound;
  }
  if (outbound != 2 || buffers[6] != Frame(256)) std::abort();
  return 0;
}
