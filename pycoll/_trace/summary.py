"""Where a traced job's time went: by kind of call, by late rank, and between which ranks."""

from __future__ import annotations

import bisect
import itertools
import reprlib
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pycoll._trace import stream
from pycoll._trace.chrome import VERSION
from pycoll._trace.point_to_point import Messages
from pycoll._util.text import format_seconds
from pycoll.errors import ConfigError

MAX_NAMES = 1000  # of collectives
_LONGEST_NAME = 200
_LARGEST = 1 << 63


@dataclass
class Share:
    """Seconds, added up over the ranks."""

    calls: int = 0
    waiting: float = 0.0
    moving: float = 0.0


@dataclass
class Summary:
    ranks: list[int]
    complete: bool
    dropped: int
    seconds: float = 0.0
    injected: float = 0.0
    computing: float = 0.0
    is_running: bool = False
    messages: Share = field(default_factory=Share)  # point to point
    collectives: defaultdict[str, Share] = field(default_factory=lambda: defaultdict(Share))
    caused: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    traffic: Counter[tuple[int, int]] = field(default_factory=Counter)

    @property
    def shares(self) -> list[tuple[str, Share]]:
        """Each kind of call, the longest first."""
        shares = [
            *self.collectives.items(),
            *[("point to point", self.messages)] * self.has_messages,
        ]
        return sorted(shares, key=lambda item: -item[1].waiting - item[1].moving)

    @property
    def has_messages(self) -> bool:
        return self.messages.calls > 0

    @property
    def waiting(self) -> float:
        return sum(self.caused.values())

    @property
    def verdict(self) -> str:
        """A rank is late if it causes most of the waiting, and waiting matters."""
        total = self.waiting + sum(share.moving for _, share in self.shares)
        if self.waiting <= 0.1 * total:
            return "No rank is late: little of the time in calls is spent waiting."
        rank = max(self.caused, key=self.caused.__getitem__)
        share = self.caused[rank] / self.waiting
        if share < (max(0.5, 1.75 / len(self.ranks))):
            return "No one rank is late: the ranks take turns."
        return f"Rank {rank} is late: it causes {share:.0%} of the waiting."

    @property
    def computing_note(self) -> str:
        if not self.computing or not self.seconds:
            return ""
        share = self.computing / self.seconds / len(self.ranks)
        return f" They spend {format_seconds(self.computing)} computing, {share:.0%} of their time."

    @property
    def caveats(self) -> list[str]:
        state = "is still running" if self.is_running else "failed"
        return [f"The job {state}, so the trace may be partial."] * (not self.complete) + [
            f"{self.dropped:,} later records were dropped."
        ] * (self.dropped > 0)


def load(path: Path) -> Summary:
    tally, about = _Tally(), None
    try:
        for key, value in stream.members(path, "traceEvents"):
            if key == "traceEvents":
                tally.add(value)
            elif key == "otherData":
                about = value
                if about["format"] != "pycoll-trace" or about["version"] > VERSION:
                    raise ConfigError(f"it is of a later version than {VERSION}, or not pycoll's")
        if about is None:
            raise KeyError("otherData")
        return tally.finish(about)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise ConfigError(f"{path} is not a whole pycoll trace: {cause}") from None


def _count(value: Any, what: str) -> int:
    if type(value) is not int or not 0 <= value < _LARGEST:
        raise ValueError(f"{what} is {reprlib.repr(value)}, not a whole number from 0 to 2**63 - 1")
    return value


def _microseconds(value: Any, what: str) -> float:
    if type(value) not in (float, int) or not 0 <= value < _LARGEST:
        raise ValueError(f"{what} is {reprlib.repr(value)}, which is no time")
    return float(value)


