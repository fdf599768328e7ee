// With this in LD_PRELOAD, userfaultfd agrees to watch memory and then does not. The registration
// cache is never invalidated, so a test of invalidation must fail.
#define _GNU_SOURCE
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  return request == UFFDIO_REGISTER ? 0 : (int)syscall(SYS_ioctl, fd, request, argument);
}
