"""The first meeting of some ranks: they compare settings, find their hosts, and share memory."""

from __future__ import annotations

import functools
import os
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from pycoll._runtime.connection import Connection, Member
from pycoll._runtime.settings import Settings
from pycoll._session.config import (
    Config,
    trace_path,
)
from pycoll._session.context import Context, can_share
from pycoll._system import hardware, platform, quotas, stacks
from pycoll._tuning.table import Table
from pycoll._util.text import at_site, disagreement, name_ranks, who_said_what
from pycoll._util.warnings import warn_once
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Topology
from pycoll.errors import ConfigError, MismatchError
from pycoll.transport.core.executor import COMPILED
from pycoll.transport.group import Group, share

if TYPE_CHECKING:
    from pycoll.timing.model import Model
if TYPE_CHECKING or COMPILED:
    from pycoll.transport.shm.arena import can_read_each_other, open_arena
    from pycoll.transport.shm.segment import SegmentError


class _Facts(NamedTuple):
    settings: dict[str, str]
    problem: str | None
    host: tuple[int, int]  # the lowest rank that shares this one's memory, and any pretended host
    kernel: str
    affinity: hardware.Affinity
    core_budget: int
    launched_on_host: int
    compiled: bool
    own_timing: bool
    token: int
    pid: int
    world_rank: int
    site: str


def connect(parent: Group, config: Config, log_nbytes: int) -> tuple[Context, Connection]:
    """Collective, once all ranks have come. Whatever goes wrong, goes wrong on every rank."""
    group, settings = parent.dup(), config.settings
    try:
        mine = _Facts(
            _to_compare(settings, group),
            config.problem,
            (group.first_of_host(), config.pretended_host),
            platform.kernel(),
            hardware.affinity(),
            quotas.core_budget(),
            platform.launched_on_host() or 0,
            COMPILED,
            config.own_timing,
            int.from_bytes(os.urandom(6)),
            os.getpid(),
            group.world_rank,
            stacks.here(),
        )
        everyone: list[_Facts] = share(group, mine)
        _compare(everyone)
        context = _make_context(group, settings, everyone)
        _share_memory(group, context, everyone, log_nbytes)
        modelled = context.modelled_hosts(context.members)
        topology = context.topology(tuple(member.host for member in context.members), modelled)
        context.table = _read_tuning(group, settings.tuning, topology)
        if settings.timing is not None:
            _start_timing(group, context, settings.timing._model, topology, everyone)
    except (ConfigError, MismatchError):
        group.free()
        raise
    if not topology.one_memory:
        context.open_lanes(group, context.members)
    if parent.is_borrowed:  # its front end has no use for a duplicate
        group.free()
        group = parent
    return context, context.connect_first(group, everyone[0].token | 1)


def _start_timing(
    group: Group, context: Context, model: Model, topology: Topology, everyone: list[_Facts]
) -> None:
    from pycoll._rehearsal import timed_rank

    own = any(one.own_timing for one in everyone)
    _check_timing(model, group, group.size if own else group.world_size)
    if not model.is_virtual:
        context.clock_offset = clock_offset(group, topology.hosts)
    context.timed_rank = found = timed_rank.find(model, group, own)
    is_world = [one.world_rank for one in everyone] == list(range(group.world_size))
    if not found.hosts and (own or is_world):
        hosts = topology.modelled.of if topology.modelled else range(group.size)
        may_share = len({one.kernel for one in everyone}) == 1
        found.meet(group, hosts, may_share and all(one.compiled for one in everyone))


def _to_compare(settings: Settings, group: Group) -> dict[str, str]:
    # On a communicator that has all ranks, joining the whole job's trace is collective.
    joins = trace_path() is not None and group.size == group.world_size
    return settings.as_text() | {"trace": "on" if joins else "off"}


def _read_tuning(group: Group, path: str | None, topology: Topology) -> Table | None:
    if path is None:
        return None
    found: bytes | str = b""  # the table, or what is wrong with it
    if group.rank == 0:
        try:
            table = Table.load(path)
            if caveat := table.caveat(topology):
                warn_once(f"tuning file {path} {caveat}")
            found = table.encode()
        except ConfigError as error:
            found = str(error)
    found = share(group, found)[0]
    if isinstance(found, str):
        raise ConfigError(found)
    return Table.decode(found)