class _Tally:
    """Adds events up as they come. It keeps up to 48 bytes of each, until all have come."""

    def __init__(self) -> None:
        self._summary = Summary([], True, 0)
        self._ranks: set[int] = set()
        self._names: dict[str, int] = {}
        self._communicators: dict[str, int] = {}
        self._keys = array("q")  # for each span: its communicator, call, name and rank
        self._times = array("d")  # and its start and length
        self._messages = Messages()

    def add(self, event: dict[str, Any]) -> None:
        if event["ph"] != "X":
            return
        summary, name, category = self._summary, event["name"], event["cat"]
        if type(name) is not str or len(name) > _LONGEST_NAME or not name.isprintable():
            raise ValueError(f"an event's name is {reprlib.repr(name)}")
        self._ranks.add(rank := _count(event["pid"], "a pid"))
        begin, length = _microseconds(event["ts"], "a ts"), _microseconds(event["dur"], "a dur")
        summary.seconds = max(summary.seconds, (begin + length) / 1e6)
        details = event.get("args", {})
        if category == "injected":
            summary.injected += length / 1e6
        elif category == "computing":
            summary.computing += length / 1e6
            self._messages.exclude(rank, begin, begin + length)
        elif category == "collective":
            self._messages.exclude(rank, begin, begin + length)
            named = self._names.setdefault(name, len(self._names))
            if named >= MAX_NAMES:
                raise ConfigError(f"it has more than the limit of {MAX_NAMES:,} kinds of call")
            on = self._communicators.setdefault(details["communicator"], len(self._communicators))
            self._keys.extend((on, _count(details["call"], "a call"), named, rank))
            self._times.extend((begin, length))
        elif (writes := name.startswith("write")) or (
            name.startswith("read") and details.get("one_sided")
        ):
            peer, nbytes = _count(details["peer"], "a peer"), _count(details["nbytes"], "an nbytes")
            summary.traffic[(rank, peer) if writes else (peer, rank)] += nbytes
        if category == "transfer" and not ("call" in details or "one_sided" in details):
            posted = min(_microseconds(details.get("posted", begin), "a posted"), begin)
            summary.messages.calls += name == "write"
            self._messages.add(
                rank, _count(details["peer"], "a peer"), posted, begin, begin + length
            )

    def finish(self, about: dict[str, Any]) -> Summary:
        summary, dropped = self._summary, about["dropped"]
        summary.ranks = sorted({_count(int(rank), "a rank") for rank in dropped})
        summary.complete = bool(about["complete"])
        summary.dropped = sum(_count(count, "a dropped count") for count in dropped.values())
        if not summary.ranks:
            raise ValueError("it lists no ranks")
        if strangers := self._ranks.difference(summary.ranks):
            raise ValueError(f"it has events of rank {min(strangers)}, which it does not list")
        self._share_out()
        summary.messages.moving, caused = self._messages.share_out()
        for peer, seconds in caused.items():
            summary.messages.waiting += seconds
            summary.caused[peer] += seconds
        return summary

    def _share_out(self) -> None:
        keys = np.frombuffer(self._keys, np.int64).reshape(-1, 4)
        times = np.frombuffer(self._times, np.float64).reshape(-1, 2)
        order, names = np.lexsort((times[:, 0], keys[:, 1], keys[:, 0])), list(self._names)
        batches = (order[at : at + 4096] for at in range(0, len(order), 4096))
        rows = itertools.chain.from_iterable(
            zip(keys[batch].tolist(), times[batch].tolist(), strict=True) for batch in batches
        )
        for _, call in itertools.groupby(rows, lambda row: row[0][:2]):
            spans = list(call)
            entries = [begin for _, (begin, _) in spans]
            share = self._summary.collectives[names[spans[0][0][2]]]
            share.calls += 1
            for _, (begin, length) in spans:
                # It waited for the last rank that entered before it could leave.
                (*_, last), (entered, _) = spans[bisect.bisect_right(entries, begin + length) - 1]
                waited = (entered - begin) / 1e6
                share.waiting += waited
                share.moving += length / 1e6 - waited
                self._summary.caused[last] += waited
