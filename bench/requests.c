#include "requests.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>

static void read_requests(const char* prefix, void (*measure)(char* request)) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s.%d", prefix, rank);
  FILE* pipe = fopen(path, "r");
  if (pipe == NULL) {
    perror(path);
    MPI_Abort(MPI_COMM_WORLD, 1);
    return;
  }
  for (char request[64]; fscanf(pipe, "%63s", request) == 1;) {
    MPI_Barrier(MPI_COMM_WORLD);
    measure(request);
    fflush(stdout);
  }
  fclose(pipe);
}

void for_each_request(int count, char** words, void (*measure)(char* request)) {
  for (int i = 0; i < count; ++i) {
    if (words[i][0] == '@') {
      read_requests(words[i] + 1, measure);
    } else {
      measure(words[i]);
    }
  }
}
