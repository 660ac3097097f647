"""The back end on torch 2.13, where it has to be the whole process group, above the dispatcher."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses import FakeTensor

from pycoll._adapters.torch import compiling, errors
from pycoll._adapters.torch.methods import Methods

_CPU = torch.device("cpu")
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE


@compiling.never_compiled
class ProcessGroup(Methods, dist.ProcessGroup):
    def __init__(self, name: str, options: Any) -> None:
        dist.ProcessGroup.__init__(self, options.group_rank, options.group_size)
        Methods.__init__(self, name, options)
        self._store, self._name, self._description = options.store, options.group_id, ""

    def _has_no_data(self, name: str, given: Sequence[Tensor]) -> bool:
        """A tracer records only what passes the dispatcher, and would leave the call out."""
        proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
        if torch._C._is_tracing() or (proxies and proxies.get_proxy_mode()):
            raise errors.Error(
                f"{name} cannot be traced on pycoll before torch 2.14; upgrade torch, or call "
                "torch.distributed._functional_collectives"
            )
        if not given:
            return torch._C._get_dispatch_mode(_FAKE_MODE) is not None
        return bool(given[0].is_meta) or type(given[0]) is FakeTensor

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Any = None,
    ) -> Any:
        name = group_name or f"{self._name}:split:{ranks}"
        store = dist.PrefixStore(f"{name}/", self._store)
        child = self._child(store, ranks, name, timeout or self.options._timeout)
        if child is not None:
            child.setGroupDesc(group_desc or f"{self._description}:split")
        return child

    # What torch would ask the group's back ends, if it had any apart from itself.

    @property
    def _device_types(self) -> list[torch.device]:
        return [_CPU]

    def _get_backend(self, device: torch.device) -> ProcessGroup:
        if torch.device(device).type != _CPU.type:
            raise RuntimeError(f"pycoll's back end has no device {device}, only the CPU")
        return self

    def get_group_store(self) -> dist.Store:
        return self._store

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
