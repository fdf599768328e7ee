// Erroneous programs, which must get an error or do no harm.
#include "check.h"

static int class_of(int error) {
  int error_class = MPI_SUCCESS;
  MPI_Error_class(error, &error_class);
  return error_class;
}

static void access_outside_a_window(void) {
  int memory[4] = {0};
  const int values[2] = {1, 1};
  MPI_Win window;
  MPI_Win_create(memory, 3 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
  CHECK(class_of(MPI_Put(values, 1, MPI_INT, partner, 0, 1, MPI_INT, window)) == MPI_ERR_RMA_SYNC);
  MPI_Win_lock_all(0, window);
  CHECK(class_of(MPI_Put(values, 2, MPI_INT, partner, 2, 2, MPI_INT, window)) == MPI_ERR_RMA_RANGE);
  CHECK(class_of(MPI_Win_flush(ranks, window)) == MPI_ERR_RANK);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  for (int i = 0; i < 4; ++i) CHECK(memory[i] == 0);
}

// Each new communicator gets the id of the one before.
static void message_left_on_a_freed_communicator(void) {
  for (int round = 0; round < 3; ++round) {
    int got = -1;
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int i = 0; i < 2; ++i) MPI_Send(&round, 1, MPI_INT, partner, 0, copy);
    MPI_Recv(&got, 1, MPI_INT, partner, 0, copy, MPI_STATUS_IGNORE);
    CHECK(got == round);
    MPI_Probe(partner, 0, copy, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
  }
}

const Case kMistakeCases[] = {
    {"access_outside_a_window", access_outside_a_window},
    {"message_left_on_a_freed_communicator", message_left_on_a_freed_communicator},
    {NULL, NULL},
};
