#include "ompi/osc/epochs.hpp"

#include <numeric>

#include "ompi/core/guard.hpp"
#include "ompi/osc/lock.hpp"

namespace weft::ompi {
namespace {

// Of empty messages on the window's own communicator.
constexpr int kPostTag = 1;
constexpr int kCompleteTag = 2;

void require(bool fits) {
  if (!fits) throw MpiError(MPI_ERR_RMA_SYNC);
}

}  // namespace

void Epochs::access_unlocked(int rank) {
  if (lock_on_all_ != Lock::kShared)
    return require(lock_on_all_ != Lock::kNone || fenced_ || started_);
  const std::lock_guard lock(taken_mutex_);
  if (lock_on(rank) != Lock::kNone) return;
  taken_for_all_.push_back(rank);
  acquire(rank, Lock::kShared);
}

void Epochs::fence(int assertions) {
  require(!passive() && !started_ && !posted_);
  window_.quiesce();
  fenced_ = (assertions & MPI_MODE_NOSUCCEED) == 0;
}

std::vector<int> Epochs::ranks_of(ompi_group_t& group) const {
  std::vector<int> own(static_cast<size_t>(ompi_group_size(&group)));
  std::iota(own.begin(), own.end(), 0);
  std::vector<int> ranks(own.size());
  check(ompi_group_translate_ranks(&group, ompi_group_size(&group), own.data(),
                                   window_.comm().c_local_group, ranks.data()));
  if (std::ranges::count(ranks, MPI_UNDEFINED) != 0) throw MpiError(MPI_ERR_GROUP);
  return ranks;
}

void Epochs::send_signal(int rank, int tag) {
  check(mca_pml.pml_send(nullptr, 0, MPI_BYTE, rank, tag, MCA_PML_BASE_SEND_STANDARD,
                         &window_.comm()));
}

void Epochs::start(ompi_group_t& group, int assertions) {
  require(!started_ && !passive());
  access_group_ = ranks_of(group);
  started_ = true;
  fenced_ = false;
  if ((assertions & MPI_MODE_NOCHECK) != 0) return;
  for (const int rank : access_group_)
    check(
        mca_pml.pml_recv(nullptr, 0, MPI_BYTE, rank, kPostTag, &window_.comm(), MPI_STATUS_IGNORE));
}

void Epochs::complete() {
  require(std::exchange(started_, false));
  for (const int rank : access_group_) {
    Window::wait_for(window_.target(rank).outstanding.remote);
    send_signal(rank, kCompleteTag);
  }
}

void Epochs::post(ompi_group_t& group, int assertions) {
  require(!posted_);
  const std::vector<int> origins = ranks_of(group);
  completes_.assign(origins.size(), MPI_REQUEST_NULL);
  posted_ = true;
  for (size_t i = 0; i < origins.size(); ++i) {
    check(mca_pml.pml_irecv(nullptr, 0, MPI_BYTE, origins[i], kCompleteTag, &window_.comm(),
                            &completes_[i]));
    if ((assertions & MPI_MODE_NOCHECK) == 0) send_signal(origins[i], kPostTag);
  }
}

void Epochs::wait() {
  require(std::exchange(posted_, false));
  check(ompi_request_wait_all(completes_.size(), completes_.data(), MPI_STATUSES_IGNORE));
}

bool Epochs::test() {
  require(posted_);
  int done = 0;
  check(ompi_request_test_all(completes_.size(), completes_.data(), &done, MPI_STATUSES_IGNORE));
  posted_ = done == 0;
  return done != 0;
}

void Epochs::acquire(int rank, Lock kind) {
  RemoteLock remote(window_, rank, offsetof(WindowLocks, epoch));
  if (kind == Lock::kShared) remote.acquire_shared();
  if (kind == Lock::kExclusive) remote.acquire_exclusive();
  lock_on(rank).store(kind, std::memory_order_release);
}

void Epochs::release(int rank) {
  Window::wait_for(window_.target(rank).outstanding.remote);
  RemoteLock remote(window_, rank, offsetof(WindowLocks, epoch));
  const Lock kind = lock_on(rank).exchange(Lock::kNone);
  if (kind == Lock::kShared) remote.release_shared();
  if (kind == Lock::kExclusive) remote.release_exclusive();
}

void Epochs::lock(int type, int rank, int assertions) {
  require(!started_ && lock_on_all_ == Lock::kNone && lock_on(rank) == Lock::kNone);
  const Lock checked = type == MPI_LOCK_EXCLUSIVE ? Lock::kExclusive : Lock::kShared;
  acquire(rank, (assertions & MPI_MODE_NOCHECK) != 0 ? Lock::kUnchecked : checked);
  add_to(locks_held_, 1);
  fenced_.store(false, std::memory_order_relaxed);
}

void Epochs::unlock(int rank) {
  require(lock_on_all_ == Lock::kNone && lock_on(rank) != Lock::kNone);
  release(rank);
  add_to(locks_held_, -1);
}

// Each target is locked at the first access to it. This rank's own loads and stores show no such
// moment, so its lock is taken at once.
void Epochs::lock_all(int assertions) {
  require(!started_ && !passive());
  lock_on_all_ = (assertions & MPI_MODE_NOCHECK) != 0 ? Lock::kUnchecked : Lock::kShared;
  fenced_ = false;
  begin_access(window_.comm().c_my_rank);
}

void Epochs::unlock_all() {
  require(std::exchange(lock_on_all_, Lock::kNone) != Lock::kNone);
  Window::wait_for(window_.outstanding().remote);
  for (const int rank : taken_for_all_) release(rank);
  taken_for_all_.clear();
}

// A program may spin on a flush, and on nothing else, while it waits for another rank's access.
void Epochs::flush(const int32_t& outstanding) {
  require(passive());
  if (value_of(outstanding) == 0) opal_progress();
  Window::wait_for(outstanding);
}

}  // namespace weft::ompi
