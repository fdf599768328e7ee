#pragma once

#include <mutex>

#include "ompi/core/endpoint.hpp"
#include "ompi/core/guard.hpp"

namespace weft::ompi {

// An MPI_Request whose class is T. It goes back to a pool, after T::let_go, once the program has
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
    if (opal_using_threads()) [[unlikely]]
      return drop_among_threads();
    if (--references_ != 0) return;
    clear();
    put_back();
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
      static_cast<T&>(*std::exchange(*handle, MPI_REQUEST_NULL)).drop_reference();
      return 0;
    };
  }
  ~PooledRequest() = default;

  // `make` and `activate` at once, for a program with one thread. Null if the pool is empty.
  static T* try_make_active() {
    T* request = unused;
    if (request == nullptr) return nullptr;
    unused = request->next_unused_;
    request->req_state = OMPI_REQUEST_ACTIVE;
    request->req_persistent = false;
    request->req_complete = REQUEST_PENDING;
    request->req_complete_cb = nullptr;
    request->req_status._cancelled = 0;
    request->references_ = 2;
    return request;
  }

  // Takes the engine's reference, which `complete` drops.
  void activate() {
    req_state = OMPI_REQUEST_ACTIVE;
    req_complete = REQUEST_PENDING;
    req_status._cancelled = 0;
    add_to(references_, 1);
  }

  void complete(int error) {
    req_status.MPI_ERROR = error;
    // Most requests have no callback, and the program has not freed them yet.
    if (opal_using_threads() || req_complete_cb != nullptr || references_ == 1 || error != 0)
        [[unlikely]]
      return complete_slowly();
    references_ -= 1;
    auto* waiter = static_cast<ompi_wait_sync_t*>(const_cast<void*>(req_complete));
    req_complete = REQUEST_COMPLETED;
    if (waiter != REQUEST_PENDING) waiter->count = waiter->count - 1;
  }

 private:
  [[gnu::noinline]] void complete_slowly() {
    ompi_request_complete(this, true);
    drop_reference();
  }

  [[gnu::noinline]] void drop_among_threads() {
    if (add_to(references_, -1) != 0) return;
    clear();
    const auto lock = lock_pool();
    put_back();
  }

  void clear() {
    OMPI_REQUEST_FINI(this);
    static_cast<T*>(this)->let_go();
  }

  void put_back() { next_unused_ = std::exchange(unused, static_cast<T*>(this)); }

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
