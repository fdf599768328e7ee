#include "support.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void check(long result, const char* action) {
  if (result >= 0) return;
  fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, action, fi_strerror((int)-result));
  exit(1);
}

long check_call(long result, const char* action) {
  check(result < 0 ? -errno : 0, action);
  return result;
}

double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

void pin(int side) {
  cpu_set_t cpus;
  check_call(sched_getaffinity(0, sizeof cpus, &cpus), "reading the affinity");
  int cpu = side == 0 ? 0 : CPU_SETSIZE - 1;
  while (!CPU_ISSET(cpu, &cpus)) cpu += side == 0 ? 1 : -1;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  check_call(sched_setaffinity(0, sizeof cpus, &cpus), "pinning");
}

void* allocate_shared(size_t size) {
  void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check_call(memory == MAP_FAILED ? -1 : 0, "mapping memory");
  return memory;
}

void run_children(int count, void (*play)(int index)) {
  for (int index = 0; index < count; ++index) {
    if (check_call(fork(), "fork") != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    play(index);
    exit(0);
  }
  for (int status = 0; wait(&status) > 0;) check(status == 0 ? 0 : -ECANCELED, "a child failed");
}

static int compare_values(const void* left, const void* right) {
  const double a = *(const double*)left;
  const double b = *(const double*)right;
  return (a > b) - (a < b);
}

double median(double* values, size_t count) {
  qsort(values, count, sizeof *values, compare_values);
  return values[count / 2];
}