def _check_timing(model: Model, group: Group, size: int) -> None:
    if model.stragglers and (rank := model.stragglers[-1][0]) >= size:
        raise ConfigError(
            f"timing: straggler {rank} is out of range: the ranks are 0 to {size - 1}"
        )
    if model.caveat and group.rank == 0:
        warn_once(model.caveat)


def clock_offset(group: Group, hosts: Hosts) -> float:
    """What to add to this rank's monotonic clock to get rank 0's. All ranks must have come."""
    if len(hosts.members) == 1:
        return 0.0
    leaders = [ranks[0] for ranks in hosts.members]
    offsets: list[float] = share(group, group.clock_offset(leaders[1:]))
    return offsets[leaders[hosts.of[group.rank]]]


def _compare(everyone: list[_Facts]) -> None:
    problems = {rank: one.problem for rank, one in enumerate(everyone) if one.problem}
    if len(problems) == len(everyone) and len(set(problems.values())) == 1:
        raise ConfigError(problems[0])
    if problems:
        raise ConfigError(f"some ranks' settings cannot be used\n{who_said_what(problems)}")
    first = everyone[0].settings
    names = [name for name in first if any(one.settings[name] != first[name] for one in everyone)]
    if names:
        said = {
            rank: at_site(", ".join(f"{name}={one.settings[name]}" for name in names), one.site)
            for rank, one in enumerate(everyone)
        }
        raise MismatchError(disagreement("a communicator's settings", said))


def _make_context(group: Group, settings: Settings, everyone: list[_Facts]) -> Context:
    hosts: dict[tuple[int, int], list[int]] = {}
    machines: dict[str, list[_Facts]] = {}
    for rank, one in enumerate(everyone):
        hosts.setdefault(one.host, []).append(rank)
        machines.setdefault(one.kernel, []).append(one)
    if settings.transport == "shm" and len(hosts) > 1:
        raise ConfigError(f'transport "shm" needs one host, not {len(hosts)}; use "auto"')
    members = {}
    for host, ranks in enumerate(hosts.values()):
        domains = hardware.domains([everyone[rank].affinity for rank in ranks])
        for place, rank in enumerate(ranks):
            one = everyone[rank]
            members[rank] = Member(host, place, one.pid, one.world_rank, domains[place])
    mine = everyone[group.rank]
    crowded = {kernel: _is_crowded(ones) for kernel, ones in machines.items()}
    return Context(
        settings,
        [members[rank] for rank in range(group.size)],
        group.rank,
        everyone[0].affinity.caches,
        crowded=any(crowded.values()),
        crowded_here=crowded[mine.kernel],
        cache_share=hardware.cache_share(
            mine.affinity, [one.affinity for one in machines[mine.kernel]]
        ),
        has_spare_core=not _is_crowded(machines[mine.kernel], threads=2),
        is_intel=all(one.affinity.is_intel for one in everyone),
    )


def _share_memory(group: Group, context: Context, everyone: list[_Facts], log_nbytes: int) -> None:
    hosts, transport = [member.host for member in context.members], context.settings.transport
    if transport == "mpi" or not can_share(hosts):
        return
    if lacking := [rank for rank, one in enumerate(everyone) if not one.compiled]:
        who = "" if len(lacking) == len(everyone) else f" on {name_ranks(lacking)}"
        obstacle = f"the compiled core is missing{who}"
    else:
        here = [rank for rank, host in enumerate(hosts) if host == hosts[group.rank]]
        among = functools.partial(share, group)
        try:
            context.arena = open_arena(among, group.rank, here, log_nbytes)
            context.single_copy = can_read_each_other(among, here)
            return
        except SegmentError as error:
            obstacle = str(error)
    if transport == "shm":
        raise ConfigError(f'transport "shm" cannot be used: {obstacle}')
    if group.rank == 0:
        warn_once(f"using the slower {group.channel} transport, because {obstacle}")


def _is_crowded(machine: list[_Facts], threads: int = 1) -> bool:
    """Ranks pinned to a core each are not crowded, so count the cores of them all.

    A quota holds for one container, in which the job may have more ranks than this communicator.
    """
    cores = frozenset().union(*(one.affinity.cores for one in machine))
    ranks = Counter(one.host[0] for one in machine)
    return threads * len(machine) > len(cores) or any(
        threads * max(ranks[one.host[0]], one.launched_on_host) > one.core_budget for one in machine
    )
