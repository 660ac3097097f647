"""Spellings drawn at random from the whole native API."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pycoll.bench.everyday import ops
from pycoll.bench.everyday.arrays import IN_PLACE, RECORD, Form
from pycoll.bench.everyday.calls import halo, messages, moves, objects, reductions, scalars
from pycoll.bench.everyday.calls.scalars import Scalar
from pycoll.bench.everyday.cell import Recipe
from pycoll.bench.everyday.dice import SCALARS, SHAPES, Dice
from pycoll.bench.everyday.ops import Op

# A choice that is written twice is twice as likely.
_WIDE = ("float64", "float64", "float32", "int64", "int32")
_NUMBERS: tuple[str, ...] = (*_WIDE, *_WIDE, "float16", "int16", "int8", "uint8", "uint32")
_NUMBERS += ("uint64", "bool", "complex128", "complex64")
_MOVABLE = (*_NUMBERS, "records", "records", "datetime64[s]", "U4", "S8")
_LAYOUTS = ("strided", "reversed", "fortran", "swapped", "readonly", "list", "memoryview")
_FOLDS = ("allreduce", "allreduce", "allreduce", "reduce", "scan", "exscan")
_CUTS = (None, "uneven", "counts")


class _Dice(Dice):
    def nonblocking(self) -> bool:
        return self.chance(0.25)

    def root(self, collective: str) -> int:
        rooted = collective in ("reduce", "gather", "scatter", "bcast")
        return self.pick(range(self.size)) if rooted else 0

    def tag(self) -> int:
        return self.pick((0, 0, 7, 1000))

    def axis(self, form: Form) -> int:
        return self.pick((0, 0, -1, *range(len(form.shape))))

    def out(self, in_place: bool = False) -> str | None:
        return self.pick(
            (None, None, None, "array", "array", "strided", *[IN_PLACE] * 2 * in_place)
        )

    def form(self, dtypes: Sequence[str], layouts: Sequence[str] = _LAYOUTS, ndim: int = 1) -> Form:
        """Of at least `ndim` dimensions. About half are plain arrays."""
        name = self.pick(dtypes)
        dtype = RECORD if name == "records" else np.dtype(name)
        shape = self.pick([shape for shape in self.pick(SHAPES) if len(shape) >= ndim])
        possible = {
            "fortran": len(shape) > 1,
            "swapped": dtype.kind in "iufc" and dtype.itemsize > 1,
            "list": name in ("float64", "int64"),
            "memoryview": name in _WIDE,
        }
        layout = self.pick([layout for layout in layouts if possible.get(layout, True)])
        return Form(dtype, shape, layout if self.chance(0.5) else "")

    def op(self, dtype: np.dtype[np.generic], without: Sequence[str] = ()) -> Op:
        names = [name for name, meaning in ops.MEANINGS.items() if dtype.kind in meaning.kinds]
        name = self.pick([name for name in names if name not in without])
        name = "sum" if self.chance(0.35) else name
        return Op(name, self.pick(ops.spellings(name)))


def _is_writable(form: Form) -> bool:
    return form.layout not in ("readonly", "list", "memoryview")


def _fold(dice: _Dice) -> Recipe:
    collective, form = dice.pick(_FOLDS), dice.form(_NUMBERS)
    if dice.chance(0.04):
        form = Form(form.dtype, ())
    op = dice.op(form.dtype, ["mean"] * collective.endswith("scan"))
    keeps_dtype = op.dtypes(form.dtype)[1] == form.dtype
    out = dice.out(in_place=keeps_dtype and _is_writable(form) and collective != "exscan")
    with_initial = collective == "exscan" and op.name in ("sum", "max") and keeps_dtype
    return partial(
        reductions.fold,
        collective=collective,
        form=form,
        op=op,
        root=dice.root(collective),
        out="array" if out == "strided" and not form.shape else out,
        initial=5 if with_initial and dice.chance(0.6) else None,
        nonblocking=dice.nonblocking(),
    )


def _reduce_scatter(dice: _Dice) -> Recipe:
    form = dice.form(_NUMBERS)
    return partial(
        reductions.reduce_scatter,
        form=form,
        op=dice.op(form.dtype),
        ragged=dice.chance(0.5),
        out=dice.out(),
        nonblocking=dice.nonblocking(),
    )


def _cumsum(dice: _Dice) -> Recipe:
    form = dice.form(_WIDE)
    return partial(reductions.cumsum, form=form, axis=dice.axis(form))


def _arg_extreme(dice: _Dice) -> Recipe:
    method = dice.pick(("argmin", "argmax"))
    if dice.chance(0.4):
        scalar = Scalar(dice.pick(("float", "int")))
        return partial(scalars.arg_extreme, method=method, scalar=scalar)
    return partial(reductions.arg_extreme, method=method, form=dice.form(_WIDE))


def _bcast(dice: _Dice) -> Recipe:
    form = dice.form(_MOVABLE)
    root, out = dice.root("bcast"), dice.out(in_place=_is_writable(form))
    return partial(moves.bcast, form=form, root=root, out=out, nonblocking=dice.nonblocking())


def _gather(dice: _Dice) -> Recipe:
    collective, form = dice.pick(("gather", "allgather")), dice.form(_MOVABLE)
    return partial(
        moves.gather,
        collective=collective,
        form=form,
        root=dice.root(collective),
        axis=dice.axis(form),
        ragged=dice.chance(0.5),
        return_counts=dice.chance(0.3),
        out=dice.out(),
        nonblocking=dice.nonblocking(),
    )


def _scatter(dice: _Dice) -> Recipe:
    form = dice.form(_MOVABLE)
    return partial(
        moves.scatter,
        form=form,
        root=dice.root("scatter"),
        axis=dice.axis(form),
        cut=dice.pick(_CUTS),
        out=dice.out(),
        nonblocking=dice.nonblocking(),
    )


def _alltoall(dice: _Dice) -> Recipe:
    form = dice.form(_MOVABLE)
    return partial(
        moves.alltoall,
        form=form,
        cut=dice.pick((*_CUTS, "array of counts")),
        axis=dice.axis(form),
        return_counts=dice.chance(0.3),
        out=dice.out(),
        nonblocking=dice.nonblocking(),
    )


def _transpose(dice: _Dice) -> Recipe:
    form = dice.form(_NUMBERS, ndim=2)
    axis = dice.pick(range(len(form.shape)))
    return partial(
        moves.alltoall,
        form=form,
        cut=dice.pick((None, None, "uneven")),
        axis=axis,
        join_axis=dice.pick([other for other in range(len(form.shape)) if other != axis]),
        out=dice.out(),
        nonblocking=dice.nonblocking(),
    )


def _barrier_or_offset(dice: _Dice) -> Recipe:
    if dice.chance(0.5):
        return scalars.offset
    return partial(moves.barrier, nonblocking=dice.nonblocking())


def _scalar_fold(dice: _Dice) -> Recipe:
    collective, scalar = dice.pick(_FOLDS), Scalar(dice.pick(SCALARS))
    if collective != "exscan" and dice.chance(0.05):
        root = dice.root(collective)
        long = Scalar("long int")
        return partial(scalars.fold, collective=collective, scalar=long, op=Op(), root=root)
    truth = scalar.dtype.kind == "b"
    without = ["fmax", "gcd", "magnitude", *["any", "all"] * (not truth)]
    op = dice.op(scalar.dtype, without + ["mean"] * collective.endswith("scan"))
    with_initial = (
        collective == "exscan" and op.name == "sum" and scalar.name in ("int", "np.int64")
    )
    return partial(
        scalars.fold,
        collective=collective,
        scalar=scalar,
        op=op,
        root=dice.root(collective),
        initial=5 if with_initial and dice.chance(0.6) else None,
        nonblocking=dice.nonblocking(),
    )


def _scalar_move(dice: _Dice) -> Recipe:
    collective, scalar = dice.pick(("bcast", "gather", "allgather")), Scalar(dice.pick(SCALARS))
    root, nonblocking = dice.root(collective), dice.nonblocking()
    if collective == "bcast":
        return partial(scalars.bcast, scalar=scalar, root=root, nonblocking=nonblocking)
    return partial(
        scalars.gather, collective=collective, scalar=scalar, root=root, nonblocking=nonblocking
    )


def _object_move(dice: _Dice) -> Recipe:
    collective = dice.pick(("bcast", "scatter", "gather", "allgather", "alltoall"))
    kind = dice.pick(list(objects.OBJECTS))
    return partial(objects.move, collective=collective, kind=kind, root=dice.root(collective))


def _object_fold(dice: _Dice) -> Recipe:
    collective, op = dice.pick(_FOLDS), dice.pick(list(objects.OPS))
    _, _, kinds = objects.OPS[op]
    kind, root = dice.pick(kinds), dice.root(collective)
    return partial(objects.fold, collective=collective, kind=kind, op=op, root=root)


def _ping_pong(dice: _Dice) -> Recipe:
    if dice.size == 1:
        return _ring(dice)
    payload, tag = dice.pick(("array", "array", "array", "scalar", "object")), dice.tag()
    if payload == "scalar":
        return partial(messages.scalar_ping_pong, scalar=Scalar(dice.pick(SCALARS)), tag=tag)
    if payload == "object":
        return partial(messages.object_ping_pong, kind=dice.pick(list(objects.OBJECTS)), tag=tag)
    receive = dice.pick((None, None, "wildcards", "return_status", "probe"))
    form = dice.form(_MOVABLE)
    return partial(messages.ping_pong, form=form, tag=tag, receive=receive, out=dice.out())


def _ring(dice: _Dice) -> Recipe:
    form, finish = (
        dice.form(_MOVABLE),
        dice.pick(("waitall", "waitall", "wait", "waitany", "testall")),
    )
    return partial(messages.ring, form=form, finish=finish, tag=dice.tag(), out=dice.out())


def _sendrecv(dice: _Dice) -> Recipe:
    form, periodic = dice.form(_MOVABLE), dice.chance(0.7)
    return partial(messages.sendrecv, form=form, periodic=periodic, tag=dice.tag(), out=dice.out())


def _halo(dice: _Dice) -> Recipe:
    form = dice.form((*_WIDE, "complex128"), layouts=("strided", "fortran"))
    return partial(
        halo.halo,
        form=form,
        axes=dice.pick(range(min(len(form.shape), 3))) + 1,
        width=dice.pick((1, 1, 2)),
        periodic=dice.chance(0.5),
        nonblocking=dice.nonblocking(),
    )


# In a hundred draws, about this many of each.
_SHARES: dict[Callable[[_Dice], Recipe], int] = {
    _fold: 20,
    _reduce_scatter: 4,
    _cumsum: 2,
    _arg_extreme: 3,
    _bcast: 6,
    _gather: 9,
    _scatter: 5,
    _alltoall: 5,
    _transpose: 3,
    _barrier_or_offset: 2,
    _scalar_fold: 10,
    _scalar_move: 4,
    _object_move: 6,
    _object_fold: 4,
    _ping_pong: 6,
    _ring: 4,
    _sendrecv: 3,
    _halo: 4,
}
_KINDS = [kind for kind, share in _SHARES.items() for _ in range(share)]


def draw(seed: int, number: int, size: int) -> Recipe:
    """The same on every rank. It does not depend on which other numbers are drawn."""
    dice = _Dice(seed, number, size)
    return dice.pick(_KINDS)(dice)
