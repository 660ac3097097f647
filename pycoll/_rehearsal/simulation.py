"""Predicting a collective's time on any number of ranks, without running it."""

from __future__ import annotations

import itertools
import operator
import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pycoll._rehearsal.clock import Message
from pycoll._rehearsal.simulated import journal, simgrid, virtual
from pycoll._runtime.planner import RECORD_NBYTES
from pycoll._system.hardware import Caches
from pycoll._util.text import unknown
from pycoll._util.warnings import warn_once
from pycoll.collectives import exchange
from pycoll.collectives.registry import ALGORITHMS, COLLECTIVES, PER_RANK, ROOTED
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Case, Topology, choose, size_class
from pycoll.errors import ConfigError
from pycoll.timing.timing import Timing, as_timing
from pycoll.transport.plan import Plan
from pycoll.transport.tiling import part_lengths

__all__ = ["Simulation", "simulate"]

SIMULATED = (*COLLECTIVES, "exchange")
_SPARSE = "sparse"  # an exchange's one algorithm
MAX_RANKS = 1 << 17
MAX_TRANSFERS = 10_000_000
_BLOCKS_PER_TRANSFER = 16  # listing this many scattered blocks costs as much as one transfer


@dataclass(frozen=True)
class Simulation:
    """What `simulate` predicts for one call that all ranks enter together.

    Attributes:
        seconds: The time until the last rank is done.
        algorithm: The name of the algorithm.
        transfers: The number of messages.
        total_nbytes: The bytes that all ranks send.
        rank_seconds: The time until each rank is done.

    Examples:
        ```python
        result = pycoll.simulate("bcast", ranks=4, nbytes=100, timing="latency:1ms")
        assert (result.transfers, result.total_nbytes) == (3, 300)
        assert result.seconds == max(result.rank_seconds)
        ```
    """

    __module__ = "pycoll"

    seconds: float  # until the last rank is done
    algorithm: str
    transfers: int
    total_nbytes: int  # that all ranks send
    rank_seconds: tuple[float, ...] = field(repr=False)


def simulate(
    collective: str,
    *,
    ranks: int,
    nbytes: int = 0,
    timing: Timing | str | os.PathLike[str],
    algorithm: str | None = None,
    root: int = 0,
    neighbours: int = 2,
) -> Simulation:
    """Predict a collective's time on a network, by running its real schedule in virtual time.

    It needs no launcher and starts no ranks.

    Args:
        collective: A name such as "allreduce", or "exchange".
        ranks: The number of ranks.
        nbytes: The size of one rank's array. Where each rank has a part, as in a scatter, it is the
            size of one part.
        timing: The network, as a `Timing`, a config string or a path.
        algorithm: The algorithm. By default it is the one that a communicator with this timing
            would choose.
        root: The root, if the collective has one.
        neighbours: In an "exchange", each rank sends `nbytes` to this many of its nearest on a
            ring.

    Returns:
        A `Simulation`.

    Raises:
        ConfigError: A name is unknown, a number is out of range, or the call has more than 131,072
            ranks or about ten million transfers.

    Examples:
        ```python
        result = pycoll.simulate("allreduce", ranks=64, nbytes=8, timing="latency:1ms")
        assert round(result.seconds, 4) == 0.006  # six rounds
        ```
    """
    timing = as_timing(timing)
    rehearsal = rehearsal_of(collective, ranks, nbytes, timing, algorithm, root, neighbours)
    rehearsal.require_within(MAX_TRANSFERS)
    if remarks := timing._model.remarks:
        warn_once("; ".join(remarks))
    return rehearsal.run()


def rehearsal_of(
    collective: str,
    ranks: int,
    nbytes: int,
    timing: Timing,
    algorithm: str | None,
    root: int,
    neighbours: int,
) -> Rehearsal:
    if collective not in SIMULATED:
        raise ConfigError(unknown("collective", collective, SIMULATED))
    if collective != "exchange":
        return Rehearsal(collective, ranks, nbytes, timing, algorithm, root)
    if algorithm not in (None, _SPARSE):
        raise ConfigError(unknown("exchange algorithm", algorithm, [_SPARSE]))
    return ExchangeRehearsal(ranks, nbytes, timing, root, neighbours)


