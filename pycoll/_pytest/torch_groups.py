"""torch.distributed in a test on ranks: it is told what torchrun would tell it, and cleared up."""

from __future__ import annotations

import contextlib
import socket
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import pytest

from pycoll._adapters import torch as adapter

LOOPBACK = "127.0.0.1"


class Meeting(NamedTuple):
    """Where rank 0 may serve torch's store, and the host of each rank."""

    port: int
    hosts: tuple[str, ...]


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """One for each test, since the last one's store may still be there, with its keys."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # so torch may listen on it
        holder.bind((LOOPBACK, 0))
        yield holder.getsockname()[1]


def introduce(patch: pytest.MonkeyPatch, meeting: Meeting, rank: int) -> None:
    """Only once torch is imported, since other programs read these variables too."""
    hosts = meeting.hosts
    variables = {
        "MASTER_ADDR": hosts[0] if len(set(hosts)) > 1 else LOOPBACK,
        "MASTER_PORT": meeting.port,
        "RANK": rank,
        "WORLD_SIZE": len(hosts),
        "LOCAL_RANK": hosts[:rank].count(hosts[rank]),
        "LOCAL_WORLD_SIZE": hosts.count(hosts[rank]),
    }

    def set_variables() -> None:
        for name, value in variables.items():
            patch.setenv(name, str(value))

    if "torch" in sys.modules:
        set_variables()
    else:
        patch.setattr(adapter, "on_import", set_variables)


def _c10d() -> Any:
    return sys.modules.get("torch.distributed.distributed_c10d")


def current() -> list[Any]:
    """The process groups, oldest first."""
    return list(c10d._world.pg_map) if (c10d := _c10d()) else []


def destroy(groups: list[Any]) -> None:
    """Those that are left. One whose ranks have differed raises, and then needs a second try."""
    with contextlib.ExitStack() as stack:
        for group in groups:
            stack.callback(_destroy, group)
            stack.callback(_destroy, group)


def _destroy(group: Any) -> None:
    if group in current():
        _c10d().destroy_process_group(group)
