"""The files whose frames are not the program's."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from importlib.util import find_spec


@functools.cache
def prefixes() -> dict[str, bool]:
    """The first with which a path starts says whether that is a library's.

    Those are pycoll, mpi4py and torch, and what Python puts between them and the program.
    """
    ours = os.path.dirname(os.path.dirname(__file__))
    found = {os.path.join(ours, "bench", ""): False, os.path.join(ours, ""): True}
    for name in ("mpi4py", "torch"):
        with contextlib.suppress(ValueError):  # a stand-in, which has no spec
            if (spec := find_spec(name)) and spec.origin:
                found[os.path.join(os.path.dirname(spec.origin), "")] = True
    return found | {"<frozen ": True, contextlib.__file__: True, threading.__file__: True}


def is_library(path: str) -> bool:
    return next((verdict for start, verdict in prefixes().items() if path.startswith(start)), False)
