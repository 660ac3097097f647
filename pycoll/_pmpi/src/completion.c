/* The calls on requests. Each takes its requests' operations out of the table while it runs. */
#include "layer.h"

enum { FEW = 8 };

/* Room for a call's requests, which is on the stack if they are few. */
typedef struct {
    Op *ops[FEW];
    word handles[FEW], statuses[FEW * STATUS_WORDS];
    bool is_held[FEW];
    word *spilled;
} Room;

static void *requests_of(const Frame *frame) {
    return has(frame->call, 'h') ? place_of(frame, 'h') : pointer(frame, 'q');
}

/* Gives room for the statuses. */
static word *take_requests(Frame *frame, Room *room, const Thread *thread) {
    const void *requests = requests_of(frame);
    int count = has(frame->call, 'k') ? integer(frame, 'k') : 1, known = 0, heard = 0;
    frame->count = count = requests && count > 0 ? count : 0;
    frame->ops = room->ops, frame->handles = room->handles, frame->is_held = room->is_held;
    room->spilled = NULL;
    if (count > FEW) {
        frame->handles = room->spilled =
            allocate(sizeof(word) * (size_t)count * (3 + STATUS_WORDS));
        frame->ops = (Op **)(room->spilled + count);
        frame->is_held = (bool *)(room->spilled + 2 * (size_t)count);
    }
    lock();
    for (int at = count - 1; at >= 0; at--) {
        Op *op = frame->ops[at] = take_op(REQUESTS, frame->handles[at] = handle_at(requests, at));
        known += op != NULL, heard += op && !op->is_silent;
        frame->is_held[at] = false;
    }
    unlock();
    frame->is_silent = known ? !heard : thread->silences > 0;
    return count > FEW ? room->spilled + 3 * (size_t)count : room->statuses;
}

static void return_requests(Frame *frame, Room *room) {
    lock();
    for (int at = 0; at < frame->count; at++) {
        Op *op = frame->ops[at];
        if (!op) continue;
        bool is_kept = op->call->flags & PERSISTENT && frame->call->pattern != RELEASE;
        if (op->is_done && !is_kept) {
            clear_op(op);
            free(op);
            continue;
        }
        if (op->is_done) op->is_active = op->is_done = op->may_be_cancelled = false;
        put_op(REQUESTS, op);
    }
    unlock();
    free(room->spilled);
}

static void note_done(Frame *frame, int index, int status_index) {
    Op *op = index >= 0 && index < frame->count ? frame->ops[index] : NULL;
    if (!op || !op->is_active) return;
    op->is_done = true;
    read_status(op, (char *)pointer(frame, 'S') + status_index * layer.abi.status_nbytes);
}

static void note_completions(Frame *frame) {
    const Call *call = frame->call;
    if (has(call, 'u')) {
        int done = *(int *)pointer(frame, 'u');
        for (int at = 0; at < done && at < frame->count; at++)
            note_done(frame, ((int *)pointer(frame, 'j'))[at], at);
    } else if (has(call, 'i')) {
        note_done(frame, *(int *)pointer(frame, 'i'), 0);
    } else if (frame->error || !has(call, 'f') || *(int *)pointer(frame, 'f')) {
        /* After an error, some of several may be left open. */
        for (int at = 0; at < frame->count; at++)
            if (!frame->error || !has(call, 'k') ||
                handle_at(requests_of(frame), at) == layer.abi.null_request)
                note_done(frame, at, at);
    }
}

static void answer_no(const Frame *frame) {
    if (has(frame->call, 'f')) *(int *)pointer(frame, 'f') = 0;
    if (has(frame->call, 'u')) *(int *)pointer(frame, 'u') = 0;
    if (has(frame->call, 'i')) *(int *)pointer(frame, 'i') = UNDEFINED;
}

int complete_requests(Frame *frame, Thread *thread) {
    Room room;
    word *statuses = take_requests(frame, &room, thread);
    if (*place_of(frame, 'S') == layer.abi.ignored_status) *place_of(frame, 'S') = (word)statuses;
    enter_call(frame, thread);
    if (frame->is_skipped) {
        answer_no(frame);
    } else {
        void *requests = requests_of(frame);
        for (int at = 0; frame->is_observed && at < frame->count; at++)
            if (frame->is_held[at]) put_handle(requests, at, layer.abi.null_request);
        frame->error = invoke(frame->call->real, frame->arguments);
        for (int at = 0; frame->is_observed && at < frame->count; at++)
            if (frame->is_held[at]) put_handle(requests, at, frame->handles[at]);
        if (frame->count && !(frame->call->flags & KEEPS)) note_completions(frame);
    }
    leave_call(frame, thread);
    return_requests(frame, &room);
    return frame->error;
}

int start_requests(Frame *frame, Thread *thread) {
    Room room;
    take_requests(frame, &room, thread);
    lock();
    for (int at = 0; at < frame->count; at++) {
        Op *op = frame->ops[at];
        if (op) op->is_active = true, op->starts++, op->serial = ++layer.serials;
    }
    unlock();
    enter_call(frame, thread);
    frame->error = invoke(frame->call->real, frame->arguments);
    /* Open MPI may give a persistent request a new handle as it starts. */
    for (int at = 0; at < frame->count; at++)
        if (frame->ops[at]) frame->ops[at]->request = handle_at(requests_of(frame), at);
    leave_call(frame, thread);
    return_requests(frame, &room);
    return frame->error;
}

/* Cancel and Request_free. A receive that is freed counts as having had its message. */
int drop_request(Frame *frame, Thread *thread) {
    Room room;
    take_requests(frame, &room, thread);
    Op *op = frame->count ? frame->ops[0] : NULL;
    enter_call(frame, thread);
    frame->error = invoke(frame->call->real, frame->arguments);
    if (op && !frame->error && frame->call->pattern == CANCEL) {
        op->may_be_cancelled = true;
    } else if (op && !frame->error) {
        read_status(op, NULL);
        if (!op->is_active) op->found_source = NONE;
        if (op->may_be_cancelled) op->found_source = ANY;
        op->is_done = true;
    }
    leave_call(frame, thread);
    return_requests(frame, &room);
    return frame->error;
}

/* For the observer: whether MPI has finished with a request, which stays as it is. */
bool ask_request(word handle, int *source, int *tag) {
    word status[STATUS_WORDS] = {0};
    int flag = 0, is_cancelled = 0;
    if (!MPI(Request_get_status, handle, AT(flag), (word)status) && !flag) return false;
    MPI(Test_cancelled, (word)status, AT(is_cancelled));
    *source = *(int *)((char *)status + layer.abi.source_at);
    *source = is_cancelled ? NONE : *source < 0 ? ANY : *source;
    *tag = *(int *)((char *)status + layer.abi.tag_at);
    return true;
}

/* And whether a message is there for a receive, from this source. */
bool has_message(const Op *op, int source) {
    int flag = 0;
    MPI(Iprobe, source == ANY ? layer.abi.any_source : source,
        op->receive_tag == ANY ? layer.abi.any_tag : op->receive_tag, op->comm->handle, AT(flag),
        layer.abi.ignored_status);
    return flag;
}
