// Rank 0 sends numbered messages to rank 1, which checks their order. The argument is a shell
// command that rank 1 runs once the two have met.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kMessages = 40 };

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1 && system(argv[1]) != 0) MPI_Abort(MPI_COMM_WORLD, 2);
  for (int number = 0; number < kMessages; ++number) {
    int value = number;
    if (rank == 0) {
      usleep(20000);
      MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else {
      MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (value != number) MPI_Abort(MPI_COMM_WORLD, 3);
    }
  }
  if (rank == 1) printf("all arrived in order\n");
  MPI_Finalize();
  return 0;
}
