/* The way of every call: it is described, checked, shown to the observer, made, and counted.
 *
 * MPI moves every byte, by the call that the program made. What MPI or a callback calls from within
 * a call passes through unseen, and so does all on pycoll's own communicators.
 */
#include "layer.h"

static bool is_checked(const Comm *comm) {
    return layer.checks && !comm->is_foreign && !comm->is_hidden;
}

void enter_call(Frame *frame, Thread *thread) {
    thread->depth++;
    frame->is_silent |= layer.exiting == thread->id;
    frame->is_observed = layer.observes && !frame->is_silent;
    if (layer.counts && !frame->is_silent) frame->began = tally_enter();
    if (layer.checks) {
        bool starts = frame->call->pattern == START ||
                      (frame->call->pattern == MESSAGE && !(frame->call->flags & PERSISTENT));
        bool may_block = !(frame->call->flags & (NONBLOCKING | POLLS));
        lock();
        for (int at = 0; starts && at < frame->count; at++)
            if (frame->ops[at] && frame->ops[at]->dest >= 0) count_message(frame->ops[at], true);
        frame->outer = thread->frame;
        thread->frame = may_block ? frame : NULL;
        thread->serial++;
        unlock();
    }
    if (frame->is_observed) layer.before(frame);
}

void leave_call(Frame *frame, Thread *thread) {
    if (layer.checks) {
        lock();
        for (int at = 0; at < frame->count; at++) {
            Op *op = frame->ops[at];
            bool only_looks = op && op->call->pattern == PROBE && !has(op->call, 'm');
            if (op && op->is_done && op->source != NONE && !op->is_matched && !only_looks)
                count_message(op, false);
        }
        thread->frame = frame->outer;
        unlock();
    }
    if (frame->is_observed) layer.after(frame);
    if (frame->began) {
        const Call *call = frame->call;
        bool starts = call->pattern == START || !(call->flags & PERSISTENT || has(call, 'q') ||
                                                  has(call, 'h') || call->pattern == PROBE);
        int64_t nbytes = 0;
        for (int at = 0; starts && at < frame->count; at++)
            nbytes += frame->ops[at] ? frame->ops[at]->nbytes : 0;
        tally_leave(call, call->name, frame->site, false, nbytes, frame->began);
    }
    thread->depth--;
}

/* With no status, what was asked for is what came. */
void read_status(Op *op, const void *status) {
    int is_cancelled = 0;
    op->found_source = op->source, op->found_tag = op->receive_tag, op->found_nbytes = 0;
    if (!status) return;
    if (op->may_be_cancelled) MPI(Test_cancelled, (word)status, AT(is_cancelled));
    if (is_cancelled) {
        op->found_source = NONE;
    } else if (op->source != NONE && !(op->dest != NONE && op->call->flags & NONBLOCKING)) {
        /* Not for Isendrecv, whose status MPICH leaves unset. */
        const char *fields = status;
        if (op->source == ANY) op->found_source = *(const int *)(fields + layer.abi.source_at);
        if (op->receive_tag == ANY) op->found_tag = *(const int *)(fields + layer.abi.tag_at);
        if (op->found_source < 0 || op->found_source >= op->comm->peers) op->found_source = ANY;
        if (layer.observes) MPI(Get_elements_x, (word)status, layer.abi.byte, AT(op->found_nbytes));
    }
}

static Space space_of(const Call *call) {
    return call->flags & OF_WINDOW ? WINDOWS : call->flags & OF_FILE ? FILES : COMMS;
}

/* A file's handle is a pointer in every family. */
static word subject_of(const Frame *frame) {
    const Call *call = frame->call;
    if (has(call, 'C'))
        return call->flags & OF_FILE ? *place_of(frame, 'C') : as_handle(*place_of(frame, 'C'));
    void *given = has(call, 'P') ? pointer(frame, 'P') : NULL;
    if (!given) return layer.abi.self;
    return call->flags & OF_FILE ? *(word *)given : handle_at(given, 0);
}

static void adopt_child(const Frame *frame, Comm *parent) {
    const Call *call = frame->call;
    if (has(call, 'y'))
        adopt(frame, parent, *(word *)pointer(frame, 'y'), FILES);
    else if (has(call, 'x'))
        adopt(frame, parent, handle_at(pointer(frame, 'x'), 0), WINDOWS);
    else if (handle_at(pointer(frame, 'c'), 0) != layer.abi.null_comm)
        adopt(frame, parent, handle_at(pointer(frame, 'c'), 0), COMMS);
}

static void keep(Op *op, Space space, word handle) {
    Op *kept = allocate(sizeof(Op));
    *kept = *op;
    kept->request = handle;
    lock();
    put_op(space, kept);
    unlock();
}

static void discard(Op *op) {
    lock();
    clear_op(op);
    unlock();
}

/* It runs the attributes' callbacks, whose calls are the program's. Programs free communicators
 * in any order, since no MPI waits here, so this takes no number. */
static int free_comm(Frame *frame, Comm *comm, Thread *thread) {
    bool is_seen = !thread->depth && !comm->is_hidden && comm->ranks;
    if (is_checked(comm)) check_between_hosts(comm, true, thread);
    double began = layer.counts && is_seen && !thread->silences ? tally_enter() : 0;
    int error = invoke(frame->call->real, frame->arguments);
    if (began) tally_leave(frame->call, frame->call->name, frame->site, false, 0, began);
    lock();
    if (!error) forget_comm(COMMS, comm);
    release_comm(comm);
    unlock();
    return error;
}

