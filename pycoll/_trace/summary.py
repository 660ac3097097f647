"""Where a traced job's time went: by collective, by late rank, and between which ranks."""

from __future__ import annotations

import bisect
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pycoll._trace.chrome import VERSION
from pycoll.errors import ConfigError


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
    collectives: defaultdict[str, Share] = field(default_factory=lambda: defaultdict(Share))
    caused: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    traffic: Counter[tuple[int, int]] = field(default_factory=Counter)

    @property
    def waiting(self) -> float:
        return sum(self.caused.values())

    @property
    def verdict(self) -> str:
        """A rank is late if it causes most of the waiting, and waiting matters."""
        total = self.waiting + sum(share.moving for share in self.collectives.values())
        if self.waiting <= 0.1 * total:
            return "No rank is late: little of the time in collectives is spent waiting."
        rank = max(self.caused, key=self.caused.__getitem__)
        share = self.caused[rank] / self.waiting
        if share < (max(0.5, 1.75 / len(self.ranks))):
            return "No one rank is late: the ranks take turns."
        return f"Rank {rank} is late: it causes {share:.0%} of the waiting."

    @property
    def caveats(self) -> list[str]:
        return ["The job failed, so the trace may be partial."] * (not self.complete) + [
            f"{self.dropped:,} later records were dropped."
        ] * (self.dropped > 0)


def load(path: Path) -> Summary:
    try:
        trace = json.loads(path.read_bytes())
        about = trace["otherData"]
        if about["format"] != "pycoll-trace" or about["version"] > VERSION:
            raise ConfigError(f"{path} is of a later version than {VERSION}, or not pycoll's")
        dropped = about["dropped"]
        summary = Summary(sorted(map(int, dropped)), about["complete"], sum(dropped.values()))
        _add_up(summary, [event for event in trace["traceEvents"] if event["ph"] == "X"])
    except ConfigError:
        raise
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is not a whole pycoll trace ({error!r})") from None
    return summary


def _add_up(summary: Summary, events: list[dict[str, Any]]) -> None:
    calls: defaultdict[tuple[str, int], list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        rank, name, details = event["pid"], event["name"], event.get("args", {})
        summary.seconds = max(summary.seconds, (event["ts"] + event["dur"]) / 1e6)
        if event["cat"] == "injected":
            summary.injected += event["dur"] / 1e6
        elif event["cat"] == "collective":
            calls[details["communicator"], details["call"]].append(event)
        elif name.startswith("write"):
            summary.traffic[rank, details["peer"]] += details["nbytes"]
        elif name.startswith("read") and details.get("one_sided"):
            summary.traffic[details["peer"], rank] += details["nbytes"]
    for spans in calls.values():
        spans.sort(key=lambda span: span["ts"])
        entries = [span["ts"] for span in spans]
        share = summary.collectives[spans[0]["name"]]
        share.calls += 1
        for span in spans:
            # It waited for the last rank that entered before it could leave.
            last = spans[bisect.bisect_right(entries, span["ts"] + span["dur"]) - 1]
            waited = (last["ts"] - span["ts"]) / 1e6
            share.waiting += waited
            share.moving += span["dur"] / 1e6 - waited
            summary.caused[last["pid"]] += waited
