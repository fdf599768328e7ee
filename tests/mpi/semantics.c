// Calls that some of the MPI libraries' own components get wrong, which `weft run` must avoid.

#include <stdlib.h>

#include "check.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

static void matched_receive_into_strided_type(void) {
  const int sent[2] = {rank, rank + 100};
  int got[3] = {-1, -1, -1};
  MPI_Datatype every_other;
  MPI_Request request;
  MPI_Message message;
  MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  MPI_Isend(sent, 2, MPI_INT, partner, 0, MPI_COMM_WORLD, &request);
  MPI_Mprobe(partner, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(got, 1, every_other, &message, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(got[0] == partner && got[1] == -1 && got[2] == partner + 100);
  MPI_Type_free(&every_other);
}

static void restarted_buffered_send(void) {
  int size = 64 * kKiB;
  void* room = allocate(size);
  int sent = 0;
  MPI_Request request;
  MPI_Buffer_attach(room, size);
  MPI_Bsend_init(&sent, 1, MPI_INT, partner, 0, MPI_COMM_WORLD, &request);
  for (sent = 0; sent < 3; ++sent) {
    int got = -1;
    MPI_Start(&request);
    MPI_Recv(&got, 1, MPI_INT, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(got == sent);
  }
  MPI_Request_free(&request);
  MPI_Buffer_detach(&room, &size);
  free(room);
}

static void ranks_of_a_host_share_memory(void) {
  MPI_Comm host;
  MPI_Win window;
  int size = 0;
  int* mine = NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &size);
  CHECK(size == ranks_on_this_host());
  MPI_Win_allocate_shared(sizeof *mine, sizeof *mine, MPI_INFO_NULL, host, &mine, &window);
  MPI_Win_free(&window);
  MPI_Comm_free(&host);
}

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
static void revoked_communicator(void) {
  MPI_Comm copy;
  int revoked = 0;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  MPI_Barrier(MPI_COMM_WORLD);
  MPIX_Comm_revoke(copy);
  MPIX_Comm_is_revoked(copy, &revoked);
  CHECK(revoked);
  MPI_Comm_free(&copy);
}
#endif

const Case kSemanticsCases[] = {
    {"matched_receive_into_strided_type", matched_receive_into_strided_type},
    {"restarted_buffered_send", restarted_buffered_send},
    {"ranks_of_a_host_share_memory", ranks_of_a_host_share_memory},
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
    {"revoked_communicator", revoked_communicator},
#endif
    {NULL, NULL},
};
