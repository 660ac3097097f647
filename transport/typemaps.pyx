"""The binding of core/src/typemap.h. `typemaps.py` says what each function does."""

cimport cython

from pycoll.transport.core.c cimport pc_target

from typing import Any

import numpy

cdef extern from "typemap.h" nogil:
    void pc_complete(pc_typemap *)
    void pc_pack(const pc_typemap *, const char *, int64_t, int64_t, pc_target)
    void pc_unpack(const pc_typemap *, pc_target, int64_t, int64_t, const char *)
    void pc_pack_far(const pc_typemap *, const char *, int64_t, int64_t, pc_target)
    void pc_unpack_shared(const pc_typemap *, pc_target, int64_t, int64_t, const char *)
    bint pc_may_overlap(const pc_typemap *, const char *, const pc_typemap *, const char *)
    bint pc_add_at(char *, const int64_t *, const char *, int64_t, int64_t, size_t, bint)
    void pc_fence()

Memory = Any

cdef enum:
    KEEP_GIL_NBYTES = 1 << 18

cdef object BYTE = numpy.dtype(numpy.uint8), WORD = numpy.dtype(numpy.int64)


@cython.freelist(32)
cdef class TypeMap:
    pass


@cython.freelist(8)
cdef class Mapped:
    pass


cdef inline TypeMap begin(pc_kind kind, int64_t count, int64_t stride, TypeMap item):
    cdef TypeMap made = TypeMap.__new__(TypeMap)
    made.c.kind, made.c.count, made.c.stride, made._items = kind, count, stride, item
    made.c.item = NULL if item is None else &item.c
    return made


cdef inline TypeMap complete(TypeMap made):
    pc_complete(&made.c)
    made.nbytes = made.c.nbytes
    return made


cpdef TypeMap run(int64_t nbytes):
    cdef TypeMap made = begin(PC_RUN, 0, 0, None)
    made.c.nbytes = nbytes
    return complete(made)


cpdef bint is_run(TypeMap typemap) noexcept:
    return typemap.c.kind == PC_RUN


cpdef TypeMap strided(int64_t count, int64_t stride, TypeMap item):
    if count == 1:
        return item
    if not (count and item.nbytes) or (item.c.kind == PC_RUN and stride == item.nbytes):
        return run(count * item.nbytes)
    if item.c.kind == PC_STRIDED and stride == item.c.count * item.c.stride:
        return complete(begin(PC_STRIDED, count * item.c.count, item.c.stride, item._items))
    return complete(begin(PC_STRIDED, count, stride, item))


cpdef TypeMap indexed(indices, int64_t stride, TypeMap item):
    if not (nd.size(indices) and item.nbytes):
        return run(0)
    cdef TypeMap made = begin(PC_INDEXED, nd.size(indices), stride, item)
    made._tables, made.c.indices = indices, nd.words(indices, 0)
    return complete(made)


cpdef TypeMap listed(list offsets, list items):
    cdef int64_t count = len(items), end = 0, i
    cdef TypeMap made = begin(PC_LISTED, count, 0, None)
    made._items, made._tables = tuple(items), nd.vector(WORD, 3 * count)
    cdef int64_t *tables = nd.words(made._tables, 0)
    made.c.indices, made.c.ends = tables, tables + count
    made.c.items = <const pc_typemap **>(tables + 2 * count)
    for i in range(count):
        item = <TypeMap?>items[i]
        end += item.nbytes
        tables[i], tables[count + i] = offsets[i], end
        (<const pc_typemap **>tables)[2 * count + i] = &item.c
    return complete(made)


cpdef TypeMap runs(offsets, lengths):
    cdef TypeMap made = begin(PC_LISTED, nd.size(offsets), 0, None)
    ends = numpy.cumsum(lengths, dtype=WORD)
    made._tables, made.c.indices, made.c.ends = (offsets, ends), nd.words(offsets, 0), nd.words(ends, 0)
    return complete(made)


