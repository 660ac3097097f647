"""The compiled core, if it was built, and the translation of plans into its form."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pycoll.ops import Reduction
from pycoll.transport.plan import Plan
from pycoll.transport.steps import OUTPUT, Region, Remote
from pycoll.transport.tiling import DIRECT_SLICE_NBYTES, Tiling

missing: str | None = None  # why there is no core
if TYPE_CHECKING:
    from pycoll.transport import _core as core
else:
    try:
        import pycoll.transport._core as core
    except ImportError as error:
        core, missing = None, str(error)

__all__ = ["compile_plan", "core", "missing"]

# The constants of core/program.h.
_CONVERTS, _STABLE, _STABLE_IN_PLACE, _LAST_USE = 1, 2, 4, 8
_NOWHERE, _REMOTE, _REMOTE_KEPT = -1, -2, -3
_HEAD_WORDS, _STEP_WORDS = 3, 10

# Their loops cannot raise, so they may run without the GIL.
_SAFE_UFUNCS = frozenset(
    getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "minimum", "maximum", "fmin", "fmax", "gcd", "lcm"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
    )
)


def encode(plan: Plan) -> list[int]:
    """The plan as a `pc_plan`: a head, the steps, then the lists that the steps point to."""
    words = [len(plan.steps), plan.blocks, plan.scratch_buffers]
    lists: list[int] = []

    def add(items: list[int]) -> int:
        lists.extend(items)
        return _HEAD_WORDS + _STEP_WORDS * len(plan.steps) + len(lists) - len(items)

    def operand(source: Region | Remote | None) -> tuple[int, int]:
        if isinstance(source, Remote):
            return _REMOTE_KEPT if source.keep else _REMOTE, source.peer
        return (_NOWHERE, 0) if source is None else (source.buffer, add(list(source.blocks)))

    flags = zip(
        plan.stable(in_place=False), plan.stable(in_place=True), _last_uses(plan), strict=True
    )
    for step, (stable, stable_in_place, last_use) in zip(plan.steps, flags, strict=True):
        sources = [word for source in step.sources for word in operand(source)]
        words += [
            _CONVERTS * step.convert
            | _STABLE * stable
            | _STABLE_IN_PLACE * stable_in_place
            | _LAST_USE * last_use,
            len(step.extent or ()),
            *operand(step.extent),
            *operand(step.into),
            *(len(step.sources), add(sources), len(step.to), add(list(step.to))),
        ]
    return words + lists


def _last_uses(plan: Plan) -> list[bool]:
    """For each step, whether it stores output that no later step touches."""
    touched: set[int] = set()
    flags = []
    for step in reversed(plan.steps):
        into = step.into
        flags.append(into is not None and into.buffer == OUTPUT and touched.isdisjoint(into.blocks))
        touched.update(b for r in step.regions() if r.buffer == OUTPUT for b in r.blocks)
    return flags[::-1]


def compile_plan(
    plan: Plan, tiling: Tiling, reduction: Reduction | None, is_header: bool
) -> core.Program | None:
    """The plan for the compiled executor; `None` if that lacks a kernel for the reduction."""
    itemsizes = reduction.itemsizes if reduction else (1, 1, 1)
    code = np.array(encode(plan), np.int32)
    program = core.Program(code, itemsizes, tiling, DIRECT_SLICE_NBYTES, is_header)
    return program if reduction is None or _find_kernels(program, reduction) else None


def _find_kernels(program: core.Program, reduction: Reduction) -> bool:
    source, result, accumulator = reduction.dtypes
    function = reduction.operation.function
    if reduction.operation.own or not isinstance(function, np.ufunc):
        return False
    if function not in _SAFE_UFUNCS or accumulator.kind not in "biufc":
        return False
    found = program.set_fold(function, accumulator) and reduction.initial is None
    if source != accumulator:
        found &= program.set_load(f"{source.name}_to_{accumulator.name}")
    if result != accumulator or reduction.divisor:
        found &= program.set_store(f"{accumulator.name}_to_{result.name}", reduction.divisor or 1)
    if reduction.identity is not None:
        program.set_identity(np.array(reduction.identity, accumulator).tobytes())
    return found
