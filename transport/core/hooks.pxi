# The C executor's ways back into Python (`pc_hooks`). A plan that relays keeps the GIL throughout.


cdef extern from *:
    """
    static inline void nd_repoint(PyObject *view, const char *data, size_t nbytes) {
        ((PyArrayObject_fields *)view)->data = (char *)data;
        nd_dims(view)[0] = nbytes;
    }
    """
    void nd_repoint(object view, const char *data, size_t nbytes) noexcept


cdef inline pc_status verdict(bint done) noexcept:
    return PC_DONE if done else PC_BLOCKED


cdef inline Reducer reducer_of(Executor executor):
    return executor.running.reducer if executor._reducer is None else executor._reducer


cdef pc_status relay_read(
    void *context, int peer, int position, char *into, size_t nbytes, pc_cell *message
) except PC_RAISED:
    cdef Executor executor = <Executor>context
    cdef Relay relay = executor.relay
    place = nd.view(into, nbytes, None) if into and nbytes > relays.BUFFER_NBYTES else None
    if not relay.read(peer, executor.c.signature, nbytes, position, place):
        return PC_BLOCKED
    message.offset, message.stamp = <uintptr_t>nd.address(relay.holder) + relay.offset, relay.stamp
    return PC_DONE


cdef pc_status relay_stage(void *context, size_t nbytes, char **room) except PC_RAISED:
    cdef Executor executor = <Executor>context
    executor._staged = executor.relay.outgoing(nbytes)
    room[0] = nd.address(executor._staged)
    return PC_DONE


cdef pc_status relay_write(
    void *context, int peer, const char *data, size_t nbytes, double stamp
) except PC_RAISED:
    cdef Executor executor = <Executor>context
    if 0 < <int64_t>nbytes <= relays._SHORT_NBYTES:  # the lane is done with it when it returns
        source = executor._short_view
        nd_repoint(source, data, nbytes)
    else:
        is_staged = data == nd.address(executor._staged)
        source = nd.view(data, nbytes, executor._staged if is_staged else executor._owners)
    executor.relay.write(peer, executor.c.signature, source, stamp)
    return PC_DONE


cdef pc_status relay_next_slice(void *context) except PC_RAISED:
    cdef Executor executor = <Executor>context
    return verdict(executor.relay.next_slice(executor.running.tiling.in_flight))


cdef pc_status relay_settled(void *context) except PC_RAISED:
    return verdict((<Executor>context).relay.settled())


cdef pc_status apply(void *context, const pc_pass *sweep, size_t nbytes) except PC_RAISED with gil:
    cdef Reducer reducer = reducer_of(<Executor>context)
    cdef char *first = sweep.targets[0].at if sweep.targets[0].at else sweep.targets[1].at
    cdef int i
    into = nd.view(first, nbytes, None)
    if not sweep.count:
        reducer.fill(into)
    else:
        # A target may be a later source, so only the last fold may write there.
        partial = nd.vector(nd.dtype(into), nbytes) if sweep.count > 2 else None
        left = nd.view(sweep.sources[0], nbytes, None)
        for i in range(1, sweep.count):
            result = into if i + 1 == sweep.count else partial
            reducer.fold(left, nd.view(sweep.sources[i], nbytes, None), result)
            left = result
    if sweep.targets[0].at and sweep.targets[1].at:
        move(sweep.targets[1].at, first, nbytes, False)
    return PC_DONE


cdef pc_status convert(
    void *context, int buffer, char *into, const char *source, int64_t first, int64_t count
) except PC_RAISED with gil:
    cdef Reducer reducer = reducer_of(<Executor>context)
    cdef const size_t *itemsize = &(<Executor>context).c.program.kernel.itemsize[0]
    if buffer == PC_OUTPUT:
        values = nd.view(source, count * itemsize[PC_SCRATCH], None)
        reducer.store(values, nd.view(into, count * itemsize[PC_OUTPUT], None))
    else:
        values = nd.view(into, count * itemsize[PC_SCRATCH], None)
        reducer.load(nd.view(source, count * itemsize[PC_INPUT], None), values, first)
    return PC_DONE


cdef pc_status admit(void *context, int step, size_t nbytes) except PC_RAISED with gil:
    cdef Executor executor = <Executor>context
    cdef pc_executor *e = &executor.c
    stamps = [e.cells[position].stamp for position in executor.running.plan.arrivals[step]]
    return verdict(executor.admit(e.slice, step, stamps, nbytes))


cdef pc_status stamp(void *context, int step, size_t nbytes) except PC_RAISED with gil:
    cdef Executor executor = <Executor>context
    cdef int i
    for i in range(executor.c.program.plan.steps[step].peer_count):
        executor.c.stamps[i] = executor.stamps[i]
    return PC_DONE


cdef pc_status observe(
    void *context, int step, size_t nbytes, int64_t first
) except PC_RAISED with gil:
    (<Executor>context).observe(step, nbytes, first)
    return PC_DONE


cdef pc_hooks HOOKS = pc_hooks(
    relay_read, relay_stage, relay_write, relay_next_slice, relay_settled,
    apply, convert, admit, stamp, observe,
)
