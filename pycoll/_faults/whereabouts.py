"""Where a communicator's ranks are, for a message: their calls, source lines and stacks."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Iterable

from pycoll._faults import deadlocks, reports
from pycoll._faults.calllog import CallLog, Entry
from pycoll._faults.control import Control
from pycoll._faults.view import Awaited, Tell, View
from pycoll._system import stacks, status
from pycoll._system.status import Sample
from pycoll._util.text import at_site, show_stacks, who_said_what
from pycoll.transport.mpi import abort

_GATHER_SECONDS, _NAP_SECONDS = 1.0, 0.01  # a sampler looks four times a second
_MOST_ASKED = 256  # of the ranks of other hosts, by any one rank
_MOST_PROXIES = 2

Sections = tuple[bytes, bytes]  # of a status file


class Whereabouts:
    def __init__(self, view: View, control: Control, tell: Tell) -> None:
        self._view, self._control, self._tell = view, control, tell
        self.logs: dict[int, CallLog] = {peer: view.log_of(peer) for peer in view.neighbours()}

    # Calls.

    def entry_of(self, rank: int, number: int) -> Entry | None:
        if rank == self._view.rank:
            return self._view.log.entry(number)
        entry = self._control.entries.get(rank, {}).get(number)
        return entry or (self.logs[rank].entry(number) if rank in self.logs else None)

    def of_call(self, number: int) -> dict[int, str]:
        """Of each rank whose call of that number is known."""
        entries = {rank: self.entry_of(rank, number) for rank in range(self._view.size)}
        return {rank: str(entry) for rank, entry in entries.items() if entry}

    def last_number(self, peer: int) -> int:
        if peer in self.logs:
            return self.logs[peer].count
        message = self._control.latest.get(peer)
        return message.entries[-1].number if message and message.entries else 0

    def site_of(self, request: Awaited) -> str:
        """Where this thread waits for it. The progress thread knows only where it was made."""
        entry = self._view.log.entry(request.number)
        return stacks.here() or (entry.site if entry else "")

    def _last_entry(self, rank: int) -> Entry | None:
        number = self._view.log.count if rank == self._view.rank else self.last_number(rank)
        message = self._control.latest.get(rank)
        heard = message.entries[-1] if message and message.entries else None
        return self.entry_of(rank, number) or heard

    def last_seen(self, peer: int) -> str:
        message = self._control.latest.get(peer)
        if message and message.doing and message.current >= self.last_number(peer):
            return f"last heard of waiting in {at_site(message.doing, message.site)}"
        entry = self._last_entry(peer)
        return f"last made call {entry.number}, {entry}" if entry else ""

    def last_calls(self, request: Awaited | None) -> dict[int, str]:
        """Of each rank that anything is known of. This one may be waiting for a `request`."""
        view, said = self._view, {}
        for rank in range(view.size):
            if entry := self._last_entry(rank):
                said[rank] = f"call {entry.number}, {entry}"
        if request is not None and not request.number:
            said[view.rank] = at_site(request.text(), self.site_of(request))
        return said

    # Status files.

    def read(self, peer: int) -> Sections | None:
        """If it is on this host."""
        members = self._view.members
        if members[peer].host != members[self._view.rank].host:
            return None
        found = status.read(members[peer].pid)
        if found is None or found.rank != members[peer].world_rank:
            return None
        return found.sample, found.waits

    def ask(self, peer: int, subjects: Collection[int]) -> None:
        """For the status files of ranks of its host. It answers from within a wait that lasts."""
        control = self._control
        for subject in subjects:
            control.answers.pop(subject, None)
        if peer not in control.left and (peer not in control.asked or set(subjects) != {peer}):
            control.asked.add(peer)
            self._tell("question", entries=0, only=[peer], subjects=tuple(subjects))

    def answer(self) -> None:
        while self._control.questions:
            peer, subjects = self._control.questions.popitem()
            found = {subject: sections for subject in subjects if (sections := self.read(subject))}
            if peer not in self._control.left:
                self._tell("answer", entries=0, only=[peer], statuses=found)

    def _ask_other_hosts(self, far: list[int], absent: Collection[int]) -> None:
        members, hosts = self._view.members, dict[int, list[int]]()
        abort.ask_for_samples([members[peer].world_rank for peer in far])
        for peer in far:
            self.ask(peer, [peer])
            hosts.setdefault(members[peer].host, []).append(peer)
        for host, subjects in hosts.items():
            there = (p for p in self._control.peers if members[p].host == host and p not in absent)
            for proxy in itertools.islice(there, _MOST_PROXIES):
                self.ask(proxy, subjects)

    def gather(
        self, ranks: Collection[int], since: float, gives_up: Callable[[], object]
    ) -> dict[int, Sections]:
        """Wait a moment for their status files, with samples that are later than `since`."""
        members, deadline = self._view.members, time.monotonic() + _GATHER_SECONDS
        here = members[self._view.rank].host
        far = [peer for peer in ranks if members[peer].host != here][:_MOST_ASKED]
        self._ask_other_hosts(far, set(ranks))
        found: dict[int, Sections] = {}
        stale = [peer for peer in ranks if members[peer].host == here]
        while True:
            self._control.poll()
            self.answer()
            found |= {peer: sections for peer in stale if (sections := self.read(peer))}
            stale = [peer for peer in stale if peer in found and _is_older(found[peer][0], since)]
            samples = abort.samples() if far else {}
            for peer in far:
                if sections := self._control.answers.get(peer):
                    found[peer] = sections
                elif sample := samples.get(members[peer].world_rank):
                    found[peer] = sample, b""
            is_whole = not stale and found.keys() >= set(far)
            if is_whole or time.monotonic() > deadline or gives_up():
                return found
            time.sleep(_NAP_SECONDS)

    # Wording.

    def positions(self, ranks: Collection[int]) -> dict[int, str]:
        """Of those of the ranks whose samples can be had."""
        found = self.gather(ranks, 0.0, lambda: self._control.failures) if ranks else {}
        said = {peer: _outside(status.parse_sample(s)) for peer, (s, _) in found.items() if s}
        return {peer: text for peer, text in said.items() if text}

    def of_wait(
        self, request: Awaited, waiting: Iterable[int], late: dict[int, Sections | None]
    ) -> str:
        """A row for this rank, those `waiting` with it, and the `late` ones. Then their stacks."""
        view, latest = self._view, self._control.latest
        said = {peer: self.last_seen(peer) for peer in self._control.peers if request.number}
        said |= {p: f"waiting in {at_site(latest[p].doing, latest[p].site)}" for p in waiting}
        said[view.rank] = f"waiting in {at_site(request.text(), self.site_of(request))}"
        samples: dict[int, Sample] = {}
        for peer, (sample, waits) in ((p, found or (b"", b"")) for p, found in late.items()):
            if sample:
                samples[peer] = status.parse_sample(sample)
            if waits and (state := reports.parse(waits).state).is_waiting:
                said[peer] = _in_a_wait(state)
            else:
                now = _outside(samples[peer]) if sample else ""
                said[peer] = "; ".join(filter(None, (now, self.last_seen(peer))))
        rows = who_said_what({rank: text for rank, text in said.items() if text})
        return "\n".join([rows, *show_stacks({p: s.lines() for p, s in samples.items()})])


def _is_older(sample: bytes, moment: float) -> bool:
    return bool(sample) and status.parse_sample(sample).at < moment


def _in_a_wait(state: reports.State) -> str:
    place = deadlocks.place_of(state)
    return f"waiting in {at_site(*place)}" if not state.has_ended else place.text


def _outside(sample: Sample) -> str:
    if sample.mpi_call:
        return f"waiting in {at_site(f'MPI_{sample.mpi_call}', sample.site)}"
    return f"now at {sample.site}" if sample.site else ""