static int make_call(Frame *frame, Op *op, Thread *thread) {
    const Call *call = frame->call;
    word status[STATUS_WORDS] = {0};
    if (has(call, 'S') && *place_of(frame, 'S') == layer.abi.ignored_status)
        *place_of(frame, 'S') = (word)status;
    int source = op->source;
    enter_call(frame, thread);
    if (op->source != source) *place_of(frame, 's') = op->source; /* the observer has chosen */
    /* What the callbacks that copy attributes call is the program's. */
    bool copies_attributes = call->flags & COPIES && has(call, 'c');
    thread->depth -= copies_attributes;
    if (frame->is_skipped)
        *(int *)pointer(frame, 'f') = 0;
    else
        frame->error = invoke(call->real, frame->arguments);
    thread->depth += copies_attributes;
    if (call->flags & NONBLOCKING) {
        if (!frame->error) op->request = handle_at(pointer(frame, 'R'), 0);
    } else if (!has(call, 'f') || (!frame->error && *(int *)pointer(frame, 'f'))) {
        op->is_done = true;
        read_status(op, has(call, 'S') ? pointer(frame, 'S') : NULL);
    }
    if (!frame->error && (has(call, 'c') || has(call, 'x') || has(call, 'y')))
        adopt_child(frame, op->comm);
    leave_call(frame, thread);
    return frame->error;
}

/* The receive of a message that a probe has taken goes on with the probe's operation. */
static int receive_matched(Frame *frame, Thread *thread) {
    lock();
    Op *op = pointer(frame, 'm') ? take_op(MESSAGES, handle_at(pointer(frame, 'm'), 0)) : NULL;
    unlock();
    if (!op) return invoke(frame->call->real, frame->arguments);
    op->call = frame->call, op->nbytes = op->source == NONE ? 0 : room_of(frame, op);
    op->source = op->found_source, op->receive_tag = op->found_tag;
    op->is_matched = true, op->is_done = false;
    frame->count = 1, frame->ops = &op, frame->is_silent = op->is_silent;
    if (make_call(frame, op, thread) || op->is_done)
        discard(op);
    else
        keep(op, REQUESTS, op->request);
    free(op);
    return frame->error;
}

static int operate(Frame *frame, Thread *thread) {
    const Call *call = frame->call;
    word subject = subject_of(frame);
    Op op = {.call = call, .is_active = !(call->flags & PERSISTENT)}, *ops = &op;
    lock();
    Comm *comm = op.comm = find_comm(space_of(call), subject);
    op.serial = ++layer.serials;
    unlock();
    if (call->pattern == FREE) return free_comm(frame, comm, thread);
    /* A wait for a request of pycoll's must be known as one, or it would be counted. */
    bool is_needed = !comm->is_hidden || call->pattern == CREATE ||
                     ((layer.counts || layer.observes) && (has(call, 'R') || has(call, 'm')));
    if (!is_needed || subject == layer.abi.null_comm || !describe(frame, &op)) {
        discard(&op);
        return invoke(call->real, frame->arguments);
    }
    frame->count = 1, frame->ops = &ops;
    frame->is_silent = op.is_silent = comm->is_hidden || thread->silences;
    bool is_compared = call->pattern >= BARRIER && is_checked(comm);
    if (call->pattern == CREATE) frame->child = ++comm->children;
    if (is_compared)
        check_collective(&op, frame->site, thread);
    else if (call->pattern >= BARRIER)
        op.number = ++sequence_of(&op)->number;
    int error = make_call(frame, &op, thread);
    if (is_compared && comm->spans_hosts) {
        if (error && call->pattern >= BCAST) suspect(thread, SUSPECTS);
        check_between_hosts(comm, has(call, 'P'), thread);
    }
    if (!error && call->flags & NONBLOCKING) {
        keep(&op, REQUESTS, op.request);
    } else if (!error && op.is_done && has(call, 'm')) {
        keep(&op, MESSAGES, handle_at(pointer(frame, 'm'), 0));
    } else {
        lock();
        if (!error && has(call, 'P')) forget_comm(space_of(call), comm);
        clear_op(&op);
        unlock();
    }
    return error;
}

int intercept(const Call *call, word *arguments, word caller) {
    if (call->pattern == UPKEEP) return keep_up(call, arguments);
    Thread *thread = this_thread();
    /* MPI's library also comes here from calls that the table leaves out, such as File_set_info. */
    bool is_inner = thread->depth || (layer.code_begin <= caller && caller < layer.code_end);
    if (!layer.is_running || (is_inner && call->pattern != FREE))
        return invoke(call->real, arguments);
    /* pycoll's own waits poll without end, and must not pass for calls of the program's. */
    bool needs_site = layer.counts || !(call->flags & POLLS);
    Frame frame = {call, arguments, .site = needs_site ? layer.stacks->current_site() : NULL};
    switch (call->pattern) {
    case COMPLETE:
        return complete_requests(&frame, thread);
    case START:
        return start_requests(&frame, thread);
    case CANCEL:
    case RELEASE:
        return drop_request(&frame, thread);
    case MATCHED:
        return receive_matched(&frame, thread);
    default:
        return operate(&frame, thread);
    }
}
