"""torch's monitored barrier: rank 0 waits for word from the others, and tells them who gave none.

As on Gloo it is made of messages, so it works beside a collective that hangs. Its errors have the
phrases of Gloo's, which programs look for.
"""

from __future__ import annotations

import math
import time

import numpy as np

from pycoll._adapters.torch import errors
from pycoll._adapters.torch.order import Order
from pycoll._adapters.torch.work import Sending, Work
from pycoll._util.ndarrays import Array

_FIRST_TAG = 1 << 62  # torch's own have 32 bits


def barrier(order: Order, number: int, seconds: float, names_all: bool) -> None:
    """`number` counts the group's monitored barriers."""
    door, usual = order.door, order.door.timeout
    try:
        door.timeout = max(usual, 2 * seconds)  # so that rank 0's verdict comes first
        missing = _missing(order, _FIRST_TAG + number, seconds)
    finally:
        door.timeout = usual
    if missing:
        text = _story(door.rank, missing, seconds, names_all)
        raise errors.CollectiveTimeoutError(f'{text}, on communicator "{door.name}"', missing)


def _missing(order: Order, tag: int, seconds: float) -> list[int]:
    door = order.door
    is_late = np.zeros(door.size, np.bool_)
    if door.rank:
        _send(order, np.zeros(0), 0, tag)
        _receive(order, is_late, 0, tag).wait()
    else:
        deadline, peers = time.monotonic() + seconds, range(1, door.size)
        words = [_receive(order, np.zeros(0), peer, tag) for peer in peers]
        for peer, word in zip(peers, words, strict=True):
            is_late[peer] = not (word.finish(deadline - time.monotonic()) and word.wait())
        for peer in peers:
            _send(order, is_late, peer, tag)
    return [peer for peer in range(door.size) if is_late[peer]]


def _story(rank: int, missing: list[int], seconds: float, names_all: bool) -> str:
    first, *rest = missing
    who = f"Ranks {', '.join(map(str, missing))}" if names_all else f"Rank {first}"
    text = f"{who} failed to pass monitoredBarrier"
    if rest and not names_all:
        text += f", as did {', '.join(map(str, rest))}"
    if not rank:
        return f"Rank 0 timed out in monitoredBarrier after {1000 * seconds:g} ms: {text}"
    if rank in missing:
        return text
    return (
        f"Rank {rank} successfully reached monitoredBarrier, but received errors while waiting "
        f"for send/recv from rank 0: {text}"
    )


def _send(order: Order, data: Array, peer: int, tag: int) -> None:
    work = Sending(order, [])
    with errors.translated, order.door:
        work.requests = [order.door.send(data, peer, tag, False)]
    work.finish(math.inf)


def _receive(order: Order, into: Array, peer: int, tag: int) -> Work:
    work = Work(order, [])
    with errors.translated, order.door:
        work.requests = [order.door.receive(peer, tag, into, False, False)]
    return work
