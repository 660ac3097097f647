"""Some of torch's ranks, and the store through which they can meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch.distributed as dist


class Ranks(NamedTuple):
    store: dist.Store
    members: Sequence[int]  # their ranks in torch's world
    world_rank: int
    world_size: int
    name: str


def of_group(group: dist.ProcessGroup) -> Ranks:
    """On any back end."""
    store = dist.PrefixStore("communicator", group.get_group_store())
    name = "world" if group is dist.group.WORLD else f"group {group.group_name}"
    members = dist.get_process_group_ranks(group)
    return Ranks(store, members, dist.get_rank(), dist.get_world_size(), name)


def of_torchrun() -> Ranks:
    """It makes no process group, so that the program still may."""
    store, rank, size = next(dist.rendezvous("env://"))
    return Ranks(dist.PrefixStore("world", store), range(size), rank, size, "world")
