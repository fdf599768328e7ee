// Processes that meet in one of MPI's ways, and each add their 1 to a sum that rank 0 prints.
//
//   meet world [COMMAND]     the ranks of one launch; each first runs the shell command,
//                            while it waits for a message with tag 42
//   meet spawn [HOST]        these and two more that they spawn
//   meet sessions            the ranks of one launch, in two sessions one after the other
//   meet accept|connect FILE two launches, through the port that is named in the file
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void count(MPI_Comm all) {
  int rank = 0;
  int sum = 1;
  MPI_Comm_rank(all, &rank);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, all);
  if (rank == 0) printf("%d have met\n", sum);
}

static void count_both_sides(MPI_Comm between, int second) {
  MPI_Comm all;
  MPI_Intercomm_merge(between, second, &all);
  count(all);
  MPI_Comm_free(&all);
  MPI_Comm_disconnect(&between);
}

static void spawn(char* program, const char* host) {
  MPI_Comm between;
  MPI_Comm_get_parent(&between);
  const int spawned = between != MPI_COMM_NULL;
  if (!spawned) {
    char* arguments[] = {"spawn", NULL};
    MPI_Info info;
    MPI_Info_create(&info);
    if (host != NULL) MPI_Info_set(info, "host", host);
    MPI_Comm_spawn(program, arguments, 2, info, 0, MPI_COMM_WORLD, &between, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
  }
  count_both_sides(between, spawned);
}

static void join(int accepts, const char* path) {
  char port[MPI_MAX_PORT_NAME] = "";
  MPI_Comm between;
  if (accepts) {
    MPI_Open_port(MPI_INFO_NULL, port);
    if (symlink(port, path) != 0) MPI_Abort(MPI_COMM_WORLD, 2);  // a link appears atomically
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &between);
  } else {
    for (int i = 0; i < 6000 && readlink(path, port, sizeof port - 1) < 0; ++i) usleep(10000);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &between);
  }
  count_both_sides(between, !accepts);
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static void count_in_session(void) {
  MPI_Session session;
  MPI_Group group;
  MPI_Comm all;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "meet", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
  count(all);
  MPI_Comm_free(&all);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
}
#endif

static void run_while_waiting(const char* command) {
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 42, MPI_COMM_WORLD, &request);
  if (system(command) != 0) MPI_Abort(MPI_COMM_WORLD, 2);
  MPI_Cancel(&request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char** argv) {
  const char* way = argv[1];
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  if (strcmp(way, "sessions") == 0) {
    count_in_session();
    count_in_session();
    return 0;
  }
#endif
  MPI_Init(&argc, &argv);
  if (strcmp(way, "spawn") == 0) {
    spawn(argv[0], argv[2]);
  } else if (strcmp(way, "world") != 0) {
    join(strcmp(way, "accept") == 0, argv[2]);
  } else {
    if (argc > 2) run_while_waiting(argv[2]);
    count(MPI_COMM_WORLD);
  }
  MPI_Finalize();
  return 0;
}
