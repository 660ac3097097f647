"""`pycoll run --stats`: the calls that pycoll runs are counted under mpi4py's names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from pycoll._adapters.mpi4py.collectives import Collectives
from pycoll._adapters.mpi4py.communicators import Intracomm
from pycoll._pmpi.statistics import Statistics


def install(statistics: Statistics) -> None:
    for name, method in vars(Collectives).items():
        if not name.startswith("_"):
            setattr(Intracomm, name, _counted(statistics, name, method))


def _counted(statistics: Statistics, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def counted(comm: Intracomm, *arguments: Any, **keywords: Any) -> Any:
        before = comm._state.accelerated
        statistics.open_call()
        try:
            return method(comm, *arguments, **keywords)
        finally:  # what is left to MPI has been counted there
            statistics.close_call(name if comm._state.accelerated > before else None)

    return counted