def algorithms_of(collective: str, timing: Timing) -> list[str]:
    """Those that are worth comparing on its hosts."""
    if collective == "exchange":
        return [_SPARSE]
    shares_hosts = (timing._model.ranks_per_host or 1) > 1
    return [name for name, one in ALGORITHMS[collective].items() if shares_hosts or not one.by_host]


def require_few(ranks: int) -> None:
    if ranks > MAX_RANKS:
        raise ConfigError(f"there are more ranks than the limit of {MAX_RANKS:,}")


def message_nbytes(collective: str, ranks: int, nbytes: int) -> int:
    """The size of the whole message of a call with `nbytes` a rank."""
    return 0 if collective == "barrier" else nbytes * (ranks if collective in PER_RANK else 1)


def case_of(collective: str, ranks: int, nbytes: int) -> Case:
    """What selection knows of a call with `nbytes` a rank."""
    if collective not in COLLECTIVES:
        raise ConfigError(unknown("collective", collective, COLLECTIVES))
    if collective in ("gather", "barrier"):
        return Case(collective)
    return Case(collective, size_class(message_nbytes(collective, ranks, nbytes)))


class Rehearsal:
    """A call on ranks that each have a host of their own, unless `ranks-per-host` is set."""

    def __init__(
        self,
        collective: str,
        ranks: int,
        nbytes: int,
        timing: Timing,
        algorithm: str | None,
        root: int = 0,
    ) -> None:
        ranks, nbytes, root = map(operator.index, (ranks, nbytes, root))
        if ranks < 1 or nbytes < 0 or not 0 <= root < ranks:
            raise ConfigError(f"cannot simulate {nbytes} bytes on {ranks} ranks with root {root}")
        require_few(ranks)
        self._collective, self._nbytes, self._timing = collective, nbytes, timing
        self._ranks, self._root = ranks, root if collective in ROOTED else 0
        self._model = timing._model
        apart = tuple(range(ranks))
        hosts = Hosts(self._model.hosts_of(apart, apart) or apart)
        link = self._model.break_even_on(hosts.of)
        topology = Topology(
            hosts, shared=False, caches=Caches(0, 0), injected_link=link, modelled=hosts
        )
        forced = {collective: algorithm} if algorithm else {}
        self.choice = choose(case_of(collective, ranks, nbytes), topology, forced)
        self.algorithm, self._hosts = self.choice.algorithm.name, topology.hosts
        self._tiling = self.choice.tiling(topology, 1)
        blocks = self.choice.algorithm.blocks(topology.hosts)
        self._lengths = part_lengths(message_nbytes(collective, ranks, nbytes), blocks)
        self._slices = self._tiling.slices(self._lengths)

    def _plan(self, rank: int) -> Plan:
        return self.choice.algorithm.plan(rank, self._hosts, self._root)

    def cost(self) -> int:
        """About how many transfers there are to simulate, judged from a few ranks."""

        def of_rank(rank: int) -> int:
            steps = self._plan(rank).steps
            listed = sum(len(r) for s in steps for r in s.regions() if isinstance(r.blocks, tuple))
            transfers = sum(len(step.to) + len(list(step.remotes())) for step in steps)
            listed += self._ranks * self.choice.algorithm.by_host  # each rank lists all hosts
            return transfers * self._slices // 2 + listed // _BLOCKS_PER_TRANSFER + 1

        samples = {self._ranks * eighth // 8 + eighth % 2 for eighth in range(1, 8)}
        return statistics.median_high(of_rank(rank % self._ranks) for rank in samples) * self._ranks

    def exceeds(self, transfers: int) -> bool:
        """One plan of many ranks may take seconds to write, so fewer ranks are tried first."""
        fewer = (
            Rehearsal(self._collective, 1 << power, 0, self._timing, self.algorithm)
            for power in range(9, self._ranks.bit_length() - 1)
        )
        return any(each.cost() > transfers for each in fewer) or self.cost() > transfers

    def require_within(self, transfers: int) -> None:
        if self.exceeds(transfers):
            raise ConfigError(
                f"{self._collective} by {self.algorithm} on {self._ranks:,} ranks "
                f"takes more than the limit of {transfers:,} transfers to simulate; "
                "use fewer ranks or bytes, or give `pycoll simulate` a larger --budget"
            )

    def _messages(self) -> Callable[[int], Iterator[Message]]:
        messages = virtual.Messages(self._lengths, self._tiling, self._slices)
        return lambda rank: messages.of(self._plan(rank))

    def run(self) -> Simulation:
        outcome = virtual.run(self._hosts.of, self._messages(), self._model)
        return Simulation(
            max(outcome.seconds), self.algorithm, outcome.transfers, outcome.nbytes, outcome.seconds
        )

    def export(self, folder: Path) -> list[str]:
        """Write SimGrid's time-independent trace and a platform. Returns the replay command."""
        messages_of, ranks = self._messages(), range(self._ranks)

        def actions_of(rank: int) -> Iterator[journal.Action]:
            return itertools.chain(*journal.of_schedule(list(messages_of(rank)), ranks, None))

        return simgrid.export(folder, self._model, self._hosts.of, actions_of)


class ExchangeRehearsal(Rehearsal):
    """Each rank sends to its nearest on a ring. Among few ranks it is built on an allgather."""

    def __init__(self, ranks: int, nbytes: int, timing: Timing, root: int, neighbours: int) -> None:
        nbytes, neighbours = operator.index(nbytes), operator.index(neighbours)
        if min(nbytes, neighbours) < 0:
            raise ConfigError(f"cannot simulate {nbytes} bytes to each of {neighbours} neighbours")
        super().__init__("allgather", ranks, RECORD_NBYTES, timing, None, root)
        self._collective, self._nbytes, self.algorithm = "exchange", nbytes, _SPARSE
        count = min(neighbours, self._ranks - 1)
        self._distances = [(-1) ** index * (index // 2 + 1) for index in range(count)]

    def cost(self) -> int:
        return self._ranks * (len(self._distances) + 2 * self._ranks.bit_length())

    def exceeds(self, transfers: int) -> bool:
        return self.cost() > transfers

    def _notices(self) -> Callable[[int], Iterator[Message]]:
        """On a ring, every rank passes on as many as rank 0 does."""
        size, first, lengths = self._ranks, 8 * exchange.ROUND_WORDS, []
        for distance, _, _ in exchange.rounds(0, size):
            nbytes = 8 + 8 * sum(exchange.hops(0, d, size, distance) for d in self._distances)
            lengths.append([first] if nbytes <= first else [first, nbytes - first])

        def of_rank(rank: int) -> Iterator[Message]:
            for (_, ahead, behind), each in zip(exchange.rounds(rank, size), lengths, strict=True):
                for nbytes in each:
                    yield from ((True, ahead, nbytes), (False, behind, nbytes))

        return of_rank

    def _messages(self) -> Callable[[int], Iterator[Message]]:
        size, nbytes = self._ranks, self._nbytes
        notices = super()._messages() if size <= exchange.FEW_RANKS else self._notices()
        go_ahead = nbytes <= exchange.AHEAD_NBYTES

        def of_rank(rank: int) -> Iterator[Message]:
            sends = [(True, (rank + distance) % size, nbytes) for distance in self._distances]
            sources = {(rank - distance) % size for distance in self._distances}
            yield from sends if go_ahead else ()
            for writes, peer, length in notices(rank):
                if go_ahead and not writes and peer in sources:  # a link keeps them in order
                    sources.remove(peer)
                    yield False, peer, nbytes
                yield writes, peer, length
            yield from () if go_ahead else sends
            yield from ((False, source, nbytes) for source in sorted(sources))

        return of_rank