cpdef Mapped mapped(int64_t origin, TypeMap typemap, owner, bint is_writable):
    cdef Mapped made = Mapped.__new__(Mapped)
    made.origin, made.typemap, made.owner, made.is_writable = origin, typemap, owner, is_writable
    return made


cpdef int64_t nbytes(memory) noexcept:
    return (<Mapped>memory).typemap.nbytes if is_mapped(memory) else nd.nbytes(memory)


cdef inline const pc_typemap *map_of(memory, pc_typemap *room) noexcept:
    if is_mapped(memory):
        return &(<Mapped>memory).typemap.c
    room.kind, room.nbytes, room.item = PC_RUN, nd.nbytes(memory), NULL
    pc_complete(room)
    return room


cdef inline char *origin_of(memory) noexcept:
    return <char *>(<Mapped>memory).origin if is_mapped(memory) else nd.address(memory)


cdef void read(memory, int64_t start, char *into, int64_t length, bint is_far, bint streams) noexcept:
    cdef pc_typemap room
    if is_far:
        pc_pack_far(map_of(memory, &room), origin_of(memory), start, length, pc_target(into, streams))
    else:
        pc_pack(map_of(memory, &room), origin_of(memory), start, length, pc_target(into, streams))
    if streams:
        pc_fence()


cdef void write(memory, int64_t start, const char *source, int64_t length) noexcept:
    cdef pc_typemap room
    pc_unpack_shared(map_of(memory, &room), pc_target(origin_of(memory), False), start, length, source)


cpdef int pack(memory, int64_t start, into, int64_t at, int64_t length) except -1:
    cdef pc_typemap room
    cdef const pc_typemap *typemap = map_of(memory, &room)
    cdef char *origin = origin_of(memory)
    cdef pc_target target = pc_target(nd.address(into) + at, False)
    if length <= KEEP_GIL_NBYTES:
        pc_pack(typemap, origin, start, length, target)
    else:
        with nogil:
            pc_pack(typemap, origin, start, length, target)
    return 0


cpdef int unpack(memory, int64_t start, source, int64_t at, int64_t length) except -1:
    cdef pc_typemap room
    cdef const pc_typemap *typemap = map_of(memory, &room)
    cdef pc_target origin = pc_target(origin_of(memory), False)
    cdef char *packed = nd.address(source) + at
    if length <= KEEP_GIL_NBYTES:
        pc_unpack(typemap, origin, start, length, packed)
    else:
        with nogil:
            pc_unpack(typemap, origin, start, length, packed)
    return 0


cpdef object copy_of(memory):
    copy = nd.vector(BYTE, nbytes(memory))
    pack(memory, 0, copy, 0, nd.nbytes(copy))
    return copy


cpdef bint may_overlap(first, second) noexcept:
    cdef pc_typemap one, other
    return pc_may_overlap(map_of(first, &one), origin_of(first), map_of(second, &other), origin_of(second))


cdef bint add_at(into, indices, values) except -1:
    dtype = nd.dtype(into)
    cdef int64_t rows = nd.size(indices), itemsize = nd.itemsize(dtype)
    cdef char kind = nd.kind_of(dtype)
    if nd.code_of(dtype) < 0 or kind not in b"iufc" or not rows:
        return False
    cdef int64_t row_nbytes = nd.nbytes(values) // rows
    cdef char *totals = nd.address(into)
    cdef char *data = nd.address(values)
    cdef int64_t *places = nd.words(indices, 0)
    cdef bint is_float = kind in b"fc", is_done
    itemsize >>= kind == b"c"
    if rows * row_nbytes <= KEEP_GIL_NBYTES:
        return pc_add_at(totals, places, data, rows, row_nbytes, itemsize, is_float)
    with nogil:
        is_done = pc_add_at(totals, places, data, rows, row_nbytes, itemsize, is_float)
    return is_done
