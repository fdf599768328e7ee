#pragma once

#include <mutex>

#include "ompi/core/endpoint.hpp"
#include "ompi/core/guard.hpp"

namespace weft::ompi {

// An MPI_Request whose class is T. It goes back to a pool, after T::clear, once the program has
// freed it and the engine has finished with it. Its members keep their memory for the next use.
template <class T>
class PooledRequest : public ompi_request_t, public Completable {
 public:
  // The caller has the one reference.
  static T& make(bool persistent) {
    T& request = take();
    OMPI_REQUEST_INIT(&request, persistent);
    request.references_ = 1;
    return request;
  }

  void drop_reference() {
    if (add_to(references_, -1) != 0) return;
    T& self = static_cast<T&>(*this);
    OMPI_REQUEST_FINI(&self);
    self.clear();
    const auto lock = lock_pool();
    next_unused_ = std::exchange(unused, &self);
  }

  // Throws MpiError.
  void wait_and_free(ompi_status_public_t* status = MPI_STATUS_IGNORE) {
    if (opal_using_threads()) [[unlikely]] {
      ompi_request_wait_completion(this);
    } else {
      Endpoint::get().wait_until([this] { return REQUEST_COMPLETE(this); });
    }
    if (status != MPI_STATUS_IGNORE) {
      status->MPI_SOURCE = req_status.MPI_SOURCE;
      status->MPI_TAG = req_status.MPI_TAG;
      status->_ucount = req_status._ucount;
      status->_cancelled = 0;
    }
    const int error = req_status.MPI_ERROR;
    drop_reference();
    check(error);
  }

 protected:
  explicit PooledRequest(ompi_request_type_t type) {
    ompi_request_t* base = this;
    OBJ_CONSTRUCT(base, ompi_request_t);
    req_type = type;
    req_free = [](ompi_request_t** handle) {
      static_cast<T*>(std::exchange(*handle, MPI_REQUEST_NULL))->drop_reference();
      return 0;
    };
  }
  ~PooledRequest() = default;

  // Takes the engine's reference, which `complete` drops.
  void activate() {
    req_state = OMPI_REQUEST_ACTIVE;
    req_complete = REQUEST_PENDING;
    req_status._cancelled = 0;
    add_to(references_, 1);
  }

  void complete(int error) {
    req_status.MPI_ERROR = error;
    ompi_request_complete(this, true);
    drop_reference();
  }

 private:
  static std::unique_lock<std::mutex> lock_pool() {
    static constinit std::mutex mutex;
    return opal_using_threads() ? std::unique_lock(mutex) : std::unique_lock<std::mutex>();
  }

  static T& take() {
    const auto lock = lock_pool();
    if (unused == nullptr) [[unlikely]]
      return allocate();
    return *std::exchange(unused, unused->next_unused_);
  }

  [[gnu::noinline]] static T& allocate() { return *new T; }

  static inline T* unused = nullptr;

  int32_t references_ = 0;
  T* next_unused_ = nullptr;
};

}  // namespace weft::ompi
