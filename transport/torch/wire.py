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

# A message is an array of words. Its first two are the wire's: its kind and its length.
KIND, LENGTH, OWN_WORDS = 0, 1, 2
_CREDIT, _GOODBYE, _QUESTION, _ANSWER = -1, -2, -3, -4  # other kinds are the numbers of inboxes
# A receive must know a bound. What is longer than this comes in two parts.
_FIRST_WORDS = 9 << 10  # a head and 64 KiB
_TAG, _UNUSED_TAG = 0, 1
_FOR_EVER = timedelta(days=3650)  # a wait that times out closes all of Gloo's connections
_CONNECT_TIME, _GOODBYE_SECONDS = timedelta(seconds=60), 2.0
_LAST_WORDS_SECONDS = 0.5  # in which what a peer said before it went will have been read
_open: dict[Wire, None] = {}


class Wire:
    """Making it is collective."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self._gloo, self._rank = ProcessGroupGloo(store, rank, size, _CONNECT_TIME), rank
        self._inboxes: dict[tuple[int, int], deque[Array]] = {}  # by number and peer
        self.credits: dict[tuple[int, int], int] = {}  # the last that has come, likewise
        self.ended: set[int] = set()  # the peers that nothing more may be sent to
        self._silent: dict[int, float] = {}  # since when nothing more can come from them
        # Counts of messages to each peer: all so far, those asked about, those known to be there.
        self._sent, self._asked, self._arrived = [0] * size, [0] * size, [0] * size
        self._sending = threading.RLock()
        self._sends: SimpleQueue[Any] = SimpleQueue()
        peers = [peer for peer in range(size) if peer != rank]
        self._receivers = {peer: _start(self._receive, peer) for peer in peers}
        self._sender = _start(self._finish_sends)
        _open[self] = None

    def inbox(self, number: int, peer: int) -> deque[Array]:
        return self._inboxes.setdefault((number, peer), deque())

    def send(self, peer: int, inbox: int, message: Array) -> int:
        """The message is the wire's from now on. To a peer that has ended, it is dropped.

        Returns its place among those to that peer.
        """
        with self._sending:
            self._post(peer, inbox, message)
            self._sent[peer] += 1
            return self._sent[peer]

    def has_arrived(self, peer: int, place: int) -> bool:
        """Whether the peer's process has that message, or has ended. It is asked if need be."""
        if self._arrived[peer] >= place or peer in self.ended:
            return True
        with self._sending:
            if self._asked[peer] < place:
                self._asked[peer] = self._sent[peer]
                self._say(peer, _QUESTION, self._asked[peer])
        return False

    def send_credit(self, peer: int, inbox: int, credit: int) -> None:
        self._say(peer, _CREDIT, inbox, credit)

    def _say(self, peer: int, kind: int, *words: int) -> None:
        self._post(peer, kind, np.array([0, 0, *words], np.int64))

    def _post(self, peer: int, kind: int, message: Array) -> None:
        message[KIND], message[LENGTH] = kind, len(message)
        if peer == self._rank:
            self._deliver(peer, message)
            return
        with self._sending, contextlib.suppress(RuntimeError):  # its receiver hears of that too
            if peer not in self.ended:
                for part in (message[:_FIRST_WORDS], message[_FIRST_WORDS:]):
                    if len(part):
                        self._sends.put(self._gloo.send([torch.from_numpy(part)], peer, _TAG))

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
        self._silent[peer] = time.monotonic()

    def _deliver(self, peer: int, message: Array) -> None:
        kind = int(message[KIND])
        if kind == _CREDIT:
            inbox, credit = message[OWN_WORDS:].tolist()
            self.credits[inbox, peer] = credit
        elif kind == _QUESTION:
            self._say(peer, _ANSWER, message[OWN_WORDS])
        elif kind == _ANSWER:
            self._arrived[peer] = int(message[OWN_WORDS])
        else:
            self.inbox(kind, peer).append(message)

    def lost(self) -> list[int]:
        before = time.monotonic() - _LAST_WORDS_SECONDS
        return [peer for peer, since in list(self._silent.items()) if since < before]

    def _say_goodbye(self, peer: int) -> None:
        with self._sending:
            self._say(peer, _GOODBYE)
            self.ended.add(peer)

    def close(self) -> None:
        """What is not known to have arrived may be lost, if its peer does not answer soon."""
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
