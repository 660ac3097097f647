"""The back end from torch 2.14 on. Its callers see one of torch's own process groups."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from pycoll._adapters.torch import GLOO, work
from pycoll._adapters.torch.methods import Methods

_NOT_FORWARDED = (
    "is_completed",
    "is_success",
    "exception",
    "result",
    "source_rank",
    "_source_rank",
    "synchronize",
    "get_future",
)
_KINDS = dist.ProcessGroup.BackendType
_open: set[Backend] = set()  # torch's wrapper for debugging holds only the C++ half of one


class Backend(Methods, c10d.Backend):
    def __init__(self, name: str, options: Any) -> None:
        c10d.Backend.__init__(self, options.group_rank, options.group_size)
        Methods.__init__(self, name, options)
        _open.add(self)
        group = options.process_group  # a split has none, and gets a split of its parent's Gloo
        if name == GLOO and group is not None and group.name() == "custom":
            _add_gloo(options, self._session.engine.connection.token)

    def split(self, store: dist.Store, ranks: list[int], options: Any) -> c10d.Backend:
        child = self._child(store, ranks, options.group_name, options._timeout)
        return c10d.Backend(-1, len(ranks)) if child is None else child

    def shutdown(self) -> None:
        Methods.shutdown(self)
        _open.discard(self)


def _add_gloo(options: Any, token: int) -> None:
    """A group of that name takes CUDA tensors too, and DDP's logger reads its Gloo's settings.

    It connects to no rank until it is used.
    """
    gloo, group = dist.ProcessGroupGloo, options.process_group
    names = filter(None, os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
    settings = gloo._Options()
    settings._timeout = options.timeout
    settings._devices = [gloo.create_device(interface=name, lazy_init=True) for name in names] or [
        gloo.create_default_device(lazy_init=True)
    ]
    store = dist.PrefixStore(f"gloo/{token}", options.store)
    backend = gloo(store, options.group_rank, options.group_size, settings)
    group._register_backend(torch.device("cuda"), _KINDS.GLOO, backend)
    group._set_default_backend(_KINDS.GLOO)


def _forwarding(name: str) -> Callable[[dist.Work], Any]:
    usual = getattr(dist.Work, name)

    @functools.wraps(usual)
    def method(self: dist.Work) -> Any:
        ours = work.behind(self)
        return usual(self) if ours is None else getattr(ours, name)()

    return method


# The dispatcher wraps each `Work` in one that passes on only some calls: in torch 2.14, `wait` and
# `get_future`. So a loop of `is_completed` would never end, and a failed call would report success.
# Its future is a new Python object too, whose callbacks would not keep their order.
for _name in _NOT_FORWARDED:
    setattr(dist.Work, _name, _forwarding(_name))


def _none_for_outsiders(usual: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(usual)
    def split_group(self: dist.ProcessGroup, ranks: list[int], *others: Any, **named: Any) -> Any:
        group = usual(self, ranks, *others, **named)
        return group if self.rank() in ranks else None

    return split_group


# torch 2.14 crashes if `split` returns None, so a rank that is left out gets a bare back end.
dist.ProcessGroup.split_group = _none_for_outsiders(dist.ProcessGroup.split_group)
