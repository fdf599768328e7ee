// The kernel's part of a dmabuf, for the memfds that the stand-in drivers export. Link it into a
// program or preload it.
//
// With WEFT_STANDIN_REGISTRY=FILE, /dev/dmabuf_reg exists too, and each request is a line there.
#undef _FORTIFY_SOURCE

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

int registry = -1;
thread_local bool accessing = false;

bool is_exported(int fd) {
  char path[32];
  char name[64]{};
  std::snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  return readlink(path, name, sizeof name - 1) > 0 &&
         std::string_view(name).starts_with("/memfd:standin-gpu-");
}

int synchronize(const dma_buf_sync& sync) {
  const bool ends = (sync.flags & DMA_BUF_SYNC_END) != 0;
  if ((sync.flags & DMA_BUF_SYNC_RW) == 0 || ends != accessing) {
    errno = EINVAL;
    return -1;
  }
  accessing = !ends;
  return 0;
}

int record(const void* argument) {
  struct Request {
    uint64_t base;
    uint64_t size;
    int fd;
    unsigned operation;
  };
  const auto& request = *static_cast<const Request*>(argument);
  dprintf(registry, "%u %lu %s\n", request.operation, request.size,
          is_exported(request.fd) ? "dmabuf" : "other");
  return 0;
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] int fstatfs(int fd, struct statfs* system) noexcept {
  const auto result = static_cast<int>(syscall(SYS_fstatfs, fd, system));
  if (result == 0 && is_exported(fd)) system->f_type = DMA_BUF_MAGIC;
  return result;
}

[[gnu::visibility("default")]] int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list more;
  va_start(more, request);
  void* argument = va_arg(more, void*);
  va_end(more);
  if (fd >= 0 && fd == registry && request == 1) return record(argument);
  if (request == DMA_BUF_IOCTL_SYNC && is_exported(fd)) {
    return synchronize(*static_cast<const dma_buf_sync*>(argument));
  }
  return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
}

#ifdef STANDIN_PRELOADED
[[gnu::visibility("default")]] int open(const char* path, int flags, ...) {
  va_list more;
  va_start(more, flags);
  const mode_t mode = va_arg(more, mode_t);
  va_end(more);
  const char* file =
      std::string_view(path) == "/dev/dmabuf_reg" ? std::getenv("WEFT_STANDIN_REGISTRY") : nullptr;
  if (file != nullptr) return registry = openat(AT_FDCWD, file, O_WRONLY | O_APPEND | O_CLOEXEC);
  return openat(AT_FDCWD, path, flags, mode);
}
#endif
}
