"""Legal lower-case calls, and what a program can tell about the objects that they give."""

import collections
import copy
import enum
import fractions
import operator
import random
import warnings

import numpy as np

from pycoll.transport.mpi.library import MPI
from tests.pycoll._adapters.datatypes import OPS
from tests.pycoll._adapters.spellings import Subclass
from tests.support import LAYOUTS, laid_out

Point = collections.namedtuple("Point", "x y")
Level = enum.IntEnum("Level", "LOW HIGH")


class Metres(float):
    pass


def describe(value):
    """Equal for two objects only if their types, values and flags are, all the way down."""
    kind = type(value)
    if isinstance(value, np.ma.MaskedArray):
        return kind, describe(value.filled(0)), describe(np.ma.getmaskarray(value))
    if isinstance(value, np.ndarray):
        flags = [name for name in ("C", "F", "WRITEABLE", "ALIGNED") if value.flags[name]]
        exact = value.dtype.kind == "O" or value.dtype.char in "gG"
        items = [describe(item) for item in value.flat] if exact else value.tobytes()
        return kind, str(value.dtype), value.dtype.char, value.shape, flags, items
    if isinstance(value, list | tuple):
        return kind, [describe(item) for item in value]
    if isinstance(value, dict):
        return kind, describe(list(value.items()))
    if isinstance(value, set):
        return kind, sorted(value)
    return kind, repr(value)


def _changeable(value):
    if isinstance(value, list | dict | set | bytearray | np.ndarray):
        yield value
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _changeable(item)


def sharing(result, arguments):
    """Which parts of the result are also another of its parts, or a part of the arguments."""
    parts = list(_changeable(result))
    others = parts + list(_changeable(arguments))

    def shared(a, b):
        arrays = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
        return a is b or (arrays and np.may_share_memory(a, b))

    return [
        (i, j) for i, a in enumerate(parts) for j, b in enumerate(others) if i < j and shared(a, b)
    ]


def _numpy_scalar(alike):
    dtype = np.dtype(alike.choice("ddll?bBhHiILqQefgFD"))
    return lambda rng: np.array(rng.randint(0, 2)).astype(dtype)[()]


def _array(alike):
    others = [">f8", ">i2", "m8[s]", "U2", "i4,f8", ("i4", "i2,i2")]
    dtype = alike.choice([*"dddfli?BqeDgO", *others])
    shape = alike.choice([(), (0,), (1,), (3,), (3,), (2, 3), (2, 3), (0, 2), (2, 1, 2), (300,)])
    shape = (20_011,) if dtype in ("d", "l") and alike.random() < 0.15 else shape
    kind = alike.choice([np.ndarray] * 8 + [Subclass] + [np.ma.MaskedArray] * (dtype in ("d", "l")))

    def draw(rng):
        items = np.random.default_rng(rng.getrandbits(32)).integers(0, 3, shape).astype(dtype)
        if dtype != "O" and rng.random() < 0.5:
            items = laid_out(items, rng.choice([*LAYOUTS, "F"]))
        items = items.view(kind)
        if kind is np.ma.MaskedArray:
            items = np.ma.masked_equal(items, 1)
        items.flags.writeable = rng.random() < 0.7
        return items

    return draw


def _any_of(*values):
    return lambda alike: lambda rng: copy.deepcopy(rng.choice(values))


def _containers(alike):
    item = alike.choice(_FAMILIES[:-1])(alike)
    wrap = alike.choice([list, list, tuple, lambda items: dict(enumerate(items))])
    return lambda rng: wrap([item(rng) for _ in range(rng.randrange(3))] * rng.choice([1, 1, 2]))


