// Prints this rank, the CPU that it runs on, and the NIC that libweft chose for it.
#include <sched.h>

#include <cstdio>

#include <weft/weft.hpp>

int main() try {
  weft::Job job;
  const weft::Transport transport(job);
  std::printf("%u %d %s\n", job.rank(), sched_getcpu(), transport.nic().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "print_nic: %s\n", error.what());
  return 1;
}
