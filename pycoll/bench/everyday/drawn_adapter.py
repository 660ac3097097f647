"""Spellings drawn at random from mpi4py's collectives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pycoll.bench.everyday.arrays import RECORD, Form, Shape
from pycoll.bench.everyday.calls import lower_case, upper_case
from pycoll.bench.everyday.calls.objects import OBJECTS
from pycoll.bench.everyday.calls.scalars import Scalar
from pycoll.bench.everyday.calls.wording import PAIRS, UNTYPED, Wording
from pycoll.bench.everyday.cell import Recipe
from pycoll.bench.everyday.dice import SCALARS, SHAPES, Dice

# A choice that is written twice is twice as likely.
_NUMBERS = [np.dtype(code) for code in "ddddddffflllliiibBBhIL??DF"]
_HOLDERS = ("fortran", "readonly", "memoryview", "array.array", "DLPack", *UNTYPED)
_STYLES = ("short", "short", "keywords", "keywords", "positional", "all keywords")
_FOLDS = ("Allreduce", "Allreduce", "Allreduce", "Reduce", "Scan", "Exscan")
# The kinds of dtype that each op is drawn with. V is a pair of a value and an index.
_KINDS = {"SUM": "iufc", "PROD": "ifc", "MIN": "iuf", "MAX": "iuf", "MINLOC": "V", "MAXLOC": "V"}
_KINDS |= dict.fromkeys(("LAND", "LOR", "LXOR"), "biu")
_KINDS |= dict.fromkeys(("BAND", "BOR", "BXOR"), "iu")
_OPS = (*["SUM"] * 7, "MAX", *_KINDS)
_OBJECT_OPS = {
    "SUM": ("str", "tuple", "list[100]"),
    "MAX": ("str", "tuple"),
    "MIN": ("str", "tuple"),
    "BOR": ("set", "dict"),
    "function": ("int", "list[100]"),
}


def _shape(dice: Dice) -> Shape:
    return (1,) if dice.chance(0.15) else dice.pick(dice.pick(SHAPES))


def _wording(dice: Dice, form: Form, moves: bool) -> Wording:
    dtype = form.dtype
    possible = {
        "fortran": len(form.shape) > 1 and not dtype.names,
        "array.array": dtype.kind in "iuf",
        "DLPack": not dtype.names,
    }
    holder = dice.pick([holder for holder in _HOLDERS if possible.get(holder, True)])
    holder = holder if dice.chance(0.4) else ""
    if form.shape in ((), (1,)) and not (moves or dtype.names) and dice.chance(0.3):
        holder = "scalar"
    datatypes = ["name"] * 6
    if not dtype.names:
        datatypes += ["sized", "code", *["vector"] * moves]
        datatypes += [""] * 8 * (holder not in UNTYPED or dtype == np.uint8)
    return Wording(
        holder=holder,
        datatype=dice.pick(datatypes),
        length=dice.pick(("", "", "", "", "", "count", "count", "offset")),
        counts=dice.pick(("counts", "pair", "apart")),
        sequence=dice.pick(("list", "list", "tuple", "int32-tuple", "int64", "int32")),
        brackets=dice.pick(("[]", "[]", "()")),
    )


def _on_buffers(dice: Dice, method: str, form: Form, op: str = "") -> Recipe:
    receiving = sending = _wording(dice, form, moves=not op)
    inferable = not (receiving.holder or form.dtype.names) and receiving.datatype != "sized"
    if inferable and dice.chance(0.3):
        sending = sending._replace(datatype="", length="")
    return upper_case.Collective(
        method,
        form,
        sending,
        receiving,
        dice.pick(_STYLES),
        op,
        root=dice.pick(range(dice.size)) if method in upper_case.ROOTED else 0,
        in_place=dice.chance(0.3),
        placeholder=dice.chance(0.7),
        gap=dice.chance(0.15) and not op,
        nonblocking=dice.chance(0.08),
    )


def _buffer_fold(dice: Dice, methods: Sequence[str] = _FOLDS) -> Recipe:
    method, op = dice.pick(methods), dice.pick((*_OPS, "user"))
    dtypes = [*_NUMBERS, *PAIRS.values()]
    dtype = dice.pick([dtype for dtype in dtypes if dtype.kind in _KINDS.get(op, "if")])
    shape = () if method in _FOLDS and dice.chance(0.04) else _shape(dice)
    return _on_buffers(dice, method, Form(dtype, shape), op)


def _buffer_move(dice: Dice, methods: Sequence[str]) -> Recipe:
    form = Form(dice.pick([*_NUMBERS, RECORD]), _shape(dice))
    return _on_buffers(dice, dice.pick(methods), form)


def _barrier(dice: Dice) -> Recipe:
    text = dice.pick(("Barrier()", "Barrier()", "barrier()", "barrier()", "Ibarrier().Wait()"))
    return partial(lower_case.barrier, text=text)


def _on_objects(dice: Dice, method: str, payload: Scalar | Form | str, op: str = "") -> Recipe:
    root = dice.pick(range(dice.size)) if method in lower_case.ROOTED else 0
    return lower_case.Collective(method, payload, dice.pick(_STYLES), op, root)


def _array(dice: Dice, kinds: str) -> Form:
    dtype, shape = dice.pick([dtype for dtype in _NUMBERS if dtype.kind in kinds]), _shape(dice)
    return Form(dtype, shape, dice.pick(("", "", "", "", "strided", "fortran" * (len(shape) > 1))))


def _scalar_fold(dice: Dice) -> Recipe:
    op = dice.pick(_OPS)
    kinds = _KINDS[op].replace("V", "if") + "b" * (op in ("SUM", "MAX", "BAND", "BOR"))
    scalar = dice.pick([each for each in map(Scalar, SCALARS) if each.dtype.kind in kinds])
    if op == "SUM" and dice.chance(0.05):
        scalar = Scalar("long int")
    return _on_objects(dice, dice.pick(_FOLDS).lower(), scalar, op)


def _array_fold(dice: Dice) -> Recipe:
    """mpi4py's other ops ask for an array's truth value, and so fail."""
    op = dice.pick((*["SUM"] * 6, "PROD", "BAND", "BOR", "BXOR"))
    return _on_objects(dice, dice.pick(_FOLDS).lower(), _array(dice, _KINDS[op]), op)


def _object_fold(dice: Dice) -> Recipe:
    op = dice.pick(list(_OBJECT_OPS))
    return _on_objects(dice, dice.pick(_FOLDS).lower(), dice.pick(_OBJECT_OPS[op]), op)


def _object_move(dice: Dice) -> Recipe:
    method = dice.pick(
        ("bcast", "bcast", "allgather", "allgather", "gather", "scatter", "alltoall")
    )
    payloads: list[Scalar | Form | str] = [Scalar(dice.pick(SCALARS)), _array(dice, "biufc")]
    return _on_objects(dice, method, dice.pick([*payloads, dice.pick(list(OBJECTS))]))


# In a hundred draws, about this many of each.
_SHARES: dict[Callable[[Dice], Recipe], int] = {
    _buffer_fold: 23,
    partial(_buffer_fold, methods=("Reduce_scatter", "Reduce_scatter_block")): 4,
    partial(_buffer_move, methods=("Bcast",)): 6,
    partial(_buffer_move, methods=("Gather", "Allgather", "Scatter", "Alltoall")): 13,
    partial(_buffer_move, methods=("Gatherv", "Allgatherv", "Scatterv", "Alltoallv")): 14,
    partial(_buffer_move, methods=("Alltoallw",)): 1,
    _barrier: 2,
    _scalar_fold: 13,
    _array_fold: 4,
    _object_fold: 3,
    _object_move: 17,
}
_DRAWS = [kind for kind, share in _SHARES.items() for _ in range(share)]


def draw(seed: int, number: int, size: int) -> Recipe:
    """The same on every rank. It does not depend on which other numbers are drawn."""
    dice = Dice(seed, number, size)
    return dice.pick(_DRAWS)(dice)
