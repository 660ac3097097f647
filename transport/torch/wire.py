"""Whole messages to and from each peer, by Gloo's send and receive.

Gloo's requests can only be waited for, not tested. So a thread for each peer receives, and another
waits for the sends. Both touch only memory of their own, which is why a call can fail at any time.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch.distributed import ProcessGroupGloo, Store

from pycoll._util import exits
from pycoll._util.ndarrays import Array
from pycoll.transport import channel

# A message is an array of words. Its first two are the wire's: its kind and its length.
KIND, LENGTH, OWN_WORDS = 0, 1, 2
_CREDIT, _GOODBYE = -1, -2  # other kinds are the numbers of lanes
# A receive must know a bound. What is longer than this comes in two parts.
_FIRST_WORDS = 9 << 10  # a head and 64 KiB
_TAG, _UNUSED_TAG = 0, 1
_FOR_EVER = timedelta(days=3650)  # a wait that times out closes all of Gloo's connections
_CONNECT_TIME, _GOODBYE_SECONDS = timedelta(seconds=60), 2.0
_open: dict[Wire, None] = {}


class Wire:
    """Making it is collective."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self._gloo, self._rank = ProcessGroupGloo(store, rank, size, _CONNECT_TIME), rank
        # For each lane, what has come from each peer.
        lanes = range(channel.CONTROL + 1)
        self.inboxes: list[list[deque[Array]]] = [[deque() for _ in range(size)] for _ in lanes]
        self.credits = [0] * size  # the last that each peer has sent
        self.ended: set[int] = set()  # the peers that nothing more may be sent to
        self._silent: set[int] = set()  # and those from which nothing more will come
        self._sending = threading.RLock()
        self._sends: SimpleQueue[Any] = SimpleQueue()
        peers = [peer for peer in range(size) if peer != rank]
        self._receivers = {peer: _start(self._receive, peer) for peer in peers}
        self._sender = _start(self._finish_sends)
        _open[self] = None

    def send(self, peer: int, kind: int, message: Array) -> None:
        """The message is the wire's from now on. To a peer that has ended, it is dropped."""
        message[KIND], message[LENGTH] = kind, len(message)
        if peer == self._rank:
            self._deliver(peer, message)
            return
        with self._sending, contextlib.suppress(RuntimeError):  # its receiver hears of that too
            if peer not in self.ended:
                for part in (message[:_FIRST_WORDS], message[_FIRST_WORDS:]):
                    if len(part):
                        self._sends.put(self._gloo.send([torch.from_numpy(part)], peer, _TAG))

    def send_credit(self, peer: int, credit: int) -> None:
        self.send(peer, _CREDIT, np.array([0, 0, credit], np.int64))

    def _finish_sends(self) -> None:
        while (request := self._sends.get()) is not None:
            with contextlib.suppress(RuntimeError):
                request.wait(_FOR_EVER)
            del request

    def _receive(self, peer: int) -> None:
        first = np.empty(_FIRST_WORDS, np.int64)
        tensors = [torch.from_numpy(first)]
        with contextlib.suppress(RuntimeError):  # the connection has closed
            while self._gloo.recv(tensors, peer, _TAG).wait(_FOR_EVER) and first[KIND] != _GOODBYE:
                message = np.empty(first[LENGTH], np.int64)
                message[:_FIRST_WORDS] = first[: len(message)]
                if len(rest := message[_FIRST_WORDS:]):
                    self._gloo.recv([torch.from_numpy(rest)], peer, _TAG).wait(_FOR_EVER)
                self._deliver(peer, message)
                del message, rest
        self._say_goodbye(peer)
        self._silent.add(peer)

    def _deliver(self, peer: int, message: Array) -> None:
        if message[KIND] == _CREDIT:
            self.credits[peer] = int(message[OWN_WORDS])
        else:
            self.inboxes[message[KIND]][peer].append(message)

    def lost(self) -> list[int]:
        """The peers that have gone, once their last control message has been read."""
        return [peer for peer in list(self._silent) if not self.inboxes[channel.CONTROL][peer]]

    def _say_goodbye(self, peer: int) -> None:
        with self._sending:
            self.send(peer, _GOODBYE, np.empty(OWN_WORDS, np.int64))
            self.ended.add(peer)

    def close(self) -> None:
        """A peer's thread answers, wherever its program is. That shows that it has all we sent."""
        if self not in _open:
            return
        del _open[self]
        for peer in self._receivers:
            self._say_goodbye(peer)
        self._sends.put(None)
        threads = [*self._receivers.values(), self._sender]
        left, deadline = self._sends.qsize(), time.monotonic() + _GOODBYE_SECONDS
        for thread in threads:
            while thread.is_alive() and time.monotonic() < deadline:
                thread.join(_GOODBYE_SECONDS / 10)
                if self._sends.qsize() < left:
                    left, deadline = self._sends.qsize(), time.monotonic() + _GOODBYE_SECONDS
        if any(thread.is_alive() for thread in threads):
            self._hang_up()
            for thread in threads:
                thread.join(_GOODBYE_SECONDS)
        del self._gloo

    def _hang_up(self) -> None:
        """On a peer that is frozen. A thread that is left inside Gloo would crash the exit."""
        for peer in self._receivers:
            with contextlib.suppress(RuntimeError):
                self._gloo.recv([torch.empty(1)], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))


def _start(target: Any, *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="pycoll-gloo", daemon=True)
    thread.start()
    return thread


def _close_all() -> None:
    for wire in list(_open):
        wire.close()


exits.last_actions.append(_close_all)
os.register_at_fork(after_in_child=_open.clear)
