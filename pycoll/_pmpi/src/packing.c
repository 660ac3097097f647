/* How long MPI takes to pack a derived datatype. A virtual clock stands still within MPI's calls,
 * so this is measured beforehand, on scratch memory. */
#define _GNU_SOURCE
#include <sys/mman.h>

#include "layer.h"

/* A short sample would time the call, and not the packing. */
enum { LEAST_EXTENT = 1 << 18, MOST_NBYTES = 1 << 22, LONGEST = 1 << 25 };

static double processor_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The mean of the two ways, in the second round: the first has faulted the pages in. */
static double time_packing(word type, int64_t count, char *packed, int64_t nbytes, word base,
                           word comm) {
    double began = 0;
    for (int round = 0; round < 2; round++) {
        int read = 0, written = 0;
        began = processor_seconds();
        if (MPI(Unpack, (word)packed, nbytes, AT(read), base, count, type, comm)) return 0;
        MPI(Pack, base, count, type, (word)packed, nbytes, AT(written), comm);
    }
    return (processor_seconds() - began) / 2;
}

double measure_packing(word type, int64_t size, int64_t count, word comm) {
    int64_t unused = 0, extent = 0, first = 0, span = 0;
    MPI(Type_get_extent_x, type, AT(unused), AT(extent));
    MPI(Type_get_true_extent_x, type, AT(first), AT(span));
    if ((span == size && extent == size) || !size) return 0;
    /* To spare memory, a longer one is taken to be as quick as a plain copy. */
    if (size > LONGEST)
        type = layer.abi.byte, count = LONGEST / 2, size = extent = span = 1, first = 0;
    else if (count > MOST_NBYTES / size)
        count = MOST_NBYTES / size;
    if (extent >= size && count < LEAST_EXTENT / extent) count = LEAST_EXTENT / extent;
    if (!count || extent <= 0) count = 1;
    int64_t nbytes = count * size;
    size_t room = (size_t)(nbytes + span) + (size_t)(count - 1) * (size_t)extent;
    double began = processor_seconds();
    /* Only the pages that the type touches are ever there, however far apart they lie. */
    char *scratch = mmap(NULL, room, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (scratch == MAP_FAILED) return 0;
    madvise(scratch, room, MADV_NOHUGEPAGE);
    double seconds =
        time_packing(type, count, scratch, nbytes, (word)scratch + nbytes - first, comm);
    munmap(scratch, room);
    this_thread()->measuring += processor_seconds() - began;
    return seconds / (double)nbytes;
}
