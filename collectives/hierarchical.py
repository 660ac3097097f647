"""Schedules for several hosts: within each host, across one leader from each, within each again.

They are composed from the flat ones. Where data flows one way, slicing alone keeps all levels busy.
"""

from pycoll.collectives import allreduce, barrier, bcast, exscan, reduce, scan
from pycoll.collectives.patterns import block_per_corner
from pycoll.collectives.registry import algorithm
from pycoll.collectives.schedule import Hosts, Schedule
from pycoll.transport.steps import Region


class Levels:
    """This rank's host and the hosts' leaders. The root leads its host."""

    def __init__(self, s: Schedule) -> None:
        self._s = s
        self.host = s.hosts.of[s.rank]
        self.local = s.hosts.members[self.host]
        self.leaders = [s.root if s.root in ranks else ranks[0] for ranks in s.hosts.members]
        self.leader = self.leaders[self.host]
        self.leads = s.rank == self.leader
        self.followers = [rank for rank in self.local if rank != self.leader]
        # Each other host's leader, and its ranks.
        pairs = list(zip(self.leaders, s.hosts.members, strict=True))
        self.other_hosts = pairs[self.host + 1 :] + pairs[: self.host]

    def within(self, input: Region, output: Region) -> Schedule:
        return self._s.group(self.local, input, output, self.local.index(self.leader))

    def across(self, input: Region, output: Region) -> Schedule:
        return self._s.group(self.leaders, input, output, self._s.hosts.of[self._s.root])


@algorithm("barrier", name="hierarchical", by_host=True)
def barrier_by_host(s: Schedule) -> None:
    """Leaders wait for their hosts, meet by dissemination, and release their hosts."""
    # Rounds: log h + 2.
    levels = Levels(s)
    if levels.leads:
        for follower in levels.followers:
            s.wait(follower)
        barrier.dissemination(levels.across(s.input, s.output))
        s.post(levels.followers)
    else:
        s.post(levels.leader)
        s.wait(levels.leader)


@algorithm("bcast", name="hierarchical", by_host=True)
def bcast_by_host(s: Schedule) -> None:
    """Down a binomial tree of leaders, then once within each host."""
    # Rounds: log h + 1. Bytes: n log h between hosts.
    levels = Levels(s)
    if levels.leads:
        bcast.binomial(levels.across(s.input, s.output))
    bcast.flat(levels.within(s.output, s.output))


@algorithm("reduce", name="hierarchical", by_host=True, keeps_order=True)
def reduce_by_host(s: Schedule) -> None:
    """Each leader folds its host's inputs, then up a binomial tree of leaders."""
    # Rounds: 1 + log h. Bytes: (p/h + log h) n.
    levels, total = Levels(s), s.scratch()
    reduce.flat(levels.within(s.input, total))
    if levels.leads:
        reduce.binomial(levels.across(total, s.output))


@algorithm("allreduce", name="hierarchical", by_host=True, keeps_order=True)
def allreduce_by_host(s: Schedule) -> None:
    """Each leader folds its host's inputs, leaders double recursively, and each publishes."""
    # Rounds: 2 + log h. Bytes: n log h between hosts.
    levels, total = Levels(s), s.scratch()
    reduce.flat(levels.within(s.input, total))
    if levels.leads:
        allreduce.recursive_doubling(levels.across(total, s.output))
    bcast.flat(levels.within(s.output, s.output))


def two_per_host(hosts: Hosts) -> int:
    return 2 * len(hosts.members)


@algorithm("allreduce", blocks=two_per_host, by_host=True, keeps_order=True, folds_once=True)
def hierarchical_partitioned(s: Schedule) -> None:
    """As hierarchical, but each leader finishes a block, and half a slice crosses as half folds."""
    # Rounds: 4. Bytes: 2n(h - 1)/h between hosts.
    levels, total = Levels(s), s.scratch()
    count = len(levels.leaders)
    # The slice goes in two halves, so that one is on the network while the other is folded.
    halves = [slice(0, count), slice(count, 2 * count)]
    for half in halves:
        reduce.flat(levels.within(s.input[half], total[half]))
        if levels.leads:
            across = levels.across(total[half], s.output[half])
            for peer in across.others:
                across.write(peer, across.input[peer])
    for half in halves if levels.leads else ():
        across = levels.across(total[half], s.output[half])
        mine = across.rank
        across.fold_ranks(range(count), across.input[mine], across.output[mine], across.others)
    for half in halves:
        if levels.leads:
            across = levels.across(total[half], s.output[half])
            for peer in across.others:
                across.read(peer, into=across.output[peer])
        bcast.flat(levels.within(s.output[half], s.output[half]))


def stripes(hosts: Hosts) -> int:
    """How many ranks of each host share the traffic between hosts.

    A slice has to fit an outbox, so more stripes would make its messages too short.
    """
    return min(4, *map(len, hosts.members))


def _stripes_by_corners(hosts: Hosts) -> int:
    return stripes(hosts) * block_per_corner(Hosts.one(len(hosts.members)))


