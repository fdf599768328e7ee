#include "link/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/resources.hpp"

namespace weft::link::shm {

Descriptor make_memory(size_t size) {
  Descriptor memory = make_memory_file("weft", size);
  if (fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_errno("sealing shared memory");
  }
  return memory;
}

void* map_memory(const Descriptor& memory, size_t size) {
  struct stat status {};
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memory.get(), &status) != 0 ||
      static_cast<size_t>(status.st_size) != size) {
    throw Error(EPROTO, "the shared memory that it sent is not of the agreed kind");
  }
  const ForkBarrier barrier;
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (address == MAP_FAILED) throw_errno("mapping shared memory");
  madvise(address, size, MADV_DONTFORK);
  return address;
}

void unmap_memory(void* address, size_t size) {
  munmap(address, size);
}

}  // namespace weft::link::shm
