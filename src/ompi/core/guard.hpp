// No exception may reach Open MPI, which is C.
#pragma once

#include <exception>

namespace weft::ompi {

// A call that the program got wrong. `code` is an MPI error class.
struct MpiError : std::exception {
  explicit MpiError(int error_class) : code(error_class) {}
  int code;
};

// Returns the error for the exception that is being handled, and prints its cause unless the error
// class says it all.
[[gnu::cold]] int error_of_exception() noexcept;

// `Guarded<f>::call` is `f`, which returns nothing, as a function that returns an error.
template <auto Function>
struct Guarded;

template <class... Args, void (*Function)(Args...)>
struct Guarded<Function> {
  static int call(Args... args) noexcept {
    try {
      Function(args...);
      return 0;
    } catch (const std::exception&) {
      return error_of_exception();
    }
  }
};

// For the result of a call to Open MPI.
inline void check(int result) {
  if (result != 0) throw MpiError(result);
}

}  // namespace weft::ompi