_SMALL = _any_of(*range(-3, 9))
_FLOATS = _any_of(0.0, 0.5, -1.25, 3.0, 1024.0)
_EDGES = _any_of(2**31, 2**53 + 1, 2**62, 2**63 - 1, 2**63, -(2**63), 2**64 - 1, 2**64, -1, 1)
_NUMBERS = [_SMALL, _SMALL, _FLOATS, _FLOATS, _EDGES, _numpy_scalar, _numpy_scalar, _array]
_NUMBERS += [_any_of(True, False), _any_of(1j, 2 - 1j, 0.5 + 0j), _any_of(10**30, -(7**50), 3)]
_NUMBERS += [_any_of(-0.0, 0.0, float("inf"), float("nan"), 5e-324)]
_NUMBERS += [_any_of(Metres(2.5), Level.HIGH, fractions.Fraction(1, 4))]
_FAMILIES = [*_NUMBERS, _array, _array, _array, _any_of(None)]
_FAMILIES += [
    _any_of("", "a", "na\xefve", "\udc80", "x" * 70_000),
    _any_of(b"", b"\0a", b"b" * 300),
]
_FAMILIES += [_any_of(bytearray(b"ab"), bytearray()), _any_of({1}, {1, 2}, set())]
_FAMILIES += [
    _any_of(np.str_("ab"), np.bytes_(b"a"), np.datetime64(3, "D"), np.timedelta64(2, "s"))
]
_FAMILIES += [_any_of(Point(1, 2.0), Point(0, [1])), _any_of({"a": 1}, {"b": [2]}, {})]
_FAMILIES += [_any_of(collections.Counter("ab"), collections.Counter("bc")), _containers]


def _objects(rng, count):
    """Mostly of one type. Every rank draws them all, to know whether they can be folded."""
    way = rng.choice(["one"] * 5 + ["numbers", "numbers", "odd one", "any"])
    families = [rng.choice(_FAMILIES)(rng)] * count
    if way == "odd one":
        families[rng.randrange(count)] = rng.choice(_FAMILIES)(rng)
    elif way != "one":
        families = [rng.choice(_NUMBERS if way == "numbers" else _FAMILIES)(rng) for _ in families]
    return [family(random.Random(rng.getrandbits(32))) for family in families]


def _folds_in_any_order(op, objects):
    """If an op raises, mpi4py leaves the other ranks waiting. And MPI's ops are associative."""
    folds = {(i, i + 1): MPI.pickle.loads(MPI.pickle.dumps(x)) for i, x in enumerate(objects)}
    for length in range(2, len(objects) + 1):
        for i in range(len(objects) - length + 1):
            j = i + length
            try:
                with warnings.catch_warnings(action="error"):
                    ways = [op(folds[i, k], folds[k, j]) for k in range(i + 1, j)]
            except (TypeError, ValueError, ArithmeticError, MemoryError, Warning):
                return False
            if any(describe(way) != describe(ways[0]) for way in ways):
                return False
            folds[i, j] = ways[0]
    return True


def _last_not_none(left, right):
    return left if right is None else right


def _draw_fold(call):
    rng = call.alike
    names = [*OPS, "REPLACE", "NO_OP", *["SUM"] * 8, "MAX", "MIN"]
    functions = [operator.add, operator.or_, min, np.maximum, _last_not_none]
    op = rng.choice([getattr(MPI, name) for name in names] + functions)
    while True:
        objects = _objects(rng, call.size)
        if op is MPI.MINLOC or op is MPI.MAXLOC:
            objects = [rng.choice([tuple, list])([x, rng.randrange(9)]) for x in objects]
        # A sequence times a large number would not fit in memory.
        numbers = all(isinstance(x, int | float | complex) or _numeric(x) for x in objects)
        if (numbers or op is not MPI.PROD) and _folds_in_any_order(op, objects):
            return op, objects[call.rank]


def _numeric(x):
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biufc"


def draw_objects(call):
    rng, rank, size = call.alike, call.rank, call.size
    moves = ["bcast", "gather", "allgather", "scatter", "alltoall"]
    name = rng.choice(
        [*moves, "allreduce", "allreduce", "reduce", "scan", "exscan"] * 3 + ["barrier"]
    )
    root, op = rng.randrange(size), None
    if name in ("scatter", "alltoall"):
        items = _objects(rng, size * size)[rank::size]
        forms = [items] * 5 + [tuple(items), [items[0]] * size, None, range(rank, rank + size)]
        forms += [np.arange(size) + rank, np.arange(2.0 * size).reshape(size, 2) + rank]
        forms += ["abcdefgh"[:size], dict.fromkeys(range(size))]
        forms += [call.labelled(iter(items), f"iter({items!r:.200})")]
        sent = call.own.choice(forms)
    elif name in moves or name == "barrier":
        sent = _objects(rng, size)[rank]
    else:
        op, sent = _draw_fold(call)
    if name in ("bcast", "scatter") and rank != root:
        sent = call.own.choice([None, None, sent, lambda: "never pickled"])
    call.arrange(name, obj=sent, sendobj=sent, op=op, root=call.integer(root))
