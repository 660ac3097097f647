"""Where the timed ranks of one machine see each other's clocks, and queue for their hosts' links.

On the virtual clock each rank runs ahead as far as its messages let it. That is exact, except where
an answer depends on what has *not* happened yet: whether a poll finds nothing, which request ends
first, who has a link first. There a rank asks for its turn. It has that once no other rank can
still do anything earlier: each is later, or is blocked with nothing on its way to it.

Each rank counts whatever it does. A blocked rank notes the sum of all counts, the epoch, once it
has looked for work in vain since that was reached. The note lapses as soon as any count grows. A
rank inside a call of MPI's cannot look, so it says beforehand from when it counts as blocked.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from pycoll._rehearsal import uplink
from pycoll._system.quotas import core_budget
from pycoll._util.text import name_ranks
from pycoll._util.warnings import warn_once
from pycoll.transport.core import link
from pycoll.transport.shm.segment import Share, open_segment

# A cache line for each rank. The last word is used in rank 0's alone.
_COUNT, _IDLE_AT, _FLOOR, _ASK, _BLOCKED_AT, _WANTS_ORDER, _WARNED = range(7)
_WORDS = 8
_QUIET_PASSES = 2  # one poll of MPI need not find a message that has come
# For each rank of a core. Linux gives a rank that only yields its full share of the processor.
_NAP_SECONDS = 20e-6
_SLEEP_SECONDS = 0.01
_AWAKE_SECONDS = 0.1  # it only naps for so long after any rank has asked, while counts grow
_DEADLOCK_SECONDS = 0.5  # more in a call of MPI's, which on a crowded machine may only be slow
_PATIENCE_SECONDS, _LEAST_PATIENCE_SECONDS = 5.0, 0.02


class Board:
    """Making it is collective. No message between two `hosts` takes less than `lookahead`."""

    def __init__(self, share: Share, rank: int, hosts: Sequence[int], lookahead: float) -> None:
        size = len(hosts)
        parts = [uplink.NBYTES * (hosts.index(host) == at) for at, host in enumerate(hosts)]
        parts[0] += 8 * _WORDS * size
        memory, starts = open_segment(share, rank, range(size), parts)
        self.uplink = uplink.SharedUplink(
            memory[starts[hosts.index(hosts[rank])] :][: uplink.NBYTES]
        )
        lines = memory[starts[0] + uplink.NBYTES :][: 8 * _WORDS * size]
        self._locks = lines.view(np.uint64)
        words: Any = lines.view(np.float64).data  # quicker than an array
        self._words = words
        self._counts, self._asks = words[_COUNT::_WORDS], words[_ASK::_WORDS]
        self._rank, self._mine = rank, rank * _WORDS
        self._nap = _NAP_SECONDS * size / core_budget()
        self._reach = [0.0 if host == hosts[rank] else lookahead for host in hosts]
        self._asking: dict[object, float] = {}
        self._epoch, self._quiet, self._changed_at, self._asked_at = -1.0, 0, 0.0, 0.0
        self._patience, self._excused = _PATIENCE_SECONDS, [-1.0] * size
        words[self._mine + _ASK], words[self._mine + _IDLE_AT] = math.inf, -1.0

    def publish(self, floor: float) -> None:
        """This rank will send nothing that is earlier than `floor`."""
        self._words[self._mine + _COUNT] += 1
        self._words[self._mine + _FLOOR] = floor

    def enter_mpi(self, seconds: float) -> None:
        """If it is still in this call after so long, it is waiting for another rank."""
        self._words[self._mine + _BLOCKED_AT] = time.monotonic() + seconds

    def leave_mpi(self) -> None:
        self._words[self._mine + _COUNT] += 1
        self._words[self._mine + _BLOCKED_AT] = 0.0

    def _is_idle(self, rank: int, epoch: float, now: float) -> bool:
        at = rank * _WORDS
        return bool(self._words[at + _IDLE_AT] == epoch or 0 < self._words[at + _BLOCKED_AT] < now)

    def ask_for_order(self) -> None:
        """From now on, ranks wait for their turns before they send to this one."""
        self._words[self._mine + _WANTS_ORDER] = 1.0

    def wants_order(self, rank: int) -> bool:
        return bool(self._words[rank * _WORDS + _WANTS_ORDER])

    def watch(self, moved: bool) -> float:
        """After each pass of a wait. Returns how long it may sleep, unless a message comes."""
        if moved:
            self._words[self._mine + _COUNT] += 1
        epoch, now = sum(self._counts), time.monotonic()
        if epoch != self._epoch:
            self._epoch, self._quiet, self._changed_at = epoch, 0, now
        else:
            self._quiet += 1
        if self._quiet >= _QUIET_PASSES:
            self._words[self._mine + _IDLE_AT] = epoch
        if min(self._asks) < math.inf:
            self._asked_at = now
        if now > min(self._asked_at, self._changed_at) + _AWAKE_SECONDS:
            return 0.0 if moved else _SLEEP_SECONDS
        return self._nap if self._quiet > _QUIET_PASSES else 0.0

    def has_turn(
        self, asker: object, moment: float, has_requests: bool, at_once: bool = False
    ) -> bool:
        """Ask until this holds, or `withdraw`. Open requests of this rank may be earlier too.

        at_once: what the others do counts as soon as they start it, and not when it could arrive.
        """
        words = self._words
        if self._asking.get(asker) != moment:
            self._asking[asker] = moment
            self._post()
            if not has_requests:
                words[self._mine + _FLOOR] = moment
        epoch = sum(self._counts)
        if has_requests and (
            words[self._mine + _IDLE_AT] != epoch or words[self._mine + _ASK] < moment
        ):
            return False
        if (earlier := self._first_before(moment, epoch, at_once)) is not None:
            if epoch == self._epoch and time.monotonic() > self._changed_at + self._patience:
                self._excuse(earlier, epoch)
            return False
        if sum(self._counts) != epoch:
            return False
        self.withdraw(asker)
        return True

    def _first_before(self, moment: float, epoch: float, at_once: bool) -> int | None:
        words, now = self._words, time.monotonic()
        for rank, reach in enumerate(self._reach):
            at = rank * _WORDS
            bound = words[at + _ASK]
            if not self._is_idle(rank, epoch, now):
                bound = min(bound, words[at + _FLOOR])
            is_earlier = (bound if at_once else bound + reach, rank) < (moment, self._rank)
            if is_earlier and rank != self._rank and self._excused[rank] != words[at + _COUNT]:
                return rank
        return None

    def _excuse(self, rank: int, epoch: float) -> None:
        """It may be in a call of MPI's own that waits for this rank, so go on until it stirs."""
        if self._is_idle(rank, epoch, time.monotonic()):
            return  # it is next in turn, and is held up by the same rank
        if self.is_first_to_warn():
            warn_once(
                f"the virtual clock has gone on without {name_ranks([rank])}, which made no call "
                f"for {_PATIENCE_SECONDS:g} s; polls and shared links may differ from run to run"
            )
        self._excused[rank] = self._counts[rank]
        self._patience = max(self._patience / 2, _LEAST_PATIENCE_SECONDS)

    def withdraw(self, asker: object) -> None:
        if self._asking.pop(asker, None) is not None:
            self._post()

    def _post(self) -> None:
        self._words[self._mine + _COUNT] += 1  # first, so that no reader takes this rank for idle
        self._words[self._mine + _ASK] = min(self._asking.values(), default=math.inf)

    def is_deadlocked(self) -> bool:
        """Whether every rank is blocked, and none is merely waiting for its turn."""
        epoch = sum(self._counts)
        if epoch == self._epoch and time.monotonic() > self._changed_at + self._patience:
            return True
        then, ranks = time.monotonic() - _DEADLOCK_SECONDS, range(len(self._reach))
        return min(self._asks) == math.inf and all(self._is_idle(r, epoch, then) for r in ranks)

    def is_first_to_warn(self) -> bool:
        """So that a job says a thing once, and not once for each rank."""
        return not link.exchange(self._locks, _WARNED, 1)
