"""An MPI datatype as a type map, from the calls that made it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from pycoll._util.ndarrays import Array
from pycoll.transport import typemaps
from pycoll.transport.typemaps import TypeMap

_MOST_DEPTH = 64


class Placed(NamedTuple):
    offset: int
    typemap: TypeMap

    def repeated(self, count: int, stride: int) -> Placed:
        return Placed(self.offset, typemaps.strided(count, stride, self.typemap))


class _UnknownError(Exception):
    pass


def decode(datatype: Any) -> Placed | None:
    """`None` if only MPI can pack it."""
    try:
        placed = _decode(datatype, _MOST_DEPTH)
    except _UnknownError:
        return None
    return placed if placed.typemap.nbytes == datatype.size else None


def fields_of_pair(size: int) -> list[tuple[int, int]]:
    """The starts and lengths of a value and an int, which is aligned."""
    index = MPI.INT.size
    value = size - index
    return [(0, size)] if value >= index else [(0, value), (index, index)]


def _decode(datatype: Any, depth: int) -> Placed:
    if datatype.is_predefined:
        return _predefined(datatype)
    inner, combiner, given = datatype.decode()
    try:
        if not depth:
            raise _UnknownError
        if combiner == "STRUCT":
            return _struct(given, depth)
        if not inner:
            raise _UnknownError
        return _derived(combiner, given, _decode(inner, depth - 1), inner.extent)
    finally:
        for each in given.get("datatypes", [inner]):
            each.free()  # which leaves a predefined one alone


def _predefined(datatype: Any) -> Placed:
    size = datatype.size
    if datatype.Get_true_extent() == (0, size):
        return Placed(0, typemaps.run(size))
    if datatype != MPI.SHORT_INT:
        raise _UnknownError
    return _joined([Placed(start, typemaps.run(length)) for start, length in fields_of_pair(size)])


def _derived(combiner: str, given: dict[str, Any], item: Placed, extent: int) -> Placed:
    unit = 1 if combiner.startswith("H") else extent
    match combiner:
        case "DUP" | "RESIZED":
            return item
        case "CONTIGUOUS":
            return item.repeated(given["count"], extent)
        case "VECTOR" | "HVECTOR":
            block = item.repeated(given["blocklength"], extent)
            return block.repeated(given["count"], given["stride"] * unit)
        case "INDEXED" | "HINDEXED" | "INDEXED_BLOCK" | "HINDEXED_BLOCK":
            starts = np.array(given["displacements"], np.int64) * unit
            counts = np.empty(len(starts), np.int64)
            counts[:] = given["blocklength" if combiner.endswith("BLOCK") else "blocklengths"]
            return _blocks(starts, counts, item, extent)
        case "SUBARRAY":
            for axis in _from_innermost(given["sizes"], given["order"]):
                offset, typemap = item.repeated(given["subsizes"][axis], extent)
                item = Placed(offset + given["starts"][axis] * extent, typemap)
                extent *= given["sizes"][axis]
            return item
        case "DARRAY":
            return _distributed(given, item, extent)
    raise _UnknownError


def _from_innermost(sizes: list[int], order: int) -> range:
    axes = range(len(sizes))
    return axes[::-1] if order == MPI.ORDER_C else axes


def _distributed(given: dict[str, Any], item: Placed, extent: int) -> Placed:
    """The ranks fill their grid in row-major order, whatever the array's."""
    place = np.unravel_index(given["rank"], given["psizes"])
    for axis in _from_innermost(given["gsizes"], given["order"]):
        length, ranks, block = (given[name][axis] for name in ("gsizes", "psizes", "dargs"))
        way = given["distribs"][axis]
        if way == MPI.DISTRIBUTE_NONE and ranks > 1:  # MPIs differ on this
            raise _UnknownError
        if way == MPI.DISTRIBUTE_NONE or block == MPI.DISTRIBUTE_DFLT_DARG:
            block = 1 if way == MPI.DISTRIBUTE_CYCLIC else -(-length // ranks)
        starts = np.arange(int(place[axis]) * block, length, ranks * block)
        item = _blocks(starts * extent, np.minimum(block, length - starts), item, extent)
        extent *= length
    return item


def _blocks(starts: Array, counts: Array, item: Placed, extent: int) -> Placed:
    """Block i has `counts[i]` items, from byte `starts[i]` on."""
    starts, counts = starts[counts > 0], counts[counts > 0]
    if not len(starts):
        return Placed(0, typemaps.run(0))
    if (counts == counts[0]).all():
        block, steps = item.repeated(int(counts[0]), extent), np.diff(starts)
        if (steps == steps[:1]).all():
            offset, typemap = block.repeated(len(starts), int(steps[:1].sum()))
            return Placed(offset + int(starts[0]), typemap)
        return Placed(item.offset, typemaps.indexed(starts, 1, block.typemap))
    if typemaps.is_run(item.typemap) and item.typemap.nbytes == extent:
        return Placed(item.offset, typemaps.runs(starts, counts * extent))
    by_count = {n: item.repeated(n, extent).typemap for n in np.unique(counts).tolist()}
    items = [by_count[count] for count in counts.tolist()]
    return Placed(item.offset, typemaps.listed(starts.tolist(), items))


def _struct(given: dict[str, Any], depth: int) -> Placed:
    parts, known = [], {}
    for count, start, field in zip(
        given["blocklengths"], given["displacements"], given["datatypes"], strict=True
    ):
        if field.handle not in known:
            known[field.handle] = _decode(field, depth - 1), field.extent
        item, extent = known[field.handle]
        parts.append(Placed(start + item.offset, item.repeated(count, extent).typemap))
    return _joined(parts)


def _joined(parts: list[Placed]) -> Placed:
    """Runs that follow each other become one."""
    kept: list[Placed] = []
    for part in parts:
        if kept and typemaps.is_run(part.typemap) and typemaps.is_run(kept[-1].typemap):
            offset, nbytes = kept[-1].offset, kept[-1].typemap.nbytes
            if part.offset == offset + nbytes:
                kept[-1] = Placed(offset, typemaps.run(nbytes + part.typemap.nbytes))
                continue
        if part.typemap.nbytes:
            kept.append(part)
    if len(kept) < 2:
        return kept[0] if kept else Placed(0, typemaps.run(0))
    return Placed(0, typemaps.listed([p.offset for p in kept], [p.typemap for p in kept]))
