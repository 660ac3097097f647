/* The layer at MPI's profiling interface: what its parts share.
 *
 * It is built with no mpi.h. Every argument that it passes on is an integer, a handle or a pointer,
 * and on x86-64 and AArch64 each of those takes one register or one word of the stack. So one
 * wrapper serves every family of MPI, given the sizes and constants of its `Abi`.
 */
#ifndef PYCOLL_LAYER_H
#define PYCOLL_LAYER_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "stacks.h"

#if defined(__GLIBC__) && (defined(__x86_64__) || defined(__aarch64__))
#define LAYER_IS_SUPPORTED 1
#else
#define LAYER_IS_SUPPORTED 0
#endif

typedef intptr_t word;

enum { MOST_ARGUMENTS = 13, OPS = 12, STATUS_WORDS = 4, NAME_NBYTES = 64 };
enum { ANY = -1, NONE = -2, AT_ROOT = -3 };       /* in place of a rank or a tag, in any MPI */
enum { UNDEFINED = -32766, THREAD_MULTIPLE = 3 }; /* these are the same in every family */

typedef struct {
    word handle_nbytes, status_nbytes, source_at, tag_at;
    word world, self, null_comm, null_request, null_type, null_op, null_info, byte, uint64, sum;
    word in_place, ignored_status, any_source, any_tag, no_rank, root;
    word shared_type, cartesian, graph, distributed_graph;
    word ops[OPS];
} Abi;

/* The calls. */

/* Those from BARRIER on are collective, and take a number. */
/* clang-format off */
#define PATTERNS(X) \
    X(UPKEEP) X(OTHER) X(MESSAGE) X(PROBE) X(MATCHED) X(PARTITIONED) X(COMPLETE) X(START) \
    X(CANCEL) X(RELEASE) X(JOIN) X(FREE) X(PUT) X(GET) X(FLUSH) X(FLUSH_LOCAL) X(EXPOSE) \
    X(ACCESS) X(END_ACCESS) X(END_EXPOSURE) X(BARRIER) X(CREATE) X(FENCE) X(FILE_CHANGE) \
    X(FILE_TRANSFER) X(BCAST) X(GATHER) X(SCATTER) X(ALLGATHER) X(ALLTOALL) X(REDUCE) \
    X(ALLREDUCE) X(SCAN) X(EXSCAN) X(REDUCE_SCATTER) X(NEIGHBOR_ALLGATHER) X(NEIGHBOR_ALLTOALL)
/* clang-format on */
#define AS_ITEM(name) name,
typedef enum { PATTERNS(AS_ITEM) } Pattern;

enum {
    NONBLOCKING = 1 << 0, /* it gives a request */
    PERSISTENT = 1 << 1,
    POLLS = 1 << 2,
    SYNCHRONOUS = 1 << 3,
    BUFFERED = 1 << 4,
    KEEPS = 1 << 5,   /* it asks about requests, and completes none */
    COPIES = 1 << 6,  /* what it makes has the ranks of its communicator */
    APART = 1 << 7,   /* those of what it makes have no collective call in common */
    OUTSIDE = 1 << 8, /* it reaches other jobs */
    OF_WINDOW = 1 << 9,
    OF_FILE = 1 << 10,
    LARGE = 1 << 11,
};

typedef int (*Function)(word, word, word, word, word, word, word, word, word, word, word, word,
                        word);

typedef struct {
    const char *symbol, *name;
    Pattern pattern;
    int flags;
    const char *roles;
    Function real;
    uint64_t kind;   /* calls that may be paired have the same */
    uint8_t at[128]; /* for each role, the place of its argument, from 1 */
} Call;

/* What the layer calls besides. */
/* clang-format off */
#define HELPERS(X) \
    X(Abort) X(Cart_shift) X(Cartdim_get) X(Comm_create_keyval) X(Comm_group) X(Comm_rank) \
    X(Comm_remote_group) X(Comm_set_attr) X(Comm_size) X(Comm_test_inter) \
    X(Dist_graph_neighbors) X(Dist_graph_neighbors_count) X(Get_count) X(Get_elements_x) \
    X(Graph_neighbors) X(Graph_neighbors_count) X(Group_free) X(Group_size) \
    X(Group_translate_ranks) X(Test_cancelled) X(Topo_test) X(Type_get_envelope) X(Type_get_name) \
    X(Type_get_envelope_c) X(Type_size_x) X(Wtime) X(Pack) X(Unpack) X(Type_get_extent_x) \
    X(Type_get_true_extent_x)
/* clang-format on */

enum {
#define CALL(symbol, ...) symbol##_, symbol##_c_,
#include "calls.h"
#undef CALL
#define AS_INDEX(symbol) symbol##_,
    HELPERS(AS_INDEX) CALLS
};

extern Call calls[CALLS];
extern const char *const pattern_names[];

static inline int invoke(Function real, const word *a) {
    return real(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12]);
}

/* A call of the layer's own, which goes straight to MPI. */
#define MPI(symbol, ...) invoke(calls[symbol##_].real, (word[MOST_ARGUMENTS]){__VA_ARGS__})
#define AT(variable) ((word) & (variable))

