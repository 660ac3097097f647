"""Memory that all ranks take together, so that all get a `MemoryError` if one lacks it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from pycoll._runtime.engine import Engine
from pycoll._system import quotas
from pycoll._util.ndarrays import Array, DType
from pycoll._util.text import name_ranks

Tell: TypeAlias = Callable[[Any], list[Any]]  # gives every rank's value to every rank

CHECKED_FROM_NBYTES = 1 << 20  # asking how much memory there is takes as long as the rest


def shortage(engine: Engine, what: str, nbytes: int, copies: int) -> str | None:
    """Pages are not refused when memory runs out: the kernel kills some process instead."""
    if nbytes < CHECKED_FROM_NBYTES or copies * nbytes <= (free := quotas.available_memory()):
        return None
    return (
        f"{what} of {nbytes:,} bytes{f' for each of {copies} ranks' * (copies > 1)} does not fit "
        f"the {free:,} bytes of memory that are available on the host of rank {engine.rank}"
    )


def allocate(tell: Tell, what: str, shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros, of this rank's own."""
    try:
        array = np.zeros(shape, dtype)
    except MemoryError:
        array = None
    lacking = [rank for rank, lacks in enumerate(tell(array is None)) if lacks]
    if lacking or array is None:
        raise MemoryError(f"{name_ranks(lacking)} cannot allocate {what} of {dtype}{list(shape)}")
    return array
