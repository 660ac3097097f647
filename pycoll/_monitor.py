"""Finds out why a call does not finish: calls that differ, or a rank that is gone or late."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING, Any

from pycoll import _procfs, _warnings
from pycoll._ledger import ENTRIES, REFUSED, Ledger
from pycoll._notices import DEAD, Failure
from pycoll._text import disagreement, name_call, name_ranks, who_said_what
from pycoll.transport.signals import Entry

if TYPE_CHECKING:
    from pycoll._engine import Engine
    from pycoll.requests import Request

CLOSE = "close()"
SPEAK_SECONDS = 0.5  # a rank that has waited this long tells the others what it is in
_INQUIRY_SECONDS = 1.0  # how long to wait for every rank's side of a mismatch
_LONGEST_GAP_SECONDS = 0.25  # more between two looks was spent elsewhere, not waiting
# No rank can finish these before all have arrived, so one that is silent has not arrived.
_NEED_EVERYONE = (
    *("barrier", "all", "reduce_scatter", "offset", "arg"),
    *("split", "dup", "close", "window", "end of", "trace"),
)


class Monitor:
    def __init__(self, engine: Engine, ledgers: dict[int, Ledger], pids: list[int]) -> None:
        self._engine, self._bulletin = engine, engine.bulletin
        self._ledgers, self._pids = ledgers, pids  # of the other ranks of this host
        self._agreed: dict[int, int] = {}  # up to which call each peer is known to agree
        self._wait: tuple[Request[Any], int] | None = None
        self._looked_at = self._roll_call_at = 0.0
        self._spoke = self._warned = False
        self._inquiry_ends: float | None = None
        self.doubts: set[int] = set()  # the open calls that this rank would second a veto of
        self.seconded = 0  # the last call whose veto it seconded
        self.waited = 0.0  # seconds since the watched request last moved

    def reset(self) -> None:
        self._wait = self._inquiry_ends = None
        self.doubts.clear()

    def suspect(self) -> None:
        """Calls differ. Ask every rank for its side."""
        if self._inquiry_ends is None:
            self._inquiry_ends = time.monotonic() + _INQUIRY_SECONDS
            self._engine.faults.tell("alarm", entries=ENTRIES)

    @property
    def suspects(self) -> bool:
        return self._inquiry_ends is not None

    def verdict(self) -> Failure | None:
        """Hold what has been heard against this rank's calls up to its current one."""
        bulletin, current = self._bulletin, self._engine.current
        made = min(current, self._engine.ledger.count)
        reported = None
        for notice in bulletin.failures.values():
            if notice.failure and notice.failure.since <= current:
                reported = reported or notice.failure
        if reported and (reported.kind != "mismatch" or reported.since > made):
            return reported
        if self._differs(made) or any(number <= made for number in bulletin.alarms.values()):
            self.suspect()
        if self._inquiry_ends is None:
            return reported
        number, said, exact = self._first_difference(made)
        settled = exact and (len(said) == self._engine.size or any(map(_is_absence, said.values())))
        if reported and (not settled or len(set(said.values())) == 1):
            return reported
        if settled or time.monotonic() > self._inquiry_ends:
            return self._mismatch(number, said)
        return None

    def watch(self, request: Request[Any], moves: int, awaited: bool) -> Failure | None:
        """Look at a request that is not done. Only one that is `awaited` can time out."""
        engine, now = self._engine, time.monotonic()
        if self._wait != (request, moves):
            self._wait, self.waited = (request, moves), 0.0
            self._spoke = self._warned = False
        elif awaited or self.waited < SPEAK_SECONDS:
            self.waited += min(now - self._looked_at, _LONGEST_GAP_SECONDS)
        self._looked_at = now
        if (failure := self.verdict() or self._departure(request)) or self.suspects:
            return failure
        if failure := self._answer_veto():
            return failure
        timeout = engine.settings.timeout
        speak = self.waited >= min(SPEAK_SECONDS, timeout / 2)
        if not self._spoke and (speak or self._others_wait(request)):
            self._spoke = True
            engine.faults.tell("stalled", doing=request._text, needs=self._needs(request))
        if not awaited:
            return None
        if self.waited > timeout:
            missing, story = self._absentees(request)
            text = f"rank {engine.rank} gave up on {self._name(request)} after {timeout:g} s{story}"
            return Failure("timeout", text, engine.current, engine.rank, tuple(missing))
        if timeout == math.inf and self.waited > _warnings.WARN_SECONDS and not self._warned:
            self._warned = True
            self.complain(request, "in")
        return None

    def complain(self, request: Request[Any], where: str) -> None:
        """Warn of a long wait. Of the ranks that share it, the lowest speaks."""
        rank = self._engine.rank
        if all(peer > rank for peer in self._others_wait(request)):
            _, story = self._absentees(request)
            _warnings.warn_of_wait(rank, f"{where} {self._name(request)}{story}")

    # Calls that differ.

    def _answer_veto(self) -> Failure | None:
        engine, notice = self._engine, self._bulletin.vetoes.get(0)
        if not (notice and engine.queue and self.seconded < notice.current == engine.current):
            return None
        if notice.current not in self.doubts:
            text = f"rank 0 refused {name_call(notice.current, engine.name)}: {notice.veto}"
            return Failure("peer", text, notice.current, 0)
        self.seconded = notice.current
        engine.faults.tell("stalled", doing=notice.doing, veto=notice.veto)
        return None

    def _differs(self, made: int) -> bool:
        heard, ledger = self._bulletin.entries, self._engine.ledger
        for peer, entries in list(heard.items()):
            common = [number for number in entries if number <= made]
            ours = ledger.entry(max(common)) if common else None
            if ours and ours.digest != entries[ours.number].digest:
                return True
            if not self.suspects and peer not in self._bulletin.alarms:
                self._agreed[peer] = ours.number if ours else self._agreed.get(peer, 0)
                heard[peer] = {n: entry for n, entry in entries.items() if n > made}
                if not heard[peer]:
                    del heard[peer]
        return False

    def _entry_of(self, rank: int, number: int) -> Entry | None:
        if rank == self._engine.rank:
            return self._engine.ledger.entry(number)
        entry = self._bulletin.entries.get(rank, {}).get(number)
        return entry or (self._ledgers[rank].entry(number) if rank in self._ledgers else None)

    def _first_difference(self, made: int) -> tuple[int, dict[int, str], bool]:
        """The earliest call known to differ, what the ranks called, and if it is the first."""
        first, exact = made, True
        for peer in self._bulletin.peers:
            number = first
            if peer in self._ledgers:
                number = min(number, self._ledgers[peer].count)
            elif known := self._bulletin.entries.get(peer):
                number = min(number, max(known))
            while ours := self._engine.ledger.entry(number):
                theirs = self._entry_of(peer, number)
                if theirs is None:
                    exact &= number <= self._agreed.get(peer, 0) or number == first
                if theirs is None or ours.digest == theirs.digest:
                    break
                first, number = number, number - 1
        entries = {rank: self._entry_of(rank, first) for rank in range(self._engine.size)}
        return first, {rank: entry.text for rank, entry in entries.items() if entry}, exact

    def _mismatch(self, number: int, said: dict[int, str]) -> Failure:
        engine = self._engine
        where = name_call(number, engine.name)
        everyone = {rank: said.get(rank, "not heard from") for rank in range(engine.size)}
        for rank, text in said.items():
            if _is_absence(text):
                what = "left before" if text == CLOSE else "refused"
                story = f"rank {rank} {what} {where}\n{who_said_what(everyone)}"
                return Failure("peer", story, number, rank)
        if len(set(said.values())) == 1:
            where += ", the lengths in it, or an earlier call"
        return Failure("mismatch", disagreement(where, everyone), number)

    # Ranks that are gone.

    def _departure(self, request: Request[Any]) -> Failure | None:
        engine = self._engine
        # Most launchers end the job sooner than this.
        if self.waited > SPEAK_SECONDS and self._looked_at > self._roll_call_at:
            self._roll_call_at = self._looked_at + SPEAK_SECONDS
            for peer in self._ledgers:
                if peer not in self._bulletin.left and not _is_alive(self._pids[peer]):
                    text = f"rank {peer} died while rank {engine.rank} was in {self._name(request)}"
                    return Failure("peer", text, DEAD, peer)
        hopes = request._hopes()
        if not hopes or not all(self._is_finished(peer) for peer in hopes):
            return None
        for peer in hopes:
            notice = self._bulletin.failures.get(peer)
            if notice and notice.failure:
                return notice.failure._replace(since=engine.current)
        text = f"{name_ranks(hopes)} left while rank {engine.rank} was in {self._name(request)}"
        return Failure("peer", text, engine.current, min(hopes))

    def _is_finished(self, peer: int) -> bool:
        """Whether the peer will send no more, and all that it did send has come."""
        notice = self._bulletin.latest.get(peer)
        if notice is None or (notice.kind in ("stalled", "alarm") and notice.doing != CLOSE):
            return False
        return self._engine.faults.has_all_from(peer, notice.counts)

    # Ranks that are late.

    def _name(self, request: Request[Any]) -> str:
        call = f"call {request._entry.number}, " if request._entry else ""
        return f'{call}{request._text}{"," if call else ""} on communicator "{self._engine.name}"'

    def _others_wait(self, request: Request[Any]) -> list[int]:
        number = request._entry.number if request._entry else None
        latest = self._bulletin.latest.items()
        return [p for p, n in latest if n.current == number and n.doing == request._text]

    def _needs(self, request: Request[Any]) -> frozenset[int]:
        return frozenset(self._engine.faults.unheard() if request._entry else request._hopes())

    def _absentees(self, request: Request[Any]) -> tuple[list[int], str]:
        """The ranks that never arrived, and the end of a sentence that says so."""
        latest, needs = self._bulletin.latest, set(self._needs(request))
        if request._entry is None:
            missing = sorted(needs)
            story = f": no word from {name_ranks(missing)}" if missing else ""
            return missing, story + self._last_seen(missing)
        number, waiting = request._entry.number, self._others_wait(request)
        needs.update(*(latest[peer].needs for peer in waiting))
        silent = [peer for peer in self._bulletin.peers if peer not in waiting]
        # A silent rank on another host may have done its share and left, so it is blamed only if
        # someone is still waiting for its message.
        suspects = silent if request._text.startswith(_NEED_EVERYONE) else needs or silent
        missing = [
            peer
            for peer in silent
            if self._last_number(peer) < number and (peer in self._ledgers or peer in suspects)
        ]
        if missing:
            return missing, f": {name_ranks(missing)} never arrived{self._last_seen(missing)}"
        stuck = [peer for peer in silent if peer in needs] or silent
        return [], f": all ranks arrived, but {name_ranks(stuck)} went quiet" if stuck else ""

    def _last_number(self, peer: int) -> int:
        if peer in self._ledgers:
            return self._ledgers[peer].count
        notice = self._bulletin.latest.get(peer)
        return notice.entries[-1].number if notice and notice.entries else 0

    def _last_seen(self, ranks: list[int]) -> str:
        said = {}
        for rank in ranks:
            number, notice = self._last_number(rank), self._bulletin.latest.get(rank)
            entry = self._entry_of(rank, number)
            if notice and notice.doing and notice.current >= number:
                said[rank] = f"last heard of waiting in {notice.doing}"
            elif entry:
                said[rank] = f"last made call {number}, {entry.text}"
        return f"\n{who_said_what(said)}" if said else ""


def _is_absence(text: str) -> bool:
    return text == CLOSE or text.startswith(REFUSED)


def _is_alive(pid: int) -> bool:
    try:
        return not _procfs.stat(pid).ended
    except (FileNotFoundError, ProcessLookupError):
        return False
    except OSError:  # out of descriptors, say
        return True
