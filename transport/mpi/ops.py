"""mpi4py's predefined ops, as ufuncs."""

from __future__ import annotations

import sys

from pycoll.ops import MEANINGS

_UFUNCS = {meaning.mpi_name: function for function, meaning in MEANINGS.items()}


def translate(op: object) -> object:
    """The ufunc for one of mpi4py's ops. Anything else is returned as it is."""
    mpi = sys.modules.get("mpi4py.MPI")
    if not (mpi and isinstance(op, mpi.Op)):
        return op
    for name, function in _UFUNCS.items():
        if op == getattr(mpi, name):
            return function
    raise ValueError(
        f"of mpi4py's ops pycoll takes {', '.join(_UFUNCS)}, not {op!r}; for MINLOC and "
        "MAXLOC use argmin and argmax, and pass your own op as a function"
    )
