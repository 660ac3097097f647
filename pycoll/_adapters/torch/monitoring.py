"""torch's monitored barrier: rank 0 waits for word from the others, and tells them who gave none.

As on Gloo it is made of messages, so it works beside a collective that hangs. Its errors have the
phrases of Gloo's, which programs look for.
"""

from __future__ import annotations

import itertools
import math
import time

import numpy as np

from pycoll._adapters.torch import errors
from pycoll._adapters.torch.order import Order
from pycoll._adapters.torch.work import Sending, Work
from pycoll._util.ndarrays import Array

_FIRST_TAG = 1 << 62  # torch's own have 32 bits


class Barriers:
    """A group's. `collectives` counts those that the program has made on it, outside callbacks."""

    def __init__(self, order: Order) -> None:
        self._order, self._tags, self.collectives = order, itertools.count(_FIRST_TAG), 0

    def meet(self, seconds: float, names_all: bool) -> None:
        door, usual = self._order.door, self._order.door.timeout
        try:
            door.timeout = max(usual, 2 * seconds)  # so that rank 0's verdict comes first
            missing = self._ask() if door.rank else self._judge(seconds)
        finally:
            door.timeout = usual
        if missing:
            text = _story(door.rank, missing, seconds, names_all)
            raise errors.CollectiveTimeoutError(f'{text}, on communicator "{door.name}"', missing)

    def _judge(self, seconds: float) -> list[int]:
        order, tag, deadline = self._order, next(self._tags), time.monotonic() + seconds
        peers = range(1, order.door.size)
        words = [_receive(order, np.zeros(0), peer, tag) for peer in peers]
        missing = [
            peer
            for peer, word in zip(peers, words, strict=True)
            if not (word.finish(deadline - time.monotonic()) and word.wait())
        ]
        verdict = np.zeros(order.door.size, np.int64)  # rank 0's count, and a flag for each peer
        verdict[0], verdict[missing] = self.collectives, True
        for peer in peers:
            _send(order, verdict, peer, tag)
        return missing

    def _ask(self) -> list[int]:
        """A rank that missed a barrier has skipped it, if it has gone on to later collectives."""
        order, verdict = self._order, np.zeros(self._order.door.size, np.int64)
        while True:
            _send(order, np.zeros(0), 0, tag := next(self._tags))
            _receive(order, verdict, 0, tag).wait()
            missing = [peer for peer in range(1, len(verdict)) if verdict[peer]]
            if order.door.rank not in missing or verdict[0] >= self.collectives:
                return missing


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
