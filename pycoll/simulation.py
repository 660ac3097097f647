"""Predicting a collective's time on any number of ranks, without running it."""

from __future__ import annotations

import operator
import os
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from pycoll._files import replacing
from pycoll._text import unknown
from pycoll.collectives.registry import COLLECTIVES, PER_RANK, ROOTED
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Case, Topology, choose, size_class
from pycoll.errors import ConfigError
from pycoll.timing import platform_xml
from pycoll.timing.timing import Timing, as_timing
from pycoll.transport import virtual
from pycoll.transport.plan import Plan
from pycoll.transport.platform import Caches
from pycoll.transport.tiling import Layout, part_lengths

__all__ = ["Simulation", "simulate"]

_BLOCKS_PER_TRANSFER = 16  # listing this many scattered blocks costs as much as one transfer


@dataclass(frozen=True)
class Simulation:
    """One call that all ranks enter together."""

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
) -> Simulation:
    """Run the collective's real schedule against the timing model, in virtual time.

    `nbytes` is one rank's array, or its part where there is a part for each rank. With no
    `algorithm`, it is the one that a communicator with this timing would choose.
    """
    return Rehearsal(collective, ranks, nbytes, as_timing(timing), algorithm, root).run()


def case_of(collective: str, ranks: int, nbytes: int) -> Case:
    """What selection knows of a call with `nbytes` a rank."""
    if collective not in COLLECTIVES:
        raise ConfigError(unknown("collective", collective, COLLECTIVES))
    if collective in ("gather", "barrier"):
        return Case(collective)
    return Case(collective, size_class(nbytes * (ranks if collective in PER_RANK else 1)))


class Rehearsal:
    """A call on ranks that each have a host of their own."""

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
        self._ranks, self._root = ranks, root if collective in ROOTED else 0
        self._model = timing._model
        link = self._model.break_even_nbytes
        topology = Topology(Hosts(tuple(range(ranks))), False, Caches(0, 0), injected_link=link)
        forced = {collective: algorithm} if algorithm else {}
        self.choice = choose(case_of(collective, ranks, nbytes), topology, forced)
        self._hosts = topology.hosts
        self._tiling = self.choice.tiling(topology, 1)
        blocks = self.choice.algorithm.blocks(topology.hosts)
        total = 0 if collective == "barrier" else nbytes * (ranks if collective in PER_RANK else 1)
        self._lengths = part_lengths(total, blocks)
        self._slices = self._tiling.slices(Layout.of(self._lengths))

    def _plan(self, rank: int) -> Plan:
        return self.choice.algorithm.plan(rank, self._hosts, self._root)

    def cost(self) -> int:
        """About how many transfers there are to simulate, judged from a few ranks."""

        def of_rank(rank: int) -> int:
            steps = self._plan(rank).steps
            listed = sum(len(r) for s in steps for r in s.regions() if isinstance(r.blocks, tuple))
            transfers = sum(len(step.to) + len(list(step.remotes())) for step in steps) / 2
            return int((transfers + listed / _BLOCKS_PER_TRANSFER) * self._slices) + 1

        samples = {self._ranks * eighth // 8 + eighth % 2 for eighth in range(1, 8)}
        return int(statistics.median(of_rank(rank % self._ranks) for rank in samples) * self._ranks)

    def run(self) -> Simulation:
        messages = virtual.Messages(self._lengths, self._tiling, self._slices)
        plans = [self._plan(rank) for rank in range(self._ranks)]
        outcome = virtual.run(plans, messages, self._model)
        name = self.choice.algorithm.name
        return Simulation(
            max(outcome.seconds), name, outcome.transfers, outcome.nbytes, outcome.seconds
        )

    def export(self, folder: Path) -> list[str]:
        """Write SimGrid's time-independent trace and a platform. Returns the replay command."""
        model = self._model
        if model.bandwidth is None or model.latency is None:
            raise ConfigError(
                "a SimGrid platform needs the timing to set `latency` and `bandwidth`"
            )
        messages = virtual.Messages(self._lengths, self._tiling, self._slices)
        folder.mkdir(parents=True, exist_ok=True)
        for rank in range(self._ranks):
            lines = _actions(rank, messages.of(self._plan(rank)))
            (folder / f"rank-{rank}.txt").write_text("".join(f"{rank} {line}\n" for line in lines))
        # A route crosses two of a cluster's links, its sender's and its receiver's.
        cluster = (
            f'<cluster id="cluster" prefix="node-" suffix="" radical="0-{self._ranks - 1}" '
            f'speed="1Gf" bw="{model.bandwidth!r}Bps" lat="{model.latency / 2!r}s" '
            'sharing_policy="SPLITDUPLEX"/>'
        )
        files = {
            "platform.xml": platform_xml.write(
                replace(model, isend=model.isend or model.send), [cluster]
            ),
            "hosts.txt": "".join(f"node-{rank}\n" for rank in range(self._ranks)),
            "trace.txt": "".join(f"rank-{rank}.txt\n" for rank in range(self._ranks)),
        }
        for name, text in files.items():
            with replacing(folder / name) as file:
                file.write(text)
        return [
            *("smpirun", "-np", str(self._ranks), "-platform", "platform.xml"),
            *("-hostfile", "hosts.txt", "-replay", "trace.txt"),
            # pycoll's model has neither acknowledgements on the way back nor a TCP window.
            *("--cfg=network/crosstraffic:0", "--cfg=network/TCP-gamma:0"),
        ]


def _actions(rank: int, messages: Iterable[tuple[bool, int, int]]) -> list[str]:
    """Receives are posted on entry and sends are waited for at the end, as the model has it."""
    byte = 6  # SimGrid's code for MPI_BYTE
    posts, body, ends = [], [], []
    counts: Counter[tuple[bool, int]] = Counter()
    for writes, peer, nbytes in messages:
        counts[writes, peer] += 1
        tag = counts[writes, peer]
        if writes:
            body.append(f"isend {peer} {tag} {nbytes} {byte}")
            ends.append(f"wait {rank} {peer} {tag}")
        else:
            posts.append(f"irecv {peer} {tag} {nbytes} {byte}")
            body.append(f"wait {peer} {rank} {tag}")
    return ["init", *posts, *body, *ends, "finalize"]
