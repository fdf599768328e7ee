#include "ompi/core/guard.hpp"

#include <new>

#include "base/log.hpp"
#include "ompi/core/open_mpi.hpp"

namespace weft::ompi {

int error_of_exception() noexcept {
  try {
    throw;
  } catch (const MpiError& error) {
    return error.code;
  } catch (const std::bad_alloc&) {
    return MPI_ERR_NO_MEM;
  } catch (const std::exception& error) {
    log::alert("{}", error.what());
    return MPI_ERR_OTHER;
  }
}

}  // namespace weft::ompi
