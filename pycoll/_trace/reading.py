"""Adding up a trace's events into its summary."""

from __future__ import annotations

import bisect
import itertools
import reprlib
from array import array
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pycoll._trace import stream
from pycoll._trace.chrome import VERSION
from pycoll._trace.point_to_point import Messages
from pycoll._trace.summary import Line, Share, Summary
from pycoll._util.text import printable
from pycoll.errors import ConfigError

MAX_NAMES = 1000  # of collectives
_LONGEST_NAME = 200
_LARGEST = 1 << 63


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


def _text(value: Any, what: str) -> str:
    if type(value) is not str:
        raise ValueError(f"{what} is {reprlib.repr(value)}, which is no text")
    return printable(value[:_LONGEST_NAME])


class _Tally:
    """Adds events up as they come. It keeps up to 56 bytes of each, until all have come."""

    def __init__(self) -> None:
        self._summary = Summary([], True, 0)
        self._ranks: set[int] = set()
        self._names: set[str] = set()
        self._numbers: dict[tuple[str, str, str], int] = {}  # of lines, as the events spell them
        self._lines: list[Line] = []
        self._communicators: dict[str, int] = {}
        self._keys = array("q")  # for each span: its communicator, call, line and rank
        self._times = array("d")  # and its start and length
        self._messages = Messages()

    def _line(self, name: str, details: dict[str, Any]) -> int:
        site, communicator = details.get("site", ""), details.get("communicator", "")
        number = self._numbers.setdefault((site, name, communicator), len(self._lines))
        if number == len(self._lines):
            without_token = _text(communicator, "a communicator").rpartition(" ")[0]
            self._lines.append(Line(_text(site, "a site"), name, without_token))
        return number

    def add(self, event: dict[str, Any]) -> None:
        if event["ph"] == "M" and event.get("name") == "seconds_by_line":
            lines = {
                _text(k, "a site"): _microseconds(s, "a time") for k, s in event["args"].items()
            }
            self._summary.ran[_count(event["pid"], "a pid")] = lines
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
            self._names.add(name)
            if len(self._names) > MAX_NAMES:
                raise ConfigError(f"it has more than the limit of {MAX_NAMES:,} kinds of call")
            on = self._communicators.setdefault(details["communicator"], len(self._communicators))
            self._keys.extend(
                (on, _count(details["call"], "a call"), self._line(name, details), rank)
            )
            self._times.extend((begin, length))
        elif (writes := name.startswith(("write", "fetch_add"))) or (
            name.startswith("read") and details.get("one_sided")
        ):
            peer, nbytes = _count(details["peer"], "a peer"), _count(details["nbytes"], "an nbytes")
            summary.traffic[(rank, peer) if writes else (peer, rank)] += nbytes
        if category == "transfer" and not ("call" in details or "one_sided" in details):
            posted = min(_microseconds(details.get("posted", begin), "a posted"), begin)
            summary.messages.calls += name == "write"
            line = self._line("send" if name == "write" else "recv", details)
            summary.lines[self._lines[line]].calls += 1
            peer = _count(details["peer"], "a peer")
            self._messages.add(rank, peer, line, posted, begin, begin + length)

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
        for rank, line, peer, waited, moved in self._messages.share_out():
            self._charge(summary.messages, rank, line, peer, waited, moved)
        return summary

    def _charge(
        self, kind: Share, rank: int, line: int, late: int, waited: float, moved: float
    ) -> None:
        by_line = self._summary.lines[self._lines[line]]
        for share in (kind, by_line):
            share.waiting += waited
            share.moving += moved
        by_line.caused[late] += waited
        self._summary.caused[late] += waited
        self._summary.waited[rank] += waited

    def _share_out(self) -> None:
        summary, sites = self._summary, [line.site for line in self._lines] + [""]
        keys = np.frombuffer(self._keys, np.int64).reshape(-1, 4)
        times = np.frombuffer(self._times, np.float64).reshape(-1, 2)
        before = _lines_before(keys[:, 2], keys[:, 3], times[:, 0])
        order = np.lexsort((times[:, 0], keys[:, 1], keys[:, 0]))
        batches = (order[at : at + 4096] for at in range(0, len(order), 4096))
        rows = itertools.chain.from_iterable(
            zip(keys[batch].tolist(), times[batch].tolist(), before[batch].tolist(), strict=True)
            for batch in batches
        )
        for _, call in itertools.groupby(rows, lambda row: row[0][:2]):
            spans = list(call)
            entries = [begin for _, (begin, _), _ in spans]
            kind = summary.collectives[self._lines[spans[0][0][2]].name]
            kind.calls += 1
            for line in {key[2] for key, _, _ in spans}:
                summary.lines[self._lines[line]].calls += 1
            for (_, _, line, rank), (begin, length), _ in spans:
                # It waited for the last rank that entered before it could leave.
                last = spans[bisect.bisect_right(entries, begin + length) - 1]
                (_, _, late_line, late), (entered, _), previous = last
                waited = (entered - begin) / 1e6
                self._charge(kind, rank, line, late, waited, length / 1e6 - waited)
                summary.delays[late, sites[previous], sites[late_line]] += waited


def _lines_before(lines: Any, ranks: Any, begins: Any) -> NDArray[np.int32]:
    """For each span, the line of its rank's one before, or -1."""
    order, before = np.lexsort((begins, ranks)), np.full(len(lines), -1, np.int32)
    before[order[1:]] = np.where(np.diff(ranks[order]) == 0, lines[order[:-1]], -1)
    return before
