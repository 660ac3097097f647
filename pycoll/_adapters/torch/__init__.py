"""pycoll as a back end of `torch.distributed`.

Every `import torch` comes here, by an entry point. So the rest is imported only to make a group.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from pycoll._adapters.torch import missing_mpi
from pycoll.errors import ConfigError, Error

NAME, GLOO = "pycoll", "gloo"
_OLDEST = (2, 13)  # which renamed the methods that a process group has to have
_UNDER_DISPATCHER = (2, 14)  # from which a back end may be written in Python
on_import: Callable[[], None] | None = None  # for the pytest plugin


def register() -> None:
    import torch.distributed as dist

    missing_mpi.report_as_import_error()
    if on_import is not None:
        on_import()
    if not dist.is_available() or hasattr(dist.Backend, NAME.upper()):
        return
    dist.Backend.register_backend(NAME, functools.partial(_create, NAME), True, ["cpu"])
    if _replaces_gloo():
        _replace_gloo()


def _replaces_gloo() -> bool:
    if not (value := os.environ.get("PYCOLL_REPLACE_GLOO", "").strip()):
        return False
    from pycoll._util.text import truth_of

    if (truth := truth_of(value)) is None:
        raise ConfigError(f"PYCOLL_REPLACE_GLOO: {value!r} is neither true nor false")
    return truth


def _replace_gloo() -> None:
    import torch
    import torch.distributed as dist

    def create(options: Any, ignored: Any) -> Any:  # as torch ignores Gloo's `pg_options`
        return _create(GLOO, options, None)

    if torch.__version__ >= _UNDER_DISPATCHER:
        dist.Backend.register_backend(GLOO, create, True, ["cpu"])
    else:
        from pycoll._adapters.torch import renaming

        renaming.serve_gloo_by(create)


def _create(name: str, options: Any, own_options: Any) -> Any:
    import torch

    if torch.__version__ < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise Error(f"pycoll's back end needs torch {oldest} or later, not {torch.__version__}")
    if own_options is not None:
        raise TypeError(
            f'the back end "{NAME}" takes no pg_options, but was given {own_options!r}; '
            "its settings are the PYCOLL_ variables"
        )
    if torch.__version__ >= _UNDER_DISPATCHER:
        from pycoll._adapters.torch.backend import Backend

        return Backend(name, options)
    from pycoll._adapters.torch.process_group import ProcessGroup

    return ProcessGroup(name, options)
