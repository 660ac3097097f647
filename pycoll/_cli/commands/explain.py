"""`pycoll explain`: the algorithm that a call would get and why, its tiling, and its schedule."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pycoll._cli import console
from pycoll._rehearsal.simulation import case_of, message_nbytes, require_few
from pycoll._session.config import read_settings
from pycoll._system import hardware, quotas
from pycoll._tuning.table import Table
from pycoll._util.text import format_nbytes
from pycoll.collectives.registry import COLLECTIVES, ROOTED, Order
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Topology, choose, suitable
from pycoll.errors import ConfigError
from pycoll.transport.tiling import part_lengths

_SHOWN_RANKS = 8
_SHOWN_CHARACTERS = 1 << 20  # no further rank is begun after so many


def _hosts(options: argparse.Namespace) -> Hosts:
    require_few(options.ranks)
    counts = options.hosts or [options.ranks]
    if sum(counts) != options.ranks:
        raise ConfigError(f"--hosts adds up to {sum(counts)} ranks, but -n is {options.ranks}")
    return Hosts(tuple(host for host, count in enumerate(counts) for _ in range(count)))


def _explain(options: argparse.Namespace) -> int:
    name, size, hosts = options.collective, options.ranks, _hosts(options)
    forced = options.algorithm and {name: options.algorithm}
    settings = read_settings(vars(options) | {"algorithms": forced})
    for rank in (options.root, options.rank or 0):
        if not 0 <= rank < size:
            raise ConfigError(f"rank {rank} is out of range: the ranks are 0 to {size - 1}")
    fullest = max(map(len, hosts.members))
    model = settings.timing._model if settings.timing else None
    modelled = model.hosts_of(range(size), hosts.of) if model else None
    topology = Topology(
        hosts,
        shared=settings.transport != "mpi" and (fullest > 1 or size == 1),
        caches=hardware.affinity().caches,
        crowded=fullest > options.cores,
        single_copy=True,
        is_intel=hardware.affinity().is_intel,
        injected_link=model.break_even_on(modelled) if model else None,
        modelled=Hosts(modelled) if modelled else None,
    )
    hosts = topology.layout
    table = Table.load(settings.tuning) if settings.tuning else None
    if table and (caveat := table.caveat(topology)):
        print(f"The tuning file {caveat}.")
    if settings.timing and settings.timing._model.caveat:
        print(f"Note: {settings.timing._model.caveat}.")
    case = case_of(name, size, options.bytes)._replace(
        order=Order.LEFT if settings.ordered else Order.ANY
    )
    choice = choose(
        case, topology, settings.algorithms, table.choices_for(topology) if table else None
    )
    algorithm, tiling = choice.algorithm, choice.tiling(topology, 1)
    lengths = part_lengths(message_nbytes(name, size, options.bytes), algorithm.blocks(hosts))
    crowding = ", more ranks than cores" * topology.crowded
    others = ", ".join(other.name for other in suitable(case, topology) if other is not algorithm)
    where = f"{size} ranks ({topology.transport}{crowding})"
    print(f"{name} of {format_nbytes(options.bytes)} a rank on {where}")
    print(f"algorithm  {algorithm.name}: {(algorithm.write.__doc__ or '').strip()}")
    print(f"why        {choice.reason}\nothers     {others or 'none'}")
    print(
        f"tiling     blocks: {len(lengths)} of up to {format_nbytes(lengths[0])}; "
        f"slices: {tiling.slices(lengths)}, with "
        f"{format_nbytes(min(tiling.stride(lengths[0]), lengths[0]))} of each block; "
        + (
            "read where they lie"
            if lengths[0] >= tiling.direct_from
            else f"window: {tiling.in_flight}"
        )
    )
    shown = 0
    for rank in range(min(size, _SHOWN_RANKS)) if options.rank is None else [options.rank]:
        steps = str(algorithm.plan(rank, hosts, options.root if name in ROOTED else 0))
        print("\n  ".join([f"\nrank {rank}, for each slice:", *steps.splitlines()]))
        if (shown := shown + len(steps)) > _SHOWN_CHARACTERS:
            break
    if options.rank is None and rank < size - 1:
        print("\nUse --rank for the others.")
    return 0


def main(argv: Sequence[str], prog: str) -> int:
    example = "Example: pycoll explain scan -n 8 --bytes 1M"
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog=example, allow_abbrev=False)
    add = parser.add_argument
    add("collective", choices=COLLECTIVES)
    add("-n", dest="ranks", type=console.positive, required=True, help="the number of ranks")
    add("--bytes", type=console.nbytes, default=8, help="one rank's array or part (default: 8)")
    add("--root", type=int, default=0)
    add("--rank", type=int, help="show only this rank's schedule")
    add("--hosts", type=console.listing(console.positive), metavar="COUNTS", help="such as 4,4")
    add(
        "--cores",
        type=console.positive,
        default=min(len(hardware.allowed_cores()), quotas.core_budget()),
        help="of each host (default: the %(default)s that may be used here)",
    )
    add("--algorithm")
    add("--transport", choices=("auto", "shm", "mpi"))
    add("--ordered", action="store_true", default=None)
    add("--timing", metavar="CONFIG")
    add("--tuning", metavar="FILE")
    return console.run_here(parser, argv, _explain)
