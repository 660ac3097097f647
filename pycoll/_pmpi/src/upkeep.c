/* The layer's own start and end, within MPI's, and the calls that only change what it knows. */
#include <pthread.h>

#include "layer.h"

#define HIDDEN_PREFIX "pycoll: "

static bool has_raised_level;

int Py_IsInitialized(void);

/* Python can end without pycoll's last handler, if the job is being aborted just then. */
static void tell(Event event, int value) {
    if (layer.has_interpreter && Py_IsInitialized()) layer.tell(event, value);
}

/* MPI_Finalize deletes COMM_SELF's attributes before anything else, and the first one last. */
static int end_layer(void) {
    if (!layer.is_running) return 0;
    Thread *thread = this_thread();
    layer.counts = layer.observes = false;
    thread->depth++;
    if (layer.checks) close_checks(thread);
    layer.is_running = false;
    MPI(Group_free, AT(layer.world_group));
    thread->depth--;
    return 0;
}

static int copy_nothing(word comm, word key, word extra, word value, word copy, int *is_copied) {
    return *is_copied = 0;
}

/* A forked child has no watcher, and another thread may have held the lock. */
static void leave_child_alone(void) {
    layer.is_running = layer.counts = layer.observes = false;
    unlock();
}

static void start_layer(void) {
    int key = 0;
    MPI(Comm_rank, layer.abi.world, AT(layer.rank));
    MPI(Comm_size, layer.abi.world, AT(layer.size));
    MPI(Comm_group, layer.abi.world, AT(layer.world_group));
    MPI(Comm_create_keyval, (word)copy_nothing, (word)end_layer, AT(key), 0);
    MPI(Comm_set_attr, layer.abi.self, key, 0);
    if (layer.checks) open_checks();
    adopt(NULL, NULL, layer.abi.world, COMMS);
    adopt(NULL, NULL, layer.abi.self, COMMS);
    pthread_atfork(NULL, NULL, leave_child_alone);
    layer.is_running = true;
}

/* The watcher calls MPI while the program does, which takes the highest thread level. The program
 * is told of the one that it asked for. */
static int initialize(const Call *call, word *arguments, Thread *thread) {
    bool asks = call == &calls[Init_thread_];
    int wanted = asks ? (int)arguments[2] : 0, provided = 0, error;
    layer.has_started = true;
    tell(IS_STARTING, 0);
    thread->depth++;
    if (layer.checks) {
        note_threads(false);
        error = MPI(Init_thread, arguments[0], arguments[1], THREAD_MULTIPLE, AT(provided));
        has_raised_level = provided > wanted;
        layer.thread_level = has_raised_level ? wanted : provided;
        if (asks && !error) *(int *)arguments[3] = layer.thread_level;
    } else {
        error = invoke(call->real, arguments);
    }
    if (!error) start_layer();
    if (!error && layer.checks) {
        note_threads(true);
        if (provided == THREAD_MULTIPLE) start_watcher();
    }
    thread->depth--;
    tell(HAS_STARTED, error ? -1 : !layer.checks || provided == THREAD_MULTIPLE);
    return error;
}

void end_set_up(void) {
    lock();
    Comm *world = find_comm(COMMS, layer.abi.world);
    for (int at = 0; at < 2; at++) world->sequences[at].set_up = world->sequences[at].number;
    world->children_of_set_up = world->children;
    release_comm(world);
    unlock();
}

static void name_comm(word handle, const char *name) {
    lock();
    Comm *comm = find_comm(COMMS, handle);
    if (comm->ranks) {
        snprintf(comm->name, NAME_NBYTES, "%s", name);
        comm->is_hidden |= !strncmp(name, HIDDEN_PREFIX, strlen(HIDDEN_PREFIX));
    }
    release_comm(comm);
    unlock();
}

int keep_up(const Call *call, word *arguments) {
    Thread *thread = this_thread();
    int index = (int)(call - calls);
    if ((index == Init_ || index == Init_thread_) && !layer.has_started)
        return initialize(call, arguments, thread);
    if (index == Type_free_ && arguments[0]) forget_type(handle_at((void *)arguments[0], 0));
    if (index == Finalize_ && layer.is_running) tell(IS_FINALIZING, 0);
    if (index == Pcontrol_ && layer.is_running && !thread->depth) tell(CONTROL, (int)arguments[0]);
    int error = invoke(call->real, arguments);
    if (error) return error;
    if (index == Query_thread_ && has_raised_level && !thread->depth)
        *(int *)arguments[0] = layer.thread_level;
    if (index == Comm_set_name_ && layer.is_running)
        name_comm(as_handle(arguments[0]), (const char *)arguments[1]);
    return 0;
}
