# The inline case of gathers and alltoalls. The lengths still travel, and must come as they did before.


cdef object copy_of(words):
    copy = nd.zero_words(nd.size(words))
    nd.put_bytes(copy, 0, words)
    return copy


cdef object repeat_ragged(Engine engine, name, int root, x, counts, out, bint counted, bint blocking):
    cdef PyObject *found = find(engine.bound, name, None, root, x)
    if not (found and fits(<Bound>found, x, out) and are_as(counts, (<Bound>found).counts)):
        return MISSED
    cdef Bound bound = <Bound>found
    if not may_run(engine, bound, blocking):
        return MISSED
    value = output = new_output(bound) if out is None and bound.receives else out
    if counted:
        value = (output, copy_of(bound.rows) if bound.receives else None)
    return replay_ragged(engine, bound, x, output, value, blocking)


cdef object repeat_bytes(Engine engine, name, int root, x, Buffer sent, Buffer into):
    cdef Bound bound = find_bytes(engine, name, root, x)
    if bound is None or bound.receives != (into is not None):
        return MISSED
    cdef int peer
    cdef int64_t *rows = nd.words(bound.rows, 0)
    for peer in range(engine.size if sent is not None else 0):
        if sent.length_of(peer) != nd.words(bound.records, 0)[3 * peer]:
            return MISSED
    for peer in range(engine.size if into is not None else 0):
        if into.length_of(peer) != rows[peer]:
            return MISSED
    output = None if into is None else into.packed()
    if into is not None:
        if output is None or not nd.is_writable(output) or nd.nbytes(output) != bound.output.nbytes:
            return MISSED
        if nd.overlap(x, output) and (sent is not None or nd.address(x) != nd.address(output) + bound.own_at):
            return MISSED
    return replay_ragged(engine, bound, x, output, output, True) if clear(engine) else MISSED


cdef object repeat_pickles(Engine engine, Route route, x, list lengths):
    cdef Bound bound = find_bytes(engine, route.signature.name, route.root, x)
    if bound is None or bound.route is not route or not (are_as(lengths, bound.counts) and clear(engine)):
        return MISSED
    output = new_output(bound) if bound.receives else None
    if bound.receives and bound.listed_rows is None:
        bound.listed_rows = bound.rows.tolist()
    return replay_ragged(engine, bound, x, output, (output, bound.listed_rows), True)


cdef inline Bound find_bytes(Engine engine, name, int root, x):
    cdef PyObject *found = find(engine.bound, name, BYTES, root, x) if nd.is_array(x) else NULL
    if found and nd.is_packed(x) and nd.nbytes(x) == (<Bound>found).source.nbytes:
        return <Bound>found
    return None


cdef inline bint are_as_before(Engine engine, Bound bound) noexcept:
    cdef int64_t *expected = nd.words(bound.records, bound.sent_words)
    return not memcmp(nd.address(engine.scratch.received), expected, 8 * bound.received_words)


cdef object replay_ragged(Engine engine, Bound bound, x, output, value, bint blocking):
    cdef Executor executor = engine.executor
    cdef Program lengths = bound.route.header
    cdef int64_t *expected = nd.words(bound.records, bound.sent_words)
    cdef int done = 0, ahead = 0
    cdef bint has_lengths
    sent, received = engine.scratch.sent, engine.scratch.received
    memcpy(nd.address(sent), nd.address(bound.records), 8 * bound.sent_words)
    if not bound.receives:  # it may hear none
        memcpy(nd.address(received), expected, 8 * bound.received_words)
    cdef Layout blocks = engine.scratch.header_layout
    if bound.sent_words < bound.received_words:
        blocks.gathered(engine.size, engine.size, 8 * bound.sent_words)
    else:
        blocks.whole(engine.size, engine.size, 8 * bound.sent_words // engine.size)
    take_number(engine, bound, blocking)
    if not engine.one_memory:
        return relay_ragged(engine, bound, x, output, value, blocking)
    engine.busy = True  # a long plan lets go of the GIL
    if bound.route.sends_ahead:
        done = executor.attempt_ahead(lengths, blocks, sent)
        if done == lengths.opening_writes:
            ahead = executor.attempt_ahead(bound.program, bound.layout, x)
    has_lengths = executor.attempt_rest(lengths, blocks, sent, received, done)
    if not (has_lengths and are_as_before(engine, bound)):
        engine.busy = False
        return leave_off(engine, bound, ahead)
    bound.lent = not executor.attempt_rest(bound.program, bound.layout, x, output, ahead)
    engine.busy = False
    if bound.lent:
        return resume(engine, bound, x, value, blocking)
    return value if blocking else engine.make(value, False)


cdef int send_lengths(Engine engine, Bound bound, x) except -1:
    """The lengths' plan has been started. Returns how many steps of the data's went behind it."""
    cdef Executor executor = engine.executor
    cdef Scratch scratch = engine.scratch
    cdef Program lengths = bound.route.header
    cdef int ahead = 0, done = executor.run_until(lengths.opening_writes)
    if done == lengths.opening_writes:
        executor.start(bound.program, bound.layout, x, None, 0)
        ahead = executor.run_until(bound.program.opening_writes)
        executor.start(lengths, scratch.header_layout, scratch.sent, scratch.received, done)
    return ahead


cdef object relay_ragged(Engine engine, Bound bound, x, output, value, bint blocking):
    """The rest of `replay_ragged`, between hosts."""
    cdef Executor executor = engine.executor
    cdef Scratch scratch = engine.scratch
    cdef int ahead = 0, spins = engine.spins() if executor.patient else 0
    cdef bint has_lengths = False, is_done = False
    engine.busy = True  # mpi4py lets go of the GIL
    try:
        executor.number = engine.log.last()
        executor.start(bound.route.header, scratch.header_layout, scratch.sent, scratch.received, 0)
        executor.use_relay()
        executor.relay.cork()  # so that a length and the data behind it are one message
        try:
            ahead = send_lengths(engine, bound, x) if bound.route.sends_ahead else 0
            while True:
                if not has_lengths and executor.run():
                    if not are_as_before(engine, bound):
                        break
                    executor.start(bound.program, bound.layout, x, output, ahead)
                    has_lengths = True
                is_done = has_lengths and executor.run()
                if is_done or not spins:
                    break
                executor.relay.uncork()
                spins -= 1
        finally:
            executor.relay.uncork()
    except (ForeignMessageError, UnreadablePeerError):  # the queue will find these again
        pass
    except BaseException as error:
        engine.queue.begun = True
        engine.abandon(error)
        raise
    finally:
        engine.busy = False
    if not has_lengths:
        return leave_off(engine, bound, ahead)
    bound.lent = not is_done
    if bound.lent:
        return resume(engine, bound, x, value, blocking)
    return value if blocking else engine.make(value, False)
