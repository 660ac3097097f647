/* A library that calls MPI itself. Python loads it so that its calls hold the GIL. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

static int rank, size;

void start(void) {
    int is_running;
    MPI_Initialized(&is_running);
    if (!is_running) MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

void finish(void) { MPI_Finalize(); }

/* Each turn is a step round the ring by persistent requests, and a sum. */
double solve(int turns, double *seconds) {
    double sent[4] = {rank}, received[4], total = 0;
    MPI_Comm comm;
    MPI_Request requests[2];
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Recv_init(received, 4, MPI_DOUBLE, (rank + size - 1) % size, 7, comm, &requests[0]);
    MPI_Send_init(sent, 4, MPI_DOUBLE, (rank + 1) % size, 7, comm, &requests[1]);
    double began = MPI_Wtime();
    for (int turn = 0; turn < turns; turn++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        /* By this name, as Open MPI's Fortran bindings do. */
        PMPI_Allreduce(MPI_IN_PLACE, received, 1, MPI_DOUBLE, MPI_SUM, comm);
        total += received[0];
    }
    *seconds = MPI_Wtime() - began;
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Comm_free(&comm);
    return total;
}

void mismatch(void) {
    double values[3] = {0};
    MPI_Allreduce(MPI_IN_PLACE, values, 2 + (rank == 1), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

void deadlock(void) {
    int value;
    MPI_Request request;
    MPI_Recv_init(&value, 1, MPI_INT, (rank + 1) % size, 3, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void *send_late(void *unused) {
    sleep(3);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
    return 0;
}

/* It looks like a deadlock, until a thread makes its first call. */
void wait_for_threads(void) {
    int value;
    pthread_t thread;
    pthread_create(&thread, 0, send_late, 0);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    pthread_join(thread, 0);
}
