# The inline case of sends and receives, within a host. The engine is busy meanwhile, since pickles
# may run any Python code.

cdef object new_tuple = tuple.__new__


cdef inline bint travels_as_it_is(dtype) noexcept:
    return nd.is_plainly_native(dtype) and not nd.holds_objects(dtype)


cdef inline bint is_ready(x) except -1:
    if nd.is_array(x):
        return nd.is_packed(x) and travels_as_it_is(nd.dtype(x))
    if type(x) is Pickled:
        return (<Pickled>x).table is None
    return type(x) is not tuple and header.fits_record(x)


cdef object send(Engine engine, x, int peer, int64_t tag):
    if not (peer >= 0 and engine.one_memory and is_ready(x) and clear(engine)):
        return MISSED
    cdef Matcher messages = engine.lanes.matcher()
    engine.busy, payload = True, None
    try:
        if nd.is_array(x):
            messages.header.describe(payload := x, 0, None, None)
        elif type(x) is Pickled:
            payload = nd.from_bytes((<Pickled>x).data)
            messages.header.announce_pickle(nd.nbytes(payload), None)
        else:
            messages.header.hold(x)
        return None if messages.fits() and messages.send_now(peer, tag, payload) else MISSED
    finally:
        engine.busy = False


cdef object receive(Engine engine, source, tag, out, bint with_status):
    cdef int64_t peer = system.whole_number(source), number = system.whole_number(tag)
    if not ((0 <= peer < engine.size or source is None) and (number >= 0 or tag is None)):
        return MISSED
    if not (out is None or nd.is_array(out) and nd.is_packed(out) and nd.is_writable(out)):
        return MISSED
    if not (engine.one_memory and clear(engine)):
        return MISSED
    cdef Matcher messages = engine.lanes.matcher()
    cdef Header known = messages.header
    peer, number = matcher.ANY if source is None else peer, matcher.ANY if tag is None else number
    engine.busy = True
    try:
        frame = messages.peek(peer, number, engine.spins())
        if frame is None or not frame.is_whole() or (value := place(known, frame, out)) is MISSED:
            return MISSED
        is_pickle = known.form == header.PICKLED_DATA
        if with_status:
            status = frame.source, messages.tag_of(frame), known.reported_nbytes(frame.nbytes)
        messages.take(frame, None if known.form == header.SCALAR else value)
        if is_pickle:
            value = pickled.of(value, None).load()
            value = value.array if type(value) is Labelled else value
    except BaseException as error:
        if is_interrupt(error) or not isinstance(error, Exception):  # it may have cost a message
            engine.quit(error)
        raise
    finally:
        engine.busy = False
    return (value, new_tuple(Status, status)) if with_status else value


cdef inline object place(Header known, Frame frame, out):
    """The message's lone value, or an array for its payload."""
    if known.form == header.ARRAY and travels_as_it_is(known.dtype):
        if out is None:
            return nd.empty(known.dtype, known.ndim, known.dims)
        return out if nd.nd_has_form(out, known.dtype, known.ndim, known.dims) else MISSED
    if out is None and known.form == header.SCALAR:
        return known.value()
    if out is None and known.form == header.PICKLED_DATA and known.table() is None:
        return nd.vector(BYTE, frame.nbytes)
    return MISSED