@algorithm("allreduce", blocks=_stripes_by_corners, by_host=True, keeps_order=True, folds_once=True)
def hierarchical_striped(s: Schedule) -> None:
    """Several ranks of a host each fold a stripe, and halve and double it with the other hosts."""
    # Rounds: 2 + 2 log h. Bytes: 2n between hosts, shared by up to four ranks of each.
    local, total = Levels(s).local, s.scratch()
    width = len(s.input) // stripes(s.hosts)
    owned = {local[n]: slice(n * width, (n + 1) * width) for n in range(stripes(s.hosts))}
    mine = owned.pop(s.rank, None)
    for owner, stripe in owned.items():
        s.write(owner, s.input[stripe])
    if mine is not None:
        s.fold_ranks(local, s.input[mine], into=total[mine])
        alike = [ranks[local.index(s.rank)] for ranks in s.hosts.members]
        allreduce.halving_doubling(s.group(alike, total[mine], s.output[mine]))
        s.write([rank for rank in local if rank != s.rank], s.output[mine])
    for owner, stripe in owned.items():
        s.read(owner, into=s.output[stripe])


def _totals_before(s: Schedule, total: Region) -> list[Region | int]:
    """The last rank of each host has its `total`. Gives the fold of the hosts before, if any."""
    host, lasts = s.hosts.of[s.rank], [ranks[-1] for ranks in s.hosts.members]
    if s.rank != lasts[host]:
        return [lasts[host]] if host else []
    before = s.scratch()
    exscan.recursive_doubling(s.group(lasts, total, before))
    if host:
        s.write(s.hosts.members[host][:-1], before)
    return [before] if host else []


@algorithm("scan", name="hierarchical", by_host=True, keeps_order=True)
def scan_by_host(s: Schedule) -> None:
    """A chain within each host, an exscan of the hosts' totals, and each rank folds that in."""
    # Rounds: p/h + log h + 1. Bytes: n log h between hosts.
    scan.chain(Levels(s).within(s.input, s.output))
    s.fold([*_totals_before(s, s.output), s.output], into=s.output)


@algorithm("exscan", name="hierarchical", by_host=True, keeps_order=True)
def exscan_by_host(s: Schedule) -> None:
    """As for scan, with each rank keeping what reaches it along its host's chain."""
    # Rounds: p/h + log h + 1. Bytes: n log h between hosts.
    local, running, total = Levels(s).local, s.scratch(), s.scratch()
    nearby = [running] if s.rank != local[0] else []
    if nearby:
        s.read(s.rank - 1, into=running)
    s.fold([*nearby, s.input], into=total, to=s.rank + 1 if s.rank != local[-1] else ())
    s.fold([*_totals_before(s, total), *nearby], into=s.output)


@algorithm("scatter", name="hierarchical", by_host=True)
def scatter_by_host(s: Schedule) -> None:
    """The root sends each leader its host's blocks in one message, to be handed out."""
    # Rounds: 2. Bytes: n.
    levels, held = Levels(s), s.input
    if s.rank == s.root:
        for leader, ranks in levels.other_hosts:
            s.write(leader, s.input[ranks])
    elif levels.leads:
        held = s.scratch()
        s.read(s.root, into=held[levels.local])
    _hand_out(s, levels, held)


def _hand_out(s: Schedule, levels: Levels, held: Region) -> None:
    if levels.leads:
        for follower in levels.followers:
            s.write(follower, held[follower])
        s.copy(held[s.rank], into=s.output[s.rank])
    else:
        s.read(levels.leader, into=s.output[s.rank])


def _collect(s: Schedule, levels: Levels, held: Region) -> None:
    if levels.leads:
        s.copy(s.input[s.rank], into=held[s.rank])
        for follower in levels.followers:
            s.read(follower, into=held[follower])
    else:
        s.write(levels.leader, s.input[s.rank])


@algorithm("gather", name="hierarchical", by_host=True, relays=True)
def gather_by_host(s: Schedule) -> None:
    """Each leader collects its host's blocks, and sends them to the root in one message."""
    # Rounds: 2. Bytes: n.
    levels = Levels(s)
    held = s.output if s.rank == s.root else s.scratch()
    _collect(s, levels, held)
    if s.rank == s.root:
        for leader, ranks in levels.other_hosts:
            s.read(leader, into=s.output[ranks])
    elif levels.leads:
        s.write(s.root, held[levels.local])


@algorithm("allgather", name="hierarchical", by_host=True)
def allgather_by_host(s: Schedule) -> None:
    """Leaders collect their hosts' blocks and swap them, so each block crosses to a host once."""
    # Rounds: 3. Bytes: n between hosts.
    levels = Levels(s)
    _collect(s, levels, s.output)
    if levels.leads:
        s.write([leader for leader, _ in levels.other_hosts], s.output[levels.local])
        for leader, ranks in levels.other_hosts:
            s.read(leader, into=s.output[ranks])
    bcast.flat(levels.within(s.output, s.output))


@algorithm("reduce_scatter", name="hierarchical", by_host=True, keeps_order=True)
def reduce_scatter_by_host(s: Schedule) -> None:
    """Leaders fold their hosts' inputs, swap the blocks that each host owns, and hand them out."""
    # Rounds: 3. Bytes: n between hosts.
    levels, total = Levels(s), s.scratch()
    reduce.flat(levels.within(s.input, total))
    if levels.leads:
        for leader, ranks in levels.other_hosts:
            s.write(leader, total[ranks])
        s.fold_ranks(levels.leaders, total[levels.local], into=total[levels.local])
    _hand_out(s, levels, total)
