"""Which ranks are certain never to get out of their waits.

Reports are made at different moments, but counts only grow. So if each of some ranks waits for what
none of them had done when it reported, none can be the first to go on.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pycoll._faults import deadlocks as native
from pycoll._faults.reports import State
from pycoll._pmpi.reports import ANY, ENDINGS, NONE, TAG_CLASSES, Count, Operation, Report, Wait

_IN_MPI = State(True, False, [], None)


def find(reports: Mapping[int, Report]) -> dict[int, set[int]]:
    """Each of those ranks, with the ones that it waits for.

    Those that are in a deadlock of pycoll's own calls alone are about to raise, and so go on.
    """
    states = {rank: report.native or _IN_MPI for rank, report in reports.items()}
    own = native.find({rank: r.native for rank, r in reports.items() if r.native})
    stuck = {
        rank
        for rank, report in reports.items()
        if (report.is_stuck if report.waits else report.native and report.native.is_stuck)
        if rank not in own or report.has_ended
    }

    def stays(rank: int, left: set[int]) -> bool:
        judge = _Judge(reports[rank], reports, left)
        waits = reports[rank].waits
        return all(map(judge.never_ends, waits)) and native.never_goes_on(rank, states, left)

    stuck = native.narrow(stuck, stays)
    if all(reports[rank].has_ended for rank in stuck):
        return {}
    return {
        rank: _Judge(reports[rank], reports, stuck).awaited() | native.edges_of(rank, states, stuck)
        for rank in stuck
    }


class _Judge:
    """Of one rank's waits, if the `stuck` ones do nothing more."""

    def __init__(
        self, report: Report, reports: Mapping[int, Report], stuck: Collection[int]
    ) -> None:
        self._report, self._reports, self._stuck = report, reports, stuck

    def awaited(self) -> set[int]:
        found = set()
        for operation in self._report.operations():
            if operation.kind == "collective":
                found.update(self._absent(operation))
            elif operation.kind == "message" and self._lacks_message(operation):
                found.update(self._senders(operation))
            elif operation.kind == "message" and operation.dest in self._stuck:
                found.update([operation.dest] * self._lacks_receive(operation))
        return found

    def never_ends(self, wait: Wait) -> bool:
        if wait.name in ENDINGS:
            return True
        operations = wait.operations
        if not wait.takes_any and any(map(self._cannot_complete, operations)):
            return True
        # A send may have been buffered or received, and a collective may not need all its ranks.
        # That they have not completed shows only if the rank can be waiting for nothing else.
        if wait.has_unknown or not operations or not all(map(self._is_cut_off, operations)):
            return False
        return (all if wait.takes_any else any)(map(self._is_unanswered, operations))

    def _cannot_complete(self, operation: Operation) -> bool:
        return operation.kind == "message" and self._lacks_message(operation)

    def _is_unanswered(self, operation: Operation) -> bool:
        if operation.kind == "collective":
            return bool(self._absent(operation))
        return self._lacks_message(operation) or self._lacks_receive(operation)

    def _is_cut_off(self, operation: Operation) -> bool:
        """Whether all the ranks that it involves are stuck."""
        if operation.kind == "other":
            return False
        comm = self._report.comms[operation.comm]
        if operation.kind == "collective":
            return all(rank in self._stuck for rank in comm.members)
        peers = {operation.dest, *self._senders(operation)} - {NONE}
        return all(rank in self._stuck for rank in peers)

    def _absent(self, operation: Operation) -> list[int]:
        members = self._report.comms[operation.comm].members
        comms = {r: self._reports[r].comms.get(operation.comm) for r in members if r in self._stuck}
        return [rank for rank, comm in comms.items() if comm and comm.number < operation.number]

    def _senders(self, operation: Operation) -> list[int]:
        peers = self._report.comms[operation.comm].peers
        return peers if operation.source == ANY else [operation.source]

    def _lacks_message(self, receive: Operation) -> bool:
        if receive.source == NONE:
            return False
        rank, waiting = self._report.rank, 0
        for sender in self._senders(receive):
            unreceived = self._unreceived(receive.comm, sender, rank, receive.receive_tag)
            if unreceived is None:
                return False
            waiting += unreceived
        # Those of the same kind that were posted earlier get their messages first.
        earlier = sum(
            other.serial < receive.serial and _asks_the_same(other, receive)
            for other in (*self._report.receives, *self._report.operations())
            if waiting
        )
        return waiting <= earlier

    def _lacks_receive(self, send: Operation) -> bool:
        rank = self._report.rank
        if send.dest == NONE or send.is_buffered:
            return False
        if not self._unreceived(send.comm, rank, send.dest, send.send_tag):
            return False
        peer = self._reports[send.dest]
        return not any(
            receive.comm == send.comm
            and receive.source in (ANY, rank)
            and receive.receive_tag in (ANY, send.send_tag)
            and not receive.name.endswith("Probe")
            for receive in (*peer.receives, *peer.operations())
        )

    def _unreceived(self, comm: int, sender: int, receiver: int, tag: int) -> int | None:
        """How many messages might have this tag; `None` if more may come, or it is not known."""
        if sender not in self._stuck or receiver not in self._stuck:
            return None
        theirs, ours = (self._reports[rank].comms.get(comm) for rank in (sender, receiver))
        if theirs is None or ours is None or ours.has_lost_count:
            return None
        total = 0
        for kind in range(TAG_CLASSES) if tag == ANY else [tag % TAG_CLASSES]:
            sent, _, only_tag = theirs.counts.get((receiver, kind), Count())
            if ANY not in (tag, only_tag) and tag != only_tag:
                continue
            difference = (sent - ours.counts.get((sender, kind), Count()).received) % (1 << 32)
            total += difference if difference < 1 << 31 else 0  # a freed receive is counted early
        return total


def _asks_the_same(first: Operation, second: Operation) -> bool:
    patterns = [(each.comm, each.source, each.receive_tag) for each in (first, second)]
    return patterns[0] == patterns[1] and first.kind == "message" and "Probe" not in first.name
