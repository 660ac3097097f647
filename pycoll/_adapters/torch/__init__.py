"""pycoll as a back end of `torch.distributed`.

Every `import torch` comes here, by an entry point. So the rest is imported only to make a group.
"""

from __future__ import annotations

from typing import Any

from pycoll.errors import Error

NAME = "pycoll"
_OLDEST = (2, 13)  # which renamed the methods that a process group has to have


def register() -> None:
    import torch.distributed

    if torch.distributed.is_available() and not hasattr(torch.distributed.Backend, NAME.upper()):
        torch.distributed.Backend.register_backend(NAME, _create, True, ["cpu"])


def _create(options: Any, own_options: Any) -> Any:
    import torch

    if torch.__version__ < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise Error(f'the back end "{NAME}" needs torch {oldest} or later, not {torch.__version__}')
    if own_options is not None:
        raise TypeError(
            f'the back end "{NAME}" takes no pg_options, but was given {own_options!r}; '
            "its settings are the PYCOLL_ variables"
        )
    from pycoll._adapters.torch.process_group import ProcessGroup

    return ProcessGroup(options)
