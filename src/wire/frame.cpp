#include "wire/frame.hpp"

namespace weft::wire {

void violation(const char* what) {
  throw Violation(what);
}

}  // namespace weft::wire
