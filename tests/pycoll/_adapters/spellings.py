"""The ways to tell mpi4py where a message lies: what holds the memory, and what describes it."""

import array
import ctypes
import functools
import itertools

import numpy as np

from pycoll.transport.mpi.library import MPI
from tests.pycoll._adapters.datatypes import Shape, draw_derived, numbers, padding
from tests.pycoll._adapters.exporters import OldTensor, Tensor

_GUARD = 64
_FILLER = 0xA5
# Before 2.1, NumPy cannot mark a DLPack tensor as read-only.
VERSIONED_DLPACK = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class Subclass(np.ndarray):
    pass


class Memory:
    """A buffer's bytes, between guards where its holder allows them."""

    def __init__(self, dtype, content, offset=0):
        self.dtype = dtype
        self.whole = np.full(len(content) + 2 * _GUARD, _FILLER, np.uint8)
        self.inner = self.whole[_GUARD + offset :][: len(content)]
        self.inner[:] = content
        self.first = 0  # the item at which the message starts
        self.undefined = slice(0)  # the items that MPI may use as scratch

    def move_to(self, holder):
        self.whole = self.inner = np.frombuffer(holder, np.uint8)
        return holder

    def observe(self):
        """The guards and the items, less all that MPI leaves open."""
        items = self.inner.copy().view(self.dtype)
        if self.dtype.kind == "c":
            items += 0  # the sign of a product's zero depends on the order
        items[self.undefined] = 0
        items.view(np.uint8).reshape(-1, self.dtype.itemsize)[:, padding(self.dtype)] = 0
        start = self.inner.ctypes.data - self.whole.ctypes.data if len(self.inner) else 0
        guards = np.concatenate([self.whole[:start], self.whole[start + len(self.inner) :]])
        return guards, items


