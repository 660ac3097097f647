"""Which cells there are: a fixed sample at each size, and others drawn by seed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pycoll._util.text import round_nbytes
from pycoll.bench.everyday.dice import Dice
from pycoll.bench.layouts import arrays, ghosts, objects
from pycoll.bench.layouts.arrays import Form
from pycoll.bench.layouts.cell import Case, Cell, Scope

TITLES = {
    "views": "Transposes and views",
    "adapter datatypes": "Derived datatypes through `accelerate`",
    "objects": "Objects that hold arrays",
    "adapter objects": "Objects through `accelerate`",
    "ghosts": "Ghost plans",
}
VIEWS, DATATYPES, OBJECTS, ADAPTED, GHOSTS = TITLES
_NBYTES = (10_000, 100_000, 1_000_000, 30_000_000)
_DRAWN_NBYTES = [round(10_000 * 3000 ** (step / 20)) for step in range(21)]
_DTYPES = ("float64", "float64", "float32", "complex128", "complex64", "int32")
_GHOSTS = (200, 1000, 5000, 50_000)


def _form(dtype: str, nbytes: int, proportions: tuple[int, ...], size: int) -> Form:
    """Every rank has a part along every axis."""
    kind = np.dtype(dtype)
    unit = (nbytes / kind.itemsize / math.prod(proportions)) ** (1 / len(proportions))
    return Form(kind, tuple(max(round(unit * share), size) for share in proportions))


def _of_arrays(name: str, recipe: Callable[[Scope], Cell], is_collective: bool) -> Iterator[Case]:
    yield Case(VIEWS, name, recipe)
    if is_collective:  # point to point is MPI's own under the adapter
        yield Case(DATATYPES, name, recipe)


def _transpose(form: Form, cut: int, join: int) -> Iterator[Case]:
    recipe = partial(arrays.transpose, form=form, cut=cut, join=join)
    return _of_arrays(f"alltoall {form} axis={cut} join_axis={join}", recipe, True)


def _along_axis(form: Form, collective: str, axis: int) -> Iterator[Case]:
    recipe = partial(arrays.along_axis, form=form, collective=collective, axis=axis)
    return _of_arrays(f"{collective} {form} axis={axis}", recipe, True)


def _on_view(form: Form, call: str, kind: str) -> Iterator[Case]:
    recipe = {"bcast": arrays.bcast, "allreduce": arrays.allreduce, "sendrecv": arrays.ring}[call]
    return _of_arrays(
        f"{call} {form} {kind}", partial(recipe, form=form, kind=kind), call == "bcast"
    )


def _halo(face: Form, axis: int) -> Iterator[Case]:
    form = face._replace(shape=(*face.shape[:axis], 1, *face.shape[axis:]))
    return _of_arrays(f"halo {form}", partial(arrays.halo, form=form, axis=axis), False)


def _objects(call: str, nbytes: int, count: int) -> Iterator[Case]:
    name = f"{call} of {round_nbytes(nbytes)} in dicts of {count}"
    recipe = partial(objects.call, name=call, nbytes=nbytes, count=count)
    yield Case(OBJECTS, name, recipe)
    if call != "send":
        yield Case(ADAPTED, name, recipe)


def _ghosts(is_forward: bool, count: int, row: tuple[int, ...], dtype: str) -> Iterator[Case]:
    form = Form(np.dtype(dtype), (count // math.prod(row), *row))
    shape = {"rows": form.shape[0], "row": row, "dtype": form.dtype}
    recipe = partial(ghosts.exchange, is_forward=is_forward, **shape)  # type: ignore[arg-type]
    yield Case(GHOSTS, f"{'forward' if is_forward else 'reverse'} {form}", recipe)


def listed(size: int) -> Iterator[Case]:
    for nbytes in _NBYTES:
        square, cube = (
            _form("float64", nbytes, (1, 1), size),
            _form("complex128", nbytes, (1, 1, 1), size),
        )
        yield from _transpose(square, 1, 0)
        yield from _transpose(cube, 0, 1)
        yield from _transpose(cube, 2, 1)
        yield from _along_axis(square, "allgather", 1)
        yield from _on_view(cube, "bcast", "interior")
        yield from _on_view(square, "allreduce", "every other")
        yield from _on_view(square, "sendrecv", "interior")
        yield from _halo(_form("float64", nbytes // 2, (1, 1), size), 2)
        for call in objects.CALLS:
            yield from _objects(call, nbytes, 4)
    for count, is_forward in itertools.product(_GHOSTS, (True, False)):
        yield from _ghosts(is_forward, count, (), "float64")


def drawn(seed: int, number: int, size: int) -> Iterator[Case]:
    """A call on arrays, one on objects and one of a ghost plan."""
    dice = Dice(seed, number, size)
    nbytes, dtype, ndim = dice.pick(_DRAWN_NBYTES), dice.pick(_DTYPES), dice.pick((2, 3, 3, 4))
    form = _form(dtype, nbytes, tuple(dice.pick((1, 1, 2, 3, 8)) for _ in range(ndim)), size)
    call = dice.pick(("alltoall",) * 4 + ("allgather", "gather", "scatter", "halo"))
    if dice.chance(0.3):
        call = dice.pick(("bcast", "allreduce", "sendrecv"))
        cases = _on_view(form, call, dice.pick(arrays.VIEWS))
    elif call == "alltoall":
        cases = _transpose(form, *dice.pick(list(itertools.permutations(range(ndim), 2))))
    elif call == "halo":
        cases = _halo(_form(dtype, nbytes // 2, (1, 2), size), dice.pick((1, 2)))
    else:
        cases = _along_axis(form, call, dice.pick(range(1, ndim)))
    on_objects = dice.pick(objects.CALLS), dice.pick(_DRAWN_NBYTES), dice.pick((1, 3, 10, 40))
    count = round(200 * 250 ** (dice.pick(range(11)) / 10))
    of_ghosts = dice.chance(0.5), count, dice.pick(((), (), (3,), (2, 2))), dice.pick(_DTYPES)
    for case in (*cases, *_objects(*on_objects), *_ghosts(*of_ghosts)):
        yield case._replace(name=f"#{number} {case.name}")
