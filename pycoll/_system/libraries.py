"""Whose a file of Python is. A call's source line is the innermost that is not a `LIBRARY`'s."""

from __future__ import annotations

import contextlib
import functools
import os
import site
from importlib.util import find_spec

# The program's; any other installed package's; or pycoll's, mpi4py's, torch's or Python's.
OWN, INSTALLED, LIBRARY = range(3)
_MOST_SITES = 8


@functools.cache
def prefixes() -> dict[str, int]:
    """The first with which a path starts says whose it is."""
    ours, standard = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__)
    folders = {os.path.join(ours, "bench"): OWN, ours: LIBRARY}
    for name in ("mpi4py", "torch"):
        with contextlib.suppress(ValueError):  # a stand-in, which has no spec
            if (spec := find_spec(name)) and spec.origin:
                folders[os.path.dirname(spec.origin)] = LIBRARY
    installed = [os.path.join(standard, "site-packages"), *site.getsitepackages()]
    folders |= dict.fromkeys(installed[:_MOST_SITES], INSTALLED) | {standard: LIBRARY}
    return {os.path.join(path, ""): owner for path, owner in folders.items()} | {
        "<frozen ": LIBRARY
    }


def is_library(path: str) -> bool:
    owners = (owner for start, owner in prefixes().items() if path.startswith(start))
    return next(owners, OWN) == LIBRARY