def _dimensions(rng, count):
    if count == 1 and rng.random() < 0.5:
        return ()
    factor = next((factor for factor in (3, 2, 5) if count % factor == 0), 1)
    return rng.choice([(factor, count // factor), (count // factor, 1, factor)])


def _hold(call, dtype, content, writable):
    """An object with these bytes, and the format that mpi4py will find in it."""
    rng, char = call.own, dtype.char
    ways = ["array"] * 5 + ["C", "F", "subclass", "other dtype", "bytearray", "MPI.buffer"]
    ways += ["memoryview", "address"] + ["bytes"] * (not writable)
    ways += ["array.array"] * (char in "bBhHiIlLqQfd") + ["ctypes"] * (char in "?bBhHiIlLqQfdg")
    ways += ["DLPack", "old DLPack"] * (char in "?bBhHiIlLqQefdFD")
    ways += ["scalar"] * (not writable and len(content) == dtype.itemsize and char in "ilfd")
    way = rng.choice(ways)
    own_memory = way in ("bytes", "bytearray", "array.array", "scalar")
    offset = rng.choice([0] * 8 + [1, 4]) * (not own_memory)
    memory = Memory(dtype, content, offset)
    call.memories.append(memory)
    items = memory.inner.view(dtype)
    needs_writable = way in ("ctypes", "old DLPack") or (way == "DLPack" and not VERSIONED_DLPACK)
    read_only = not (writable or needs_writable or own_memory) and rng.random() < 0.3
    items.flags.writeable = not read_only
    if way in ("C", "F") or ("DLPack" in way and rng.random() < 0.5):
        order = way if way in ("C", "F") else rng.choice("CF")
        items = items.reshape(_dimensions(rng, len(items)), order=order)
        way = f"{way.replace(order, 'array') if way == order else way} in {order} order"
    holder = {
        "array": lambda: items,
        "subclass": lambda: items.view(Subclass),
        "other dtype": lambda: items.view(
            rng.choice(["i1", "u1", dtype.newbyteorder()][: 2 + (char in "ifd")])
        ),
        "bytes": lambda: memory.move_to(content.tobytes()),
        "bytearray": lambda: memory.move_to(bytearray(content)),
        "array.array": lambda: memory.move_to(array.array(char, content.tobytes())),
        "scalar": lambda: items[0],
        "memoryview": lambda: memoryview(items),
        "MPI.buffer": lambda: MPI.buffer(items),
        "address": lambda: MPI.buffer.fromaddress(items.ctypes.data, items.nbytes, read_only),
        "ctypes": lambda: (_ctype(dtype) * len(items)).from_buffer(memory.inner),
        "DLPack": lambda: Tensor(items),
        "old DLPack": lambda: OldTensor(items),
    }[way.partition(" in ")[0]]()
    if isinstance(holder, Tensor):
        code = np.dtype(dtype.str).char
    else:
        code = memoryview(holder).format.lstrip("@<")
    notes = " read-only" * read_only + f" at offset {offset}" * bool(offset)
    name = "pairs" if dtype.names else dtype
    return call.labelled(holder, f"<{way}: {name} {items.shape} as {code!r}{notes}>"), code


def _ctype(dtype):
    return ctypes.c_longdouble if dtype.char == "g" else np.ctypeslib.as_ctypes_type(dtype)


@functools.cache
def _named_by(code):
    try:
        return MPI.Datatype.fromcode(code)
    except (KeyError, ValueError):
        return None


def integers(call, values, tuples=True):
    """A sequence of integers, in any of its forms."""
    forms = [list] * 3 + [tuple] * tuples + [np.array, lambda v: np.array(v, np.int32)]
    forms += [lambda v: np.repeat(v, 2)[::2], lambda v: np.array(v, np.uint64)]
    forms += [lambda v: array.array("i", v), lambda v: [np.int32(item) for item in v]]
    return call.own.choice(forms)(values)


class Speller:
    """Makes one call's messages. Counts are in predefined items, and are multiples of `unit`."""

    def __init__(self, call, kind, unit=1, op=None, shape=None):
        self.call, self.kind, self.unit, self.op, self.shape = call, kind, unit, op, shape

    def _shape(self):
        if self.shape:
            return self.shape
        if self.kind.dtype.names or self.call.own.random() < 0.8:
            return Shape(self.kind.datatype)
        return draw_derived(self.call, self.kind, self.unit)

    def _buffer(self, shape, entries, role):
        """The holder, and the datatype's spelling: `None` if that is left to the holder."""
        call, dtype, datatype = self.call, self.kind.dtype, shape.datatype
        count = entries * shape.extent
        if role == "out":
            content = np.full(count * dtype.itemsize, _FILLER, np.uint8)
        else:
            content = numbers(call.data, dtype, count, self.op).view(np.uint8)
        holder, code = _hold(call, dtype, content, writable=role != "in")
        if _named_by(code) == datatype and call.own.random() < 0.7:
            return holder, None
        codes = [code for code in (dtype.char, dtype.str[1:]) if _named_by(code) == datatype]
        return holder, call.own.choice([datatype, datatype, *codes])

    def _join(self, holder, counts, displacements, datatype, pair):
        forms = [[counts, displacements, datatype], [pair((counts, displacements)), datatype]]
        if datatype is None:
            forms += [[pair((counts, displacements))]]
        # Outside a pair or a list of four, a tuple of counts would be taken for a pair.
        if displacements is None and not isinstance(counts, tuple):
            forms += [[counts, datatype]] * 2
            forms += [[counts]] * 2 * (datatype is None)
            if counts is None:
                forms += [[]] * 14 if datatype is None else [[datatype]] * 6
        form = self.call.own.choice(forms)
        return self.call.own.choice([list, list, tuple])([holder, *form]) if form else holder

    def even(self, role, count, blocks=1, counted=False):
        """`blocks` blocks of `count` items each. The role is "in", "out" or "in and out"."""
        call, rng, shape = self.call, self.call.own, self._shape()
        entries = count // shape.items
        if not count and rng.random() < 0.2:
            return rng.choice([[None, 0, shape.datatype], [None, shape.datatype]])
        start = rng.choice([0] * 6 + [1, 3])
        spare = rng.choice([0] * 6 + [1, 2]) + shape.overhang
        holder, datatype = self._buffer(shape, start + entries * blocks + spare, role)
        call.memories[-1].first = start * shape.extent
        if count and blocks == 1 and not self.shape and rng.random() < 0.04:
            if not isinstance(holder, np.generic | Tensor) and not self.kind.dtype.names:
                address = MPI.Get_address(holder) + start * shape.datatype.extent
                absolute = shape.datatype.Create_hindexed([1], [address]).Commit()
                return [
                    MPI.BOTTOM,
                    entries,
                    call.owned(absolute, f"<address in {call.spell(holder)}>"),
                ]
        entries = call.integer(entries) if spare or counted or rng.random() < 0.2 else None
        start = call.integer(start) if start or rng.random() < 0.1 else None
        return self._join(holder, entries, start, datatype, rng.choice([tuple, list]))

    def _places(self, entries, overlapping=False):
        """Each block's displacement, and the same in a word: `None`, a stride, or themselves."""
        rng, size = self.call.own, len(entries)
        way = rng.choice(["packed"] * 3 + ["gaps", "shuffled", "both", "stride", "overlapping"])
        if way == "stride" or (way == "overlapping" and overlapping):
            stride = max(entries) + rng.randrange(3) if way == "stride" else 0
            return [stride * block for block in range(size)], stride
        order = rng.sample(range(size), size) if way in ("shuffled", "both") else range(size)
        places, end = [0] * size, 0
        for block in order:
            places[block] = end + rng.randrange(3) * (way in ("gaps", "both"))
            end = places[block] + entries[block]
        if places == [0, *itertools.accumulate(entries[:-1])]:
            return places, None
        places = [
            place if n or rng.random() < 0.5 else 0
            for place, n in zip(places, entries, strict=True)
        ]
        return places, places

    def uneven(self, role, counts, overlapping=False):
        call, rng, shape, size = self.call, self.call.own, self._shape(), len(counts)
        entries = [count // shape.items for count in counts]
        places, short = self._places(entries, overlapping)
        spare = rng.choice([0] * 4 + [1, 2]) + shape.overhang
        total = max(map(sum, zip(places, entries, strict=True))) + spare
        holder, datatype = self._buffer(shape, total, role)
        if short is places or rng.random() < 0.4:
            short = integers(call, places)
        balanced = entries == [total // size + (block < total % size) for block in range(size)]
        if balanced and rng.random() < 0.7:
            entries = None
        elif len(set(entries)) == 1 and rng.random() < 0.5:
            entries = call.integer(entries[0])
        else:
            entries = integers(call, entries)
        return self._join(holder, entries, short, datatype, tuple)

    def typed(self, role, counts):
        """For Alltoallw, whose displacements are in bytes."""
        call, shape = self.call, self._shape()
        entries = [count // shape.items for count in counts]
        places, _ = self._places(entries)
        total = max(map(sum, zip(places, entries, strict=True))) + shape.overhang
        holder, _ = self._buffer(shape, total, role)
        pair = integers(call, entries), integers(call, [p * shape.datatype.extent for p in places])
        datatypes = [shape.datatype] * len(counts)
        return call.own.choice([[holder, pair, datatypes], [holder, *pair, datatypes]])

    def in_place(self, lists=True):
        datatype = self.shape.datatype if self.shape else self.kind.datatype
        forms = [MPI.IN_PLACE] * 3 + [None]
        forms += [[MPI.IN_PLACE, 0, datatype], (MPI.IN_PLACE, datatype)] * lists
        return self.call.own.choice(forms)

    def ignored(self, role, count):
        """An argument that only the root reads."""
        if self.call.own.random() < 0.4:
            return self.even(role, count)
        return self.call.own.choice([None, None, None, [None, None], "unread", MPI.IN_PLACE])
