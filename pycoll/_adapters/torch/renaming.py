"""Taking Gloo's place on torch 2.13, which builds Gloo without asking its registry."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch.distributed import distributed_c10d as c10d

from pycoll._util.warnings import warn_once

_STAND_IN = "pycoll_as_gloo"


def serve_gloo_by(create: Callable[[Any, Any], Any]) -> None:
    """A group is made under another name, and is then listed under the one that was asked for."""
    c10d.Backend.register_backend(_STAND_IN, create, True, ["cpu"])
    make = c10d._new_process_group_helper

    @functools.wraps(make)
    def make_instead(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(make).bind(*arguments, **keywords)
        asked = call.arguments["backend"]
        config = c10d.BackendConfig(asked)
        names = set(config.get_device_backend_map().values())
        if names != {c10d.Backend.GLOO}:
            if c10d.Backend.GLOO in names:
                warn_once(f'Gloo serves "{config}": to share a group, pycoll needs torch 2.14')
            return make(*arguments, **keywords)
        call.arguments["backend"] = _STAND_IN
        group, store = make(*call.args, **call.kwargs)
        if store is not None:  # this rank is a member
            c10d._world.pg_map[group] = asked, store
            c10d._world.pg_backend_config[group] = str(config)
        return group, store

    c10d._new_process_group_helper = make_instead