/* Communicators and operations. */

/* Tags are counted by their remainders, so that the counts of a pair of ranks do not grow. */
enum { TAG_CLASSES = 61, CHECKPOINT_CALLS = 64 };

typedef struct {
    uint32_t sent[TAG_CLASSES], received[TAG_CLASSES];
    int tags[TAG_CLASSES]; /* of those that were sent, or ANY if they differ */
} Counts;

/* A communicator's blocking collectives, or its others. MPI asks that ranks make all in one order,
 * but every MPI keeps the two apart, and programs rely on that. */
typedef struct {
    uint64_t id, digest, balance;
    int unchecked;   /* how many there have been since the last checkpoint */
    uint64_t *types; /* of each of those */
    int64_t number;
    int64_t set_up; /* so many of the first were pycoll's own, and are not shown */
} Sequence;

/* A communicator, a window or a file. */
typedef struct Comm {
    uint64_t id; /* the same on all its ranks */
    word handle;
    int references, rank, size;
    int peers;   /* the size, or that of the remote group */
    int *ranks;  /* the world's number for each peer, and then for each of a local group */
    int members; /* how many those are */
    int leader;  /* and the lowest */
    bool is_inter, is_hidden, is_foreign, spans_hosts, is_window, is_file;
    bool has_lost_count; /* of a message that it has received */
    Sequence sequences[2];
    int64_t children, children_of_set_up;
    Counts **counts;
    int ins, outs, *sources, *dests; /* its topology, once that has been needed */
    char name[NAME_NBYTES];
    struct Comm *previous, *next;
} Comm;

/* As a number: the letter of a NumPy kind and an item size. Bytes and derived types are 0. */
typedef uint8_t TypeCode;

typedef struct Op {
    const Call *call;
    Comm *comm;
    int64_t serial;
    word request;
    struct Op *next; /* with the same handle, since an MPI may use one for all that are complete */
    int dest, send_tag, source, receive_tag;
    int64_t nbytes; /* that this rank puts in; for what only receives, that it has room for */
    double packing; /* the seconds that MPI takes over its derived types */
    int64_t number; /* of a collective */
    int64_t starts; /* of a persistent request */
    int root, op;   /* `op` is an index into `Abi.ops`, or OPS for the user's own */
    TypeCode type;
    int64_t block;   /* the bytes of each rank's part, where all must know and they are alike */
    int64_t *blocks; /* the same where they differ */
    int outs, ins;   /* otherwise: the bytes for each destination and from each source, or -1 */
    int *dests, *sources;
    int64_t *to, *from;
    bool is_active, is_silent, is_matched, may_be_cancelled, is_done;
    int found_source, found_tag;
    int64_t found_nbytes;
} Op;

static inline Sequence *sequence_of(const Op *op) {
    return &op->comm->sequences[op->call->flags & NONBLOCKING ? 1 : 0];
}

/* One call of the program's. */
typedef struct Frame {
    const Call *call;
    word *arguments;
    struct Frame *outer; /* of the call whose callback makes this one */
    int64_t child;       /* which of its communicator's it makes */
    int count;
    Op **ops;      /* in a completion call, NULL for a request that the layer does not know */
    word *handles; /* of those requests */
    bool *is_held; /* the observer keeps MPI from completing these */
    bool is_silent, is_observed;
    bool is_skipped; /* the observer has answered a poll with no */
    int error;
    double began;
    const Site *site;
} Frame;

typedef enum { UNSUSPECTING, SUSPECTS, KNOWS } Suspicion; /* of a mismatch */

typedef struct Thread {
    int id, depth, silences;
    Frame *frame; /* while it is in a call that may block */
    uint64_t serial, seen_serial;
    double since;     /* when the watcher first saw it in that */
    double measuring; /* the processor time that it has spent in `measure_packing` */
    _Atomic Suspicion suspicion;
    struct Thread *next;
} Thread;

typedef enum { IS_STARTING, HAS_STARTED, IS_FINALIZING, CONTROL, IS_ABORTING } Event;

typedef struct {
    Abi abi;
    Stacks *stacks;
    bool checks, counts, observes, times_packing; /* what has been asked for */
    bool has_started, is_running, has_failed;
    bool mixes_types;          /* in ways that MPI allows, since a suspicion has come to nothing */
    word code_begin, code_end; /* MPI's library in memory */
    int64_t serials;
    _Atomic bool has_interpreter;
    int exiting; /* the thread that waits for the other ranks at exit, or 0 */
    int rank, size, thread_level;
    word hidden, world_group;
    bool *is_near; /* for each rank, whether it shares this one's memory */
    double timeout, warn_seconds;
    char **diagnosis, **environment; /* the command that judges reports */
    void (*before)(Frame *), (*after)(Frame *);
    void (*tell)(Event, int);
    double (*read_clock)(double);
    _Atomic bool lock; /* for all that threads share */
    Thread *threads;
    Comm *comms;
} Layer;

extern Layer layer;

static inline void lock(void) {
    while (atomic_exchange_explicit(&layer.lock, true, memory_order_acquire)) sched_yield();
}

