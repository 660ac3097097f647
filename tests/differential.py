"""Draws calls over the whole interface by seed, and holds each result against NumPy's.

    python -m tests.differential SEED CALLS TRANSPORT...

Rank 0 prints a line for each transport, with a digest of every rank's results. Some results are
sums of fractions in ordered mode, so equal digests mean equal rounding too.
"""

import functools
import hashlib
import math
import sys

import numpy as np

import pycoll
from tests.support import LAYOUTS, halo_case, laid_out, same

NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", ">i4", "u4", "i8", "u8"]
NUMBERS += ["f2", "f4", "f8", ">f8", "g", "c8", "c16", "G"]
OTHERS = ["S3", "U2", "M8[s]", "i2,>f4"]
NAMED = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "mean": np.add}
NAMED |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
NAMED |= {"any": np.logical_or, "all": np.logical_and}
FOLDS = ["reduce", "allreduce", "scan", "exscan", "reduce_scatter"]
# The kinds of collective, as methods of `Drawing`, each as often as it should be drawn.
I_FORMS = ["spread", "gather", "alltoall"] * 2 + ["fold"] * 8
COLLECTIVES = [*I_FORMS, "scalars", "derived", "objects", "halo", "patterns"]


def last_nonzero(left, right):
    """Associative, and not commutative."""
    return np.where(right != 0, right, left)


def native(array):
    return array.astype(array.dtype.newbyteorder("="))


def stored(array, layout, swaps):
    """A copy in this layout. If it `swaps`, numbers get the other byte order."""
    if swaps and array.dtype.kind in "iufc":
        array = array.astype(array.dtype.newbyteorder())
    return laid_out(array, layout)


