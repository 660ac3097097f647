"""Fast, checked collective communication for NumPy arrays on MPI processes.

The names here are the public interface, along with the commands. Importing pycoll does not start
MPI; making a communicator does.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from pycoll._util import exits as _exits
from pycoll.errors import (
    CollectiveTimeoutError,
    ConfigError,
    DeadlockError,
    Error,
    MismatchError,
    PeerError,
)
from pycoll.transport.mpi import children as _children

if TYPE_CHECKING:
    from pycoll._adapters import accelerate
    from pycoll._rehearsal.simulation import Simulation, simulate
    from pycoll._runtime.requests import testall, testany, waitall, waitany
    from pycoll._trace.task import Task
    from pycoll.communicator import Communicator, world
    from pycoll.handles import Request, Status
    from pycoll.launch.pool import Pool
    from pycoll.ops import Op
    from pycoll.timing import Timing
    from pycoll.window import Batch, Window

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "CollectiveTimeoutError",
    "Communicator",
    "ConfigError",
    "DeadlockError",
    "Error",
    "MismatchError",
    "Op",
    "PeerError",
    "Pool",
    "Request",
    "Simulation",
    "Status",
    "Task",
    "Timing",
    "Window",
    "accelerate",
    "simulate",
    "testall",
    "testany",
    "waitall",
    "waitany",
    "world",
]

_children.claim_if_first()


@_exits.final_actions.append
def _end_with_the_job() -> None:
    """A rank may raise before it makes a communicator, while its peers already wait in theirs."""
    if "mpi4py.MPI" in sys.modules:
        importlib.import_module("pycoll.transport.mpi.abort").end()


# Loaded on first use, so that the pytest plugin and the launcher do not pay for NumPy.
_MODULES = {
    "_adapters": ("accelerate",),
    "communicator": ("Communicator", "world"),
    "launch.pool": ("Pool",),
    "ops": ("Op",),
    "_trace.task": ("Task",),
    "_rehearsal.simulation": ("Simulation", "simulate"),
    "timing": ("Timing",),
    "window": ("Batch", "Window"),
    "handles": ("Request", "Status"),
    "_runtime.requests": ("testall", "testany", "waitall", "waitany"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"pycoll.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'pycoll' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
