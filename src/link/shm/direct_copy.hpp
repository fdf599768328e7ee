// Cross-memory attach (CMA): copies between two processes, under a permission that can be revoked.
//
// An exposed buffer is valid while its key is the owner's current one. The other side announces
// each copy in shared memory, and gives the kernel the remote iovec from there too. To revoke, the
// owner changes the key and empties that iovec. So a copy is either in the kernel already, and soon
// over, or will move nothing, however long its process was stopped between the check and the call.
#pragma once

#include <sys/types.h>

#include "base/descriptor.hpp"
#include "link/shm/layout.hpp"
#include "wire/remote_buffer.hpp"

namespace weft::link::shm {

class DirectCopy {
 public:
  DirectCopy() = default;

  // `socket` leads to the peer, and must outlive this.
  DirectCopy(CmaGuard& own, CmaGuard& peers, const Descriptor& socket);

  bool works() const { return peer_ != 0; }

  wire::RemoteBuffer expose_buffer(ConstBytes memory);
  void revoke_buffers();
  bool read(const wire::RemoteBuffer& from, Bytes into);
  bool write(const wire::RemoteBuffer& to, ConstBytes from);

 private:
  template <class Call>
  bool copy(const wire::RemoteBuffer& buffer, ConstBytes local, Call call);

  CmaGuard* own_ = nullptr;
  CmaGuard* peers_ = nullptr;
  const Descriptor* socket_ = nullptr;
  pid_t peer_ = 0;  // 0 if CMA cannot reach the peer
  bool has_exposed_ = false;
};

}  // namespace weft::link::shm
