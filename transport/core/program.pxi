# A plan and its op, written out as src/program.h lays them down.

import numpy

from pycoll._util import ufuncs
from pycoll.transport.steps import Remote
from pycoll.transport.tiling import DIRECT_SLICE_NBYTES

cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int ntypes
        const char *types
        void **functions
        void **data

# Their loops cannot raise, so they may run without the GIL.
cdef frozenset SAFE_UFUNCS = frozenset(
    getattr(numpy, name)
    for name in (
        "add subtract multiply divide floor_divide minimum maximum fmin fmax gcd lcm hypot "
        "logaddexp logaddexp2 bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor"
    ).split()
).union(ufuncs.BY_NAME.values())


cdef class Program(BaseProgram):
    def __init__(self, plan, tiling, Reducer reducer, **traits):
        BaseProgram.__init__(self, plan, tiling, reducer, **traits)
        self.code = encode(plan)
        self.c.plan = <const pc_plan *><char *>self.code
        self.c.piece_length, self.c.direct_from = tiling.piece_length, tiling.direct_from
        self.c.direct_stride = DIRECT_SLICE_NBYTES
        self.c.by_lanes, self.c.shares_work = self.by_lanes, self.shares_work
        for buffer in range(3):
            self.c.kernel.itemsize[buffer] = 1 if reducer is None else reducer.reduction.itemsizes[buffer]
        if reducer is not None:
            find_kernels(&self.c.kernel, reducer)
        cdef pc_kernel *kernel = &self.c.kernel
        cdef bint complete = reducer is None or (
            kernel.loop != NULL
            and (kernel.has_identity or all(step.operation != "fill" for step in plan.steps))
            and (kernel.load_copies or kernel.load != NULL)
            and (kernel.store_copies or kernel.store != NULL)
        )
        self.is_self_contained = complete and not self.by_lanes
        self.c.simple = complete and all(
            len(step.extent or ()) <= 1 and not step.convert for step in plan.steps
        )


cdef bytes encode(plan):
    cdef pc_plan head
    cdef pc_step coded
    cdef pc_operand operand
    cdef size_t lists_at = sizeof(pc_plan) + len(plan.steps) * sizeof(pc_step)
    cdef bytearray steps = bytearray(), lists = bytearray()
    head.step_count, head.blocks = len(plan.steps), plan.blocks
    head.scratch_buffers = plan.scratch_buffers
    flags = zip(plan.stable(in_place=False), plan.stable(in_place=True), plan.last_uses)
    for step, (stable, stable_in_place, last_use) in zip(plan.steps, flags):
        coded.flags = (
            PC_CONVERTS * step.convert
            | PC_STABLE * stable
            | PC_STABLE_IN_PLACE * stable_in_place
            | PC_LAST_USE * last_use
            | PC_READS * any(step.remotes())
        )
        coded.width = len(step.extent or ())
        coded.extent = operand_of(step.extent, lists, lists_at)
        coded.into = operand_of(step.into, lists, lists_at)
        sources = bytearray()
        for source in step.sources:
            operand = operand_of(source, lists, lists_at)
            sources += (<char *>&operand)[:sizeof(operand)]
        coded.source_count, coded.sources_at = len(step.sources), append(lists, lists_at, sources)
        coded.peer_count, coded.peers_at = len(step.to), append(lists, lists_at, numbers(step.to))
        steps += (<char *>&coded)[:sizeof(coded)]
    return (<char *>&head)[:sizeof(head)] + bytes(steps + lists)


cdef bytes numbers(items):
    return numpy.array(items, numpy.int32).tobytes()


cdef int32_t append(bytearray lists, size_t lists_at, data) except -1:
    """Returns where it starts in the plan, in words."""
    lists.extend(data)
    return (lists_at + len(lists) - len(data)) // sizeof(int32_t)


cdef pc_operand operand_of(source, bytearray lists, size_t lists_at) except *:
    if source is None:
        return pc_operand(PC_NOWHERE, 0, 0)
    if isinstance(source, Remote):
        return pc_operand(PC_REMOTE_KEPT if source.keep else PC_REMOTE, source.peer, 0)
    at = append(lists, lists_at, numbers(source.blocks))
    return pc_operand(source.buffer, at, source.blocks[0] if len(source) else 0)


cdef int find_kernels(pc_kernel *kernel, Reducer reducer) except -1:
    source, result, accumulator = reducer.reduction.dtypes
    divisor = reducer.reduction.divisor
    kernel.load_copies = source == accumulator
    kernel.store_copies = result == accumulator and not divisor
    kernel.divisor = divisor or 1
    if not kernel.load_copies:
        kernel.load = pc_find_convert(f"{source.name}_to_{accumulator.name}".encode())
    if not kernel.store_copies:
        kernel.store = pc_find_convert(f"{accumulator.name}_to_{result.name}".encode())
    if reducer.function not in SAFE_UFUNCS or accumulator.kind not in "biufcmM":
        return 0
    cdef PyUFuncObject *ufunc = <PyUFuncObject *><void *>reducer.function
    cdef int i, kind = accumulator.num
    for i in range(ufunc.ntypes):
        if ufunc.types[3 * i] == ufunc.types[3 * i + 1] == ufunc.types[3 * i + 2] == kind:
            kernel.loop = <void *>ufunc.functions[i]
            kernel.loop_data = ufunc.data[i] if ufunc.data else NULL
    kernel.fold = pc_find_fold(f"{reducer.function.__name__}_{accumulator.name}".encode())
    if reducer.identity is not None:
        identity = numpy.array(reducer.identity, accumulator)
        memcpy(kernel.identity, nd.address(identity), nd.nbytes(identity))
        kernel.has_identity = True
    return 0
