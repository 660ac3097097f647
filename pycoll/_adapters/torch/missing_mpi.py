"""Making `from mpi4py import MPI` an `ImportError` on a machine that has no MPI.

mpi4py's wheels raise a `RuntimeError` there. Lightning tries that import in every `Trainer()`, and
catches only `ImportError`. So pycoll, which brings mpi4py, would break it by being installed.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_MODULE = "mpi4py.MPI"


class MissingLibraryError(ImportError, RuntimeError):
    pass


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        for finder in sys.meta_path:
            if finder.__module__.partition(".")[0] == "mpi4py":
                try:
                    return finder.find_spec(name, path, target)
                except RuntimeError as error:
                    raise MissingLibraryError(*error.args, name=name) from None
        return None


def report_as_import_error() -> None:
    """mpi4py's own finder comes last. After Python's, this one sees no import that those serve."""
    if _Finder not in sys.meta_path and PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, _Finder)
