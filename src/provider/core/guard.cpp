#include "provider/core/guard.hpp"

#include <new>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::provider {

int report_exception() {
  try {
    throw;
  } catch (const Error& error) {
    log::warn("{}", error.what());
    return -error.code();
  } catch (const std::bad_alloc&) {
    log::warn("out of memory");
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
    return -FI_EOTHER;
  }
  // Anything else, such as a thread being cancelled, goes on unwinding.
}

}  // namespace weft::provider