class Drawing:
    """Every rank draws the same, including every other rank's input.

    If `left_open` is a list, the kinds in `I_FORMS` do not wait. They append each request to it,
    with a function that checks its result.
    """

    def __init__(self, comm, ordered, seed, left_open=None):
        self.comm, self.ordered, self.rank, self.size = comm, ordered, comm.rank, comm.size
        self.rng = self.data = np.random.default_rng(seed)  # for one spelling, and for values
        self.digest, self.left_open = hashlib.sha256(), left_open

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def pick_own(self, choices):
        """Ranks may differ in it."""
        return choices[self.rng.integers(len(choices), size=self.size)[self.rank]]

    def shape(self, least_ndim=0):
        shape = self.rng.integers(1, 6, self.rng.integers(least_ndim, 4)).tolist()
        if shape:
            shape[self.rng.integers(len(shape))] = self.pick([0, *range(1, 12), 130, 1100, 9001])
        return shape

    def array(self, shape, dtype):
        dtype = np.dtype(dtype)
        if shape and shape[-1] and self.rng.random() < 0.05:  # a stride of 0
            return np.broadcast_to(self.values([*shape[:-1], 1], dtype), shape)
        return self.values(shape, dtype)

    def values(self, shape, dtype):
        if self.ordered and dtype.kind in "fc":
            return np.asarray(self.data.normal(size=shape)).astype(dtype)
        return np.asarray(self.data.integers(0, 4, shape)).astype(dtype)

    def counts(self, total):
        if self.rng.integers(2):
            return None
        return np.diff([0, *np.sort(self.rng.integers(0, total + 1, self.size - 1)), total])

    def ragged(self, dtype):
        shape = self.shape(1)
        axis = int(self.rng.integers(-len(shape), len(shape)))
        lengths = self.rng.integers(0, shape[axis] + 2, self.size)
        if self.rng.integers(2):
            lengths[:] = shape[axis]
        xs = []
        for shape[axis] in lengths:
            xs.append(self.array(shape, dtype))
        return xs, axis

    def part(self, x, counts, axis=0):
        cuts = self.size if counts is None else np.cumsum(counts)[:-1]
        return np.array_split(x, cuts, axis)[self.rank]

    def check(self, found, expected):
        if isinstance(expected, np.ndarray):
            assert type(found) is np.ndarray
            same(native(found), native(expected))
            is_padded = found.dtype.char in "gG"  # with bytes that no operation defines
            self.digest.update((found.astype(complex) if is_padded else native(found)).tobytes())
        else:
            assert type(found) is type(expected) and found == expected, (found, expected)
            self.digest.update(repr(found).encode())

    def make(self, name, x, expected, lengths=None, **options):
        """Ranks differ in layout, in how they pass `out`, and in whether they wait at once."""
        self.text = f"{name}({np.asarray(x).dtype}{list(np.shape(x))}, {options.get('op', '')})"
        given, is_read_only = x, self.pick_own([False] * 4 + [True])
        if isinstance(x, np.ndarray):
            given = stored(x, self.pick_own(LAYOUTS), self.pick_own([False] * 6 + [True]))
            if is_read_only:  # a copy would lose a stride of 0
                given = x.view() if 0 in x.strides else given
                given.flags.writeable = False
        layout, prefix = self.pick_own([None, None, "in place", *LAYOUTS]), self.pick_own(["", "i"])
        out, swaps = None, self.pick_own([False] * 6 + [True])
        if isinstance(expected, np.ndarray) and layout:
            if layout != "in place":
                out = stored(np.zeros_like(expected), layout, swaps)
            elif (np.shape(x), np.asarray(x).dtype) == (expected.shape, expected.dtype):
                out = given if isinstance(given, np.ndarray) and not is_read_only else None
        if lengths is not None:
            options["return_counts"] = True

        def verify(found):
            if lengths is not None:
                found, counts = found
                self.check(counts, None if expected is None else np.array(lengths))
            assert out is None or found is out
            self.check(found, expected)
            if isinstance(x, np.ndarray) and out is not given:
                same(native(given), native(x))

        if self.left_open is not None:
            request = getattr(self.comm, "i" + name)(given, out=out, **options)
            self.left_open.append((request, verify))
        else:
            found = getattr(self.comm, prefix + name)(given, out=out, **options)
            verify(found.wait() if prefix else found)

    def spread(self):
        name, root = self.pick(["bcast", "scatter"]), self.pick(range(self.size))
        x = self.array(self.shape(name == "scatter"), self.pick(NUMBERS + OTHERS))
        for _ in range(self.pick([1, 3])):  # a repeat sends no header
            knows, options, expected = self.pick_own([False, True]), {}, x
            if name == "scatter":
                axis = int(self.rng.integers(-x.ndim, x.ndim))
                options = {"axis": axis, "counts": self.counts(x.shape[axis])}
                expected = self.part(x, **options)
            if self.rank != root and not knows:
                options = {}
            self.make(name, x, expected, root=root, **options)

    def gather(self):
        (xs, axis), root = self.ragged(self.pick(NUMBERS + OTHERS)), self.pick(range(self.size))
        lengths, whole = self.pick([None, [x.shape[axis] for x in xs]]), np.concatenate(xs, axis)
        if self.rng.integers(2):
            self.make("allgather", xs[self.rank], whole, lengths, axis=axis)
        else:
            expected = whole if self.rank == root else None
            self.make("gather", xs[self.rank], expected, lengths, axis=axis, root=root)

    def alltoall(self):
        xs, join = self.ragged(self.pick(NUMBERS + OTHERS))
        axis = self.pick(range(xs[0].ndim))
        counts = [self.counts(x.shape[axis]) for x in xs]
        if axis != join % xs[0].ndim:
            counts = counts[:1] * self.size
        parts = [self.part(x, own, axis) for x, own in zip(xs, counts, strict=True)]
        lengths = self.pick([None, [part.shape[join] for part in parts]])
        options = {"axis": axis, "join_axis": join, "counts": counts[self.rank]}
        self.make("alltoall", xs[self.rank], np.concatenate(parts, join), lengths, **options)

    def fold(self):
        name, dtype = self.pick(FOLDS), np.dtype(self.pick(NUMBERS))
        ops = ["sum", "prod", "min", "max", "any", "all", np.maximum, last_nonzero]
        ops += [pycoll.Op(last_nonzero, elementwise=True, identity=0)]
        ops += ["and", "or", "xor"] if dtype.kind in "biu" else []
        ops += [np.subtract] if dtype.kind != "b" else []
        ops += ["mean"] if name not in ("scan", "exscan") and dtype.kind != "c" else []
        op, shape = self.pick(ops), self.shape(name == "reduce_scatter")
        function = NAMED[op] if isinstance(op, str) else getattr(op, "function", op)
        xs = [self.array(shape, dtype) for _ in range(self.size)]
        result = dtype.newbyteorder("=")
        if op in ("any", "all"):
            result = np.dtype(bool)
        elif op == "mean" and dtype.kind in "biu":
            result = np.dtype(float)
        elif op == "sum" and dtype.kind == "b":
            result = np.dtype(np.int64)
        wide = np.float32 if result == np.float16 else result
        operands, options = [x.astype(wide) for x in xs], {"op": op}
        if name == "scan":
            operands = operands[: self.rank + 1]
        elif name == "exscan":
            initial = self.array(self.pick([[], shape]), result)
            has_initial = self.pick([True, False]) or op not in ("sum", "prod", "or", "all")
            first = np.broadcast_to(initial if has_initial else function.identity, shape)
            operands = [first.astype(wide)] * (has_initial or not self.rank) + operands[: self.rank]
            options["initial"] = initial if has_initial else None
        with np.errstate(all="ignore"):
            expected = functools.reduce(function, operands)
            expected = np.asarray(expected / self.size if op == "mean" else expected).astype(result)
        if name == "reduce":
            options["root"] = self.pick(range(self.size))
            expected = expected if self.rank == options["root"] else None
        elif name == "reduce_scatter":
            options["counts"] = self.counts(shape[0])
            expected = self.part(expected, options["counts"])
        self.make(name, xs[self.rank], expected, **options)

    def scalars(self):
        kinds = self.pick([[int], [float], [int, float], [np.float32], [np.int64], [np.uint8]])
        scale = self.pick([1, 2**62]) if kinds == [int] else 1
        xs = [self.pick(kinds)(scale * n) for n in self.data.integers(1, 9, self.size).tolist()]
        op, rank, root = self.pick(["sum", "prod"]), self.rank, self.pick(range(self.size))
        with np.errstate(all="ignore"):
            folds = [xs[0]]
            for x in xs[1:]:
                folds.append(folds[-1] + x if op == "sum" else folds[-1] * x)
        self.make("allreduce", xs[rank], folds[-1], op=op)
        self.make("scan", xs[rank], folds[rank], op=op)
        self.make("reduce", xs[rank], folds[-1] if rank == root else None, op=op, root=root)
        self.make("bcast", xs[rank], xs[root], root=root)
        found = self.comm.exscan(xs[rank], op)
        assert found == (folds[rank - 1] if rank else NAMED[op].identity)
        assert self.comm.argmax(xs[rank]) == (max(xs), xs.index(max(xs)))
        lengths = [int(x) for x in xs]
        self.check(self.comm.offset(lengths[rank]), (sum(lengths[:rank]), sum(lengths)))
        if scale == 1:
            self.make("allgather", xs[rank], np.array(xs))

    def derived(self):
        dtype = self.pick([dtype for dtype in NUMBERS if dtype != "f2"])
        xs, axis = self.ragged(dtype)
        self.text = f"cumsum, argmin or argmax of {dtype}"
        whole = np.cumsum(np.concatenate(xs, axis), axis)
        found = self.comm.cumsum(laid_out(xs[self.rank], self.pick_own(LAYOUTS)), axis)
        self.check(found, self.part(whole, [x.shape[axis] for x in xs], axis))
        stack, name = self.array([self.size, *self.shape(1)], dtype), self.pick(["min", "max"])
        x = laid_out(stack[self.rank], self.pick_own(LAYOUTS))
        extremes, ranks = getattr(self.comm, "arg" + name)(x)
        self.check(extremes, getattr(stack, name)(0))
        self.check(ranks, getattr(stack, "arg" + name)(0))

    def patterns(self):
        comm, rank, root = self.comm, self.rank, self.pick(range(self.size))
        xs = [self.array(self.shape(), self.pick(NUMBERS + OTHERS)) for _ in range(self.size)]
        sends = self.rng.random((self.size, self.size)) < 0.4
        x, self.text = laid_out(xs[rank], self.pick_own(LAYOUTS)), "exchange, share or sum"
        found = comm.exchange(dict.fromkeys(np.flatnonzero(sends[rank]), x))
        self.check(list(found), np.flatnonzero(sends[:, rank]).tolist())
        for source, part in found.items():
            self.check(part, xs[source])
        self.check(comm.share(x, root), xs[root])
        parts = [self.data.normal(size=self.pick([0, 5, 3000])) * 9.0**r for r in range(self.size)]
        self.check(comm.sum(parts[rank]), np.float64(math.fsum(np.concatenate(parts))))

    def objects(self):
        comm, rank, root = self.comm, self.rank, self.pick(range(self.size))
        items = [[r, "x" * self.pick([0, 9, 900, 70_000])] for r in range(self.size)]
        self.text = "a call on objects"
        self.check(comm.bcast_object(items[rank], root), items[root])
        self.check(comm.scatter_object(items, root), items[rank])
        self.check(comm.gather_object(items[rank], root), items if rank == root else None)
        self.check(comm.allgather_object(items[rank]), items)
        found = comm.alltoall_object([(rank, item) for item in items])
        self.check(found, [(source, items[rank]) for source in range(self.size)])
        self.check(comm.scan_object(items[rank]), [n for item in items[: rank + 1] for n in item])

    def messages(self):
        comm, dests, tag = self.comm, self.rng.permutation(self.size), self.pick(range(3))
        xs = [self.array(self.shape(), self.pick(NUMBERS + OTHERS)) for _ in dests]
        dest, source = dests[self.rank], dests.tolist().index(self.rank)
        x, way = laid_out(xs[self.rank], self.pick_own(LAYOUTS)), self.pick_own(range(3))
        out = self.pick_own([None, laid_out(np.zeros_like(xs[source]), self.pick_own(LAYOUTS))])
        self.text = f"a message, way {way}: {x.dtype}{list(x.shape)}"
        if way == 0:
            found = comm.sendrecv(x, dest, source, sendtag=tag, out=out)
        elif way == 1:
            request = comm.irecv(source, tag, out=out)
            comm.send(x, dest, tag)
            found = request.wait()
        else:
            request = comm.isend(x, dest, tag)
            assert comm.probe(source) == (source, tag, xs[source].nbytes)
            found = comm.recv(source, out=out)
            request.wait()
        self.check(found, xs[source])

    def halo(self):
        rows = self.pick([n for n in range(1, self.size + 1) if self.size % n == 0])
        dims = self.pick([(self.size,), (rows, self.size // rows), (rows, 1, self.size // rows)])
        widths, periodic = self.rng.integers(1, 3, len(dims)), self.rng.random(len(dims)) < 0.5
        rest, dtype = self.pick([(), (3,)]), self.pick(NUMBERS)
        u, expected = halo_case(self.rng, self.rank, dims, widths, periodic, rest, dtype)
        self.text = f"halo({dims}, width={widths}, periodic={periodic})"
        u = laid_out(u, self.pick_own(LAYOUTS))
        self.check(self.comm.halo(u, dims, width=widths, periodic=periodic), expected)

    def run(self, calls):
        kinds, seeds = [*COLLECTIVES, "messages", "messages"], []
        for number in range(calls):
            # Familiar calls take paths of their own, so spellings come back with other values.
            seeds.append(
                self.data.choice(seeds[-3:]) if number % 5 > 2 else self.data.integers(2**62)
            )
            self.rng, self.text = np.random.default_rng(seeds[-1]), ""
            try:
                getattr(self, self.pick(kinds))()
            except Exception as error:
                error.add_note(f"in draw {number} on rank {self.rank}: {self.text}")
                raise
        return self.digest.digest()


def main(seed, calls, *transports):
    for transport in transports:
        digest = hashlib.sha256()
        for ordered in (False, True):
            with pycoll.Communicator(transport=transport, ordered=ordered, timeout=30) as comm:
                own = Drawing(comm, ordered, [int(seed), ordered]).run(int(calls))
                digest.update(b"".join(comm.allgather_object(own)))
        if comm.rank == 0:
            compiled = not sys.modules["pycoll._runtime.engine"].__file__.endswith(".py")
            print("compiled" if compiled else "plain", digest.hexdigest(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
