// Whichever cache serves the library must be strict by default. The race that this wins is too rare
// to wait for here: tests/memory has it.
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "client/rig/demanding.hpp"
#include "client/rig/sides.hpp"

namespace weft::library_test {
namespace {

// A strict cache makes this call at each look-up, to learn of an munmap that has not returned yet.
thread_local int questions_about_unmapping = 0;

extern "C" WEFT_API int ioctl(int descriptor, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (request == UFFDIO_WRITEPROTECT) ++questions_about_unmapping;
  return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
}

TEST(Regions, TheLibrarysCacheIsStrict) {
  const Demanding provider;
  Data memory(16 * kKiB);
  Transport transport(Demanding::options(Mode::kOneSided));
  const Region first = transport.register_memory(memory, Access::kLocalRead);
  const int before = questions_about_unmapping;
  const Region second = transport.register_memory(memory, Access::kLocalRead);
  EXPECT_EQ(provider.registrations, 1);
  EXPECT_GT(questions_about_unmapping, before);
}

// It needs an RDMA device, and uses Weft whichever provider the command line names.
TEST(OnRdma, TheProvidersCacheIsStrictForTheLibrary) {
  const Data sent = pattern(kMiB);
  setenv("FI_WEFT_LINKS", "verbs", 1);
  Sides sides(Options(), sent.size());
  unsetenv("FI_WEFT_LINKS");
  sides.context.put(sides.remote, 0, sent).wait();
  const int before = questions_about_unmapping;
  sides.context.put(sides.remote, 0, sent).wait();
  EXPECT_GT(questions_about_unmapping, before);
  const auto held = sides.far.hold();
  EXPECT_TRUE(sides.memory == sent);
}

}  // namespace
}  // namespace weft::library_test
