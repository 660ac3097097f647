"""Finds out why a call does not finish: calls that differ, or a rank that is gone or late."""

from __future__ import annotations

import itertools
import math
import time

from pycoll._faults import calllog
from pycoll._faults.calllog import Entry
from pycoll._faults.control import DEAD, Control, Failure
from pycoll._faults.view import Awaited, Tell, View
from pycoll._faults.whereabouts import Whereabouts
from pycoll._system import procfs
from pycoll._util import warnings
from pycoll._util.interrupts import is_interrupt
from pycoll._util.text import at_site, disagreement, name_call, name_ranks, who_said_what

SPEAK_SECONDS = 0.5  # a rank that has waited this long tells others what it is in
# With more ranks than this, a wait is first told to a few, and a roll call takes only so many.
# All are told after a time that grows with the ranks, so a second's wait costs each rank the same.
FEW_RANKS = 8
_FEW_NEEDS = 4
_INQUIRY_SECONDS = 1.0  # how long to wait for every rank's side of a mismatch
_FRESH_SECONDS = 1.0  # a late rank's stack is no older than this, or than the wait
_LONGEST_GAP_SECONDS = 0.25  # any more between two looks was spent elsewhere, not waiting


class Monitor:
    def __init__(self, view: View, control: Control, tell: Tell, where: Whereabouts) -> None:
        self._view, self._control, self._tell, self._where = view, control, tell, where
        self._pids = view.neighbours()  # the other ranks of this host, whose logs can be read
        self._logs = where.logs
        self._agreed: dict[int, int] = {}  # up to which call each peer is known to agree
        self._wait: tuple[int, int] | None = None
        self._looked_at = self._roll_call_at = 0.0
        self._spoke = self._warned = False
        self._few: set[int] | None = None  # the peers that matter most to this wait
        self._roll = itertools.cycle(sorted(self._pids, key=self._distance))
        self._inquiry_ends: float | None = None
        self._positions: dict[int, str] | None = None  # of the ranks that were silent in it
        self.refusable: set[int] = set()  # the open calls that this rank would confirm a refusal of
        self.confirmed = 0  # the last call whose refusal it confirmed
        self.waited = 0.0  # seconds since the watched request last moved

    def reset(self) -> None:
        self._wait = self._inquiry_ends = self._positions = None
        self.refusable.clear()

    def suspect(self, said: dict[int, str] | None = None) -> None:
        """Calls differ, perhaps as `said` of the current one. Ask every rank for its side."""
        if said:
            self._control.disagreement = self._view.current, said
        if self._inquiry_ends is None:
            self._inquiry_ends = time.monotonic() + _INQUIRY_SECONDS
            self._tell("alarm", entries=calllog.ENTRIES, said=said)

    @property
    def suspects(self) -> bool:
        return self._inquiry_ends is not None

    def verdict(self) -> Failure | None:
        """Hold what has been heard against this rank's calls up to its current one."""
        control, current = self._control, self._view.current
        made = min(current, self._view.log.count)
        reported = None
        for message in control.failures.values():
            if message.failure and message.failure.since <= current:
                reported = reported or message.failure
        if reported and (reported.kind != "mismatch" or reported.since > made):
            return reported
        if self._differs(made) or any(number <= made for number in control.alarms.values()):
            self.suspect()
        if self._inquiry_ends is None:
            return reported
        if control.disagreement and control.disagreement[0] <= made:
            return self._disagreement(*control.disagreement, reported)
        number, said, exact = self._first_difference(made)
        settled = exact and (
            len(said) == self._view.size or any(e.is_absence for e in said.values())
        )
        if reported and (not settled or _read_alike(said)):
            return reported
        if settled or self._positions is not None:
            return self._mismatch(number, said)
        if time.monotonic() > self._inquiry_ends:
            self._positions = self._where.positions([p for p in control.peers if p not in said])
            return self.verdict()  # more may have been heard meanwhile
        return None

    def watch(self, request: Awaited, moves: int, awaited: bool) -> Failure | None:
        """Look at a request that is not done. Only one that is `awaited` can time out."""
        view, now = self._view, time.monotonic()
        if self._wait != (request.serial, moves):
            self._wait, self.waited = (request.serial, moves), 0.0
            self._spoke, self._warned, self._few = False, False, None
        elif awaited or self.waited < SPEAK_SECONDS:
            self.waited += min(now - self._looked_at, _LONGEST_GAP_SECONDS)
        self._looked_at = now
        if (failure := self.verdict() or self._departure(request)) or self.suspects:
            return failure
        if failure := self._answer_refusal():
            return failure
        timeout = view.timeout
        if not self._spoke:
            self._speak(request, awaited)
        if not awaited:
            return None
        if self.waited > timeout:
            missing, story = self._absentees(request)
            text = f"rank {view.rank} gave up on {self._name(request)} after {timeout:g} s{story}"
            return self.verdict() or Failure("timeout", text, view.current, view.rank, (*missing,))
        if timeout == math.inf and self.waited > warnings.WARN_SECONDS and not self._warned:
            self._warned = True
            self.complain(request, "in")
        return None

    def _speak(self, request: Awaited, awaited: bool) -> None:
        view, control = self._view, self._control
        closing = bool(request.traits() & calllog.CLOSES)
        # A rank that closes without waiting has this one chance to tell those that receive from it.
        patience = SPEAK_SECONDS * (1 if closing and not awaited else max(view.size / FEW_RANKS, 1))
        if self.waited >= min(patience, view.timeout / 2, warnings.WARN_SECONDS / 2) or any(
            control.latest[peer].to_all for peer in self._others_wait(request)
        ):
            self._spoke, only = True, set[int]()
        elif self.waited >= SPEAK_SECONDS and self._few is None:
            # Ranks that wait for each other in different calls will hear of it from these.
            beside = {(view.rank + step) % view.size for step in (-1, 1)}
            only = self._few = beside | self._nearest_needs(request)
        else:
            return
        self._tell(
            "stalled",
            only=only,
            doing=request.text(),
            site=self._where.site_of(request),
            in_collective=bool(request.number),
            closing=closing,
            needs=self._needs(request),
        )

    def _distance(self, peer: int) -> int:
        return (peer - self._view.rank) % self._view.size

    def _nearest_needs(self, request: Awaited) -> set[int]:
        needs = self._needs(request) - {self._view.rank}
        return set(sorted(needs, key=self._distance)[:_FEW_NEEDS])

    def complain(self, request: Awaited, where: str) -> None:
        """Warn of a long wait. Of the ranks that share it, the lowest speaks."""
        rank = self._view.rank
        if all(peer > rank for peer in self._others_wait(request)):
            warnings.warn_of_wait(rank, f"{where} {self._name(request)}{self.story(request)}")

    # Calls that differ.

    def difference(self, made: int) -> Failure | None:
        """A mismatch among the first `made` calls, judged without asking the peers."""
        return self._mismatch(*self._first_difference(made)[:2]) if self._differs(made) else None

    def _answer_refusal(self) -> Failure | None:
        view, message = self._view, self._control.refusals.get(0)
        if not (message and view.has_calls() and self.confirmed < message.current == view.current):
            return None
        if message.current not in self.refusable:
            text = f"rank 0 refused {name_call(message.current, view.name)}: {message.refusal}"
            return Failure("peer", text, message.current, 0, row="")
        self.confirmed = message.current
        self._tell("stalled", doing=message.doing, in_collective=True, refusal=message.refusal)
        return None

    def _differs(self, made: int) -> bool:
        heard, log = self._control.entries, self._view.log
        for peer, entries in list(heard.items()):
            common = [number for number in entries if number <= made]
            ours = log.entry(max(common)) if common else None
            if ours and ours.digest != entries[ours.number].digest:
                return True
            if not self.suspects and peer not in self._control.alarms:
                self._agreed[peer] = ours.number if ours else self._agreed.get(peer, 0)
                heard[peer] = {n: entry for n, entry in entries.items() if n > made}
                if not heard[peer]:
                    del heard[peer]
        return False

    def _first_difference(self, made: int) -> tuple[int, dict[int, Entry], bool]:
        """The earliest call known to differ, what the ranks called, and if it is the first."""
        first, exact = made, True
        for peer in self._control.peers:
            number = first
            if peer in self._logs:
                number = min(number, self._logs[peer].count)
            elif known := self._control.entries.get(peer):
                number = min(number, max(known))
            while ours := self._view.log.entry(number):
                theirs = self._where.entry_of(peer, number)
                if theirs is None:
                    exact &= number <= self._agreed.get(peer, 0) or number == first
                if theirs is None or ours.digest == theirs.digest:
                    break
                first, number = number, number - 1
        entries = {rank: self._where.entry_of(rank, first) for rank in range(self._view.size)}
        return first, {rank: entry for rank, entry in entries.items() if entry}, exact

    def _disagreement(
        self, number: int, said: dict[int, str], reported: Failure | None
    ) -> Failure | None:
        """Once the ranks' source lines are known."""
        entries = {rank: self._where.entry_of(rank, number) for rank in said}
        if not all(entries.values()) and time.monotonic() < (self._inquiry_ends or 0):
            return reported
        rows = {r: at_site(said[r], entry.site if entry else "") for r, entry in entries.items()}
        return Failure("mismatch", disagreement(name_call(number, self._view.name), rows), number)

    def _mismatch(self, number: int, said: dict[int, Entry]) -> Failure:
        where = name_call(number, self._view.name)
        everyone = dict.fromkeys(range(self._view.size), "not heard from")
        everyone |= {
            rank: f"not heard from; {text}" for rank, text in (self._positions or {}).items()
        }
        everyone |= {rank: str(entry) for rank, entry in said.items()}
        for rank, entry in said.items():
            if entry.is_absence:
                left = entry.traits & calllog.CLOSES
                what = "left before" if left else "refused"
                story = f"rank {rank} {what} {where}\n{who_said_what(everyone)}"
                return Failure("left" if left else "peer", story, number, rank)
        if _read_alike(said):
            where += ", the lengths in it, or an earlier call"
        return Failure("mismatch", disagreement(where, everyone), number)

    # Ranks that are gone.

    def _departure(self, request: Awaited) -> Failure | None:
        view = self._view
        # Most launchers end the job sooner than this.
        if self.waited > SPEAK_SECONDS and self._looked_at > self._roll_call_at:
            self._roll_call_at = self._looked_at + SPEAK_SECONDS
            lost, control = view.lost(), self._control
            in_turn = itertools.islice(self._roll, min(FEW_RANKS, len(self._pids)))
            for peer in sorted({*lost, *(self._few or ()), *in_turn}):
                if peer in control.left or control.is_gone(peer):
                    continue
                if peer in lost or (peer in self._pids and not _is_alive(self._pids[peer])):
                    text = f"rank {peer} died while rank {view.rank} was in {self._name(request)}"
                    return Failure("peer", text, DEAD, peer, row="")
        if not self.is_hopeless(request):
            return None
        peers = request.awaited_peers()
        for peer in peers:
            message = self._control.failures.get(peer)
            if message and message.failure:
                return message.failure._replace(since=view.current)
        text = f"{name_ranks(peers)} left while rank {view.rank} was in {self._name(request)}"
        return Failure("left", text, view.current, min(peers), row="")

    def is_hopeless(self, request: Awaited) -> bool:
        """Whether it is no collective, and every peer that could complete it has finished."""
        peers = () if request.number else request.awaited_peers()
        return bool(peers) and all(self.is_finished(peer, request) for peer in peers)

    def is_finished(self, peer: int, request: Awaited) -> bool:
        """Whether the peer will do no more for this request, and all that it did send has come."""
        message = self._control.latest.get(peer)
        if message is None:
            return False
        # A rank that is closing sends nothing new, but still takes in what is sent to it.
        if message.kind in ("stalled", "alarm") and not (message.closing and request.is_receive()):
            return False
        return self._view.has_all_from(peer, message.counts)

    # Ranks that are late.

    def _name(self, request: Awaited) -> str:
        call = f"call {request.number}, " if request.number else ""
        return f'{call}{request.text()}{"," if call else ""} on communicator "{self._view.name}"'

    def _others_wait(self, request: Awaited) -> list[int]:
        latest = self._control.latest.items()
        return [p for p, n in latest if n.in_collective and n.current == request.number]

    def _needs(self, request: Awaited) -> frozenset[int]:
        return frozenset(self._view.unheard() if request.number else request.awaited_peers())

    def story(self, request: Awaited) -> str:
        return self._absentees(request)[1]

    def _absentees(self, request: Awaited) -> tuple[list[int], str]:
        """The ranks that never arrived. Then the end of a sentence that says so, and their rows."""
        missing, quiet = self._late(request)
        if not request.number:
            story = f": no word from {name_ranks(missing)}" if missing else ""
        elif missing:
            story = f": {name_ranks(missing)} never arrived"
        else:
            story = f": all ranks arrived, but {name_ranks(quiet)} went quiet" if quiet else ""
        late, since = missing or quiet, time.monotonic() - min(self.waited, _FRESH_SECONDS)
        found = self._where.gather(late, since, self.verdict)
        waiting = self._others_wait(request) if request.number else []
        rows = self._where.of_wait(request, waiting, {peer: found.get(peer) for peer in late})
        return missing, f"{story}\n{rows}"

    def _late(self, request: Awaited) -> tuple[list[int], list[int]]:
        """Those that never arrived, and those that may have gone quiet since they did."""
        latest, needs = self._control.latest, set(self._needs(request))
        if not request.number:
            return sorted(needs), []
        number, waiting = request.number, self._others_wait(request)
        needs.update(*(latest[peer].needs for peer in waiting))
        silent = [peer for peer in self._control.peers if peer not in waiting]
        # A silent rank on another host may have done its share and left, so it is blamed only if
        # someone is still waiting for its message.
        suspects = silent if request.traits() & calllog.NEEDS_EVERYONE else needs or silent
        missing = [
            peer
            for peer in silent
            if self._where.last_number(peer) < number and (peer in self._logs or peer in suspects)
        ]
        return missing, [peer for peer in silent if peer in needs] or silent


def _read_alike(said: dict[int, Entry]) -> bool:
    return len({entry.text for entry in said.values()}) == 1


def _is_alive(pid: int) -> bool:
    try:
        return not procfs.stat(pid).ended
    except (FileNotFoundError, ProcessLookupError):
        return False
    except OSError as error:  # out of descriptors, say
        if is_interrupt(error):
            raise
        return True
