# The executor's way to other hosts: each function hands a transfer to the `MpiLink`, in Python.
#
# An array over the caller's memory keeps the call's buffers alive, since after a failure MPI may
# hold it for longer than the call lasts.


cdef const char *gateway_read(
    void *context, int peer, int position, char *into, size_t nbytes
) noexcept:
    cdef Executor executor = <Executor>context
    try:
        if into and nbytes:
            target = view_of(into, nbytes, executor.bound or executor)
        else:
            target = executor.mpi.spare(position, nbytes)
        if executor.mpi.read(peer, target):
            return data_of(target)
    except BaseException as error:
        executor.error = error
    return NULL


cdef char *gateway_stage(void *context, size_t nbytes) noexcept:
    cdef Executor executor = <Executor>context
    executor.c.link.awaited = NULL
    try:
        executor.staged = executor.mpi.outgoing(nbytes)
        return data_of(executor.staged)
    except BaseException as error:
        executor.error = error
    return NULL


cdef cbool gateway_write(
    void *context, const int32_t *to, int count, const char *data, size_t nbytes
) noexcept:
    cdef Executor executor = <Executor>context
    executor.c.link.awaited = NULL
    try:
        source, executor.staged = executor.staged, None
        if source is None:
            source = view_of(data, nbytes, executor.bound or executor)
        executor.mpi.write([to[i] for i in range(count)], source, 0.0)
        return True
    except BaseException as error:
        executor.error = error
    return False


cdef cbool gateway_next_slice(void *context) noexcept:
    cdef Executor executor = <Executor>context
    executor.c.link.awaited = NULL
    try:
        return executor.mpi.next_slice(executor.program.window)
    except BaseException as error:
        executor.error = error
    return False


cdef cbool gateway_settled(void *context) noexcept:
    cdef Executor executor = <Executor>context
    executor.c.link.awaited = NULL
    try:
        return executor.mpi.settled()
    except BaseException as error:
        executor.error = error
    return False


cdef pc_gateway GATEWAY
GATEWAY.read = <void *>gateway_read
GATEWAY.stage = <void *>gateway_stage
GATEWAY.write = <void *>gateway_write
GATEWAY.next_slice = <void *>gateway_next_slice
GATEWAY.settled = <void *>gateway_settled
