"""The one list of algorithms. Tests, the benchmark and the docs' table iterate over it."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

from pycoll._util.text import unknown
from pycoll.collectives.schedule import Hosts, Schedule
from pycoll.errors import ConfigError
from pycoll.transport.plan import Plan

Writer = Callable[[Schedule], None]

REDUCTIONS = ("reduce", "allreduce", "scan", "exscan", "reduce_scatter")
MOVES = ("scatter", "gather", "allgather", "bcast", "alltoall")
COLLECTIVES = (*REDUCTIONS, *MOVES, "barrier")
ROOTED = ("reduce", "scatter", "gather", "bcast")
PER_RANK = ("scatter", "gather", "allgather", "reduce_scatter", "alltoall")  # a block for each rank


class Order(enum.IntEnum):
    """How much of the serial fold an op needs, or an algorithm keeps."""

    ANY = 0  # operands may be swapped and regrouped
    RANK = 1  # operands stay in rank order, but may be regrouped
    LEFT = 2  # exactly ((x0 . x1) . x2) ...


@dataclass(frozen=True)
class Algorithm:
    collective: str
    name: str
    write: Writer
    blocks: Callable[[Hosts], int]
    order: Order
    direct: bool = False
    relays: bool = False
    by_host: bool = False
    writes_one: bool = False
    folds_once: bool = False

    def plan(self, rank: int, hosts: Hosts, root: int = 0) -> Plan:
        schedule = Schedule(rank, hosts, root, self.blocks(hosts))
        self.write(schedule)
        return Plan(schedule.steps, self.blocks(hosts))

    def plan_among(self, members: list[int], rank: int, hosts: Hosts, root: int) -> Plan:
        """For some of the ranks, each taken to have a host of its own."""
        blocks = self.blocks(Hosts(tuple(range(len(members)))))
        schedule = Schedule(rank, hosts, root, blocks)
        self.write(schedule.group(members, schedule.input, schedule.output, members.index(root)))
        return Plan(schedule.steps, blocks)

    def order_on(self, hosts: Hosts) -> Order:
        return Order.ANY if self.by_host and not hosts.consecutive else self.order

    def runs_on(self, hosts: Hosts) -> bool:
        return not self.by_host or hosts.consecutive or self.collective not in ("scan", "exscan")


ALGORITHMS: dict[str, dict[str, Algorithm]] = {collective: {} for collective in COLLECTIVES}


def one_block(hosts: Hosts) -> int:
    return 1


def block_per_rank(hosts: Hosts) -> int:
    return hosts.size


def algorithm(
    collective: str,
    *,
    name: str | None = None,
    blocks: Callable[[Hosts], int] | None = None,
    keeps_order: bool = False,
    left_fold: bool = False,
    direct: bool = False,
    relays: bool = False,
    by_host: bool = False,
    writes_one: bool = False,
    folds_once: bool = False,
) -> Callable[[Writer], Writer]:
    """Register a schedule, by default under its function's name. The checker tests each claim.

    blocks: how many blocks the message is cut into, given the ranks.
    keeps_order: right for ops that do not commute.
    left_fold: the very bits of a serial fold in rank order; implies `keeps_order`.
    direct: every message is one block of the input, so long ones can be read where they lie.
    relays: a gather or alltoall in which ranks pass on others' blocks, and so need their lengths.
    by_host: it works host by host, so it keeps order only where hosts hold consecutive ranks.
    writes_one: no rank writes more than one block, so a piece may be as long as a whole slice.
    folds_once: an allreduce in which one rank finishes each element, and the others copy that.
    """
    order = Order.LEFT if left_fold else Order.RANK if keeps_order else Order.ANY
    count = blocks or (block_per_rank if collective in PER_RANK else one_block)

    def register(write: Writer) -> Writer:
        key = name or write.__name__
        traits = direct, relays, by_host, writes_one, folds_once
        ALGORITHMS[collective][key] = Algorithm(collective, key, write, count, order, *traits)
        return write

    return register


def find(collective: str, name: str) -> Algorithm:
    if collective not in ALGORITHMS:
        raise ConfigError(unknown("collective", collective, COLLECTIVES))
    if name not in ALGORITHMS[collective]:
        raise ConfigError(unknown(f"{collective} algorithm", name, ALGORITHMS[collective]))
    return ALGORITHMS[collective][name]