static inline void unlock(void) { atomic_store_explicit(&layer.lock, false, memory_order_release); }

static inline uint64_t mix(uint64_t digest, uint64_t value) {
    uint64_t mixed = (digest ^ value) * 0x9E3779B97F4A7C15u + 1;
    return mixed ^ mixed >> 29;
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline void nap(double seconds) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

static inline bool has(const Call *call, char role) { return call->at[(int)role]; }

static inline word *place_of(const Frame *frame, char role) {
    return &frame->arguments[frame->call->at[(int)role] - 1];
}

static inline int integer(const Frame *frame, char role) { return (int)*place_of(frame, role); }

static inline void *pointer(const Frame *frame, char role) {
    return (void *)*place_of(frame, role);
}

/* The upper half of a register is undefined where a handle is an int. */
static inline word as_handle(word value) {
    return layer.abi.handle_nbytes == 4 ? (word)(uint32_t)value : value;
}

static inline word handle_at(const void *array, int index) {
    if (layer.abi.handle_nbytes == 4) return ((const uint32_t *)array)[index];
    return ((const word *)array)[index];
}

static inline void put_handle(void *array, int index, word handle) {
    if (layer.abi.handle_nbytes == 4)
        ((uint32_t *)array)[index] = (uint32_t)handle;
    else
        ((word *)array)[index] = handle;
}

/* exports.c */
const char *bind_calls(void *library); /* gives a symbol that is missing, or NULL */

/* intercept.c */
int intercept(const Call *call, word *arguments, word caller);
void enter_call(Frame *frame, Thread *thread);
void leave_call(Frame *frame, Thread *thread);
void read_status(Op *op, const void *status);

/* completion.c */
int complete_requests(Frame *frame, Thread *thread);
int start_requests(Frame *frame, Thread *thread);
int drop_request(Frame *frame, Thread *thread);
bool ask_request(word handle, int *source, int *tag);
bool has_message(const Op *op, int source);

/* describe.c */
bool describe(const Frame *frame, Op *op); /* false if MPI is sure to refuse the call */
int64_t room_of(const Frame *frame, Op *op);
void forget_type(word handle);

/* packing.c. Gives seconds for each byte, and 0 for a type with no gaps. */
double measure_packing(word type, int64_t size, int64_t count, word comm);

/* objects.c. All but the first three need the lock. */
typedef enum { COMMS, WINDOWS, FILES, REQUESTS, MESSAGES, BIRTHS, SPACES } Space;
void *allocate(size_t nbytes); /* zeroed. It ends the process if there is no memory */
Thread *this_thread(void);
void adopt(const Frame *frame, Comm *parent, word handle, Space space);
Comm *find_comm(Space space, word handle); /* the caller gets a reference */
void forget_comm(Space space, Comm *comm);
void release_comm(Comm *comm);
void put_op(Space space, Op *op);
Op *take_op(Space space, word handle);
void clear_op(Op *op);
void each_request(void (*visit)(const Op *, FILE *), FILE *file);

/* upkeep.c */
void end_set_up(void);
int keep_up(const Call *call, word *arguments);

/* check.c */
typedef struct {
    uint64_t comm, digest, balance;
    int64_t number, block, sent, expected;
    const Call *call;
    const Site *site;
    int rank, members, root, op;
    TypeCode type;
} Entry;

enum { ENTRIES = 1024 };
extern Entry call_log[ENTRIES];
extern uint64_t logged;

void open_checks(void);
void close_checks(Thread *thread);
void count_message(const Op *op, bool is_sent); /* with the lock */
void check_collective(Op *op, const Site *site, Thread *thread);
void suspect(Thread *thread, Suspicion suspicion);
_Atomic uint64_t *host_bell(void);

/* checkpoints.c */
void open_checkpoints(void);
void close_checkpoints(Thread *thread, bool heeds);
void note_type(Sequence *sequence, TypeCode code);
void check_between_hosts(Comm *comm, bool is_last, Thread *thread);

/* watcher.c and report.c */
typedef struct {
    bool is_blocked; /* each of the threads that are in MPI has been for long */
    bool answers, has_timed_out, is_overdue;
    Suspicion suspicion;
    double seconds;
    uint64_t serial;
} Trouble;

void note_threads(bool are_mpis);
void start_watcher(void);
void stop_watcher(void);
bool is_watched(void);
uint64_t serial_of_threads(void); /* with the lock. It changes with the calls that they are in */
bool is_stuck_in_pycoll(void);
char *write_report(size_t *nbytes, const Trouble *trouble, bool is_urgent);

/* tally.c */
typedef struct Row {
    char name[40];
    bool is_pycolls;
    const void *key;
    const Site *site;
    int64_t count, nbytes;
    double seconds;
    struct Row *next, *next_of_all;
} Row;

enum { BINS = 1 << 17 };

typedef struct {
    Row *rows;
    int inside;
    double origin, width, entered;
    double *bins; /* the seconds of each that this rank has spent in calls */
} Tally;

extern Tally tally;

void reset_tally(double origin);
double tally_enter(void);
void tally_leave(const void *key, const char *name, const Site *site, bool is_pycolls,
                 int64_t nbytes, double began);

#endif
