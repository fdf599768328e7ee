// A message's 64-bit tag is its communicator's context, and then its MPI tag. Its CQ data is the
// sender's rank.
#pragma once

#include <rdma/fabric.h>

#include <atomic>
#include <vector>

#include "ompi/core/open_mpi.hpp"

namespace weft::ompi {

// What Weft keeps for a communicator.
class Communicator {
 public:
  static constexpr fi_addr_t kUnknown = UINT32_MAX;

  // Throws Error.
  explicit Communicator(ompi_communicator_t& comm);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  static Communicator& of(const ompi_communicator_t& comm) {
    return *reinterpret_cast<Communicator*>(comm.c_pml_comm);
  }

  uint64_t tag(int mpi_tag) const {
    return context_ | (mpi_tag == MPI_ANY_TAG ? 0 : static_cast<uint32_t>(mpi_tag));
  }

  // The negative tags are Open MPI's own, and MPI_ANY_TAG does not match them.
  static uint64_t ignored_bits(int mpi_tag) { return mpi_tag == MPI_ANY_TAG ? INT32_MAX : 0; }

  // These two give kUnknown before the first call to `address` for that rank.
  fi_addr_t known_address(int rank) const {
    return addresses_[static_cast<size_t>(rank)].load(std::memory_order_acquire) - 1;
  }
  fi_addr_t known_source(int rank) const {
    return rank == MPI_ANY_SOURCE ? FI_ADDR_UNSPEC : known_address(rank);
  }

  // Both throw Error. Call them under no lock.
  fi_addr_t address(int rank) {
    const fi_addr_t known = known_address(rank);
    return known != kUnknown ? known : look_up(rank);
  }
  fi_addr_t source(int rank) { return rank == MPI_ANY_SOURCE ? FI_ADDR_UNSPEC : address(rank); }

 private:
  [[gnu::noinline]] fi_addr_t look_up(int rank);

  ompi_communicator_t& comm_;
  uint64_t context_;
  std::vector<std::atomic<uint32_t>> addresses_;  // each plus 1, or 0 before its first use
};

}  // namespace weft::ompi
