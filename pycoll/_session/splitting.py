"""Communicators that are made from another, and share its context."""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

from pycoll._calls.arguments import integer
from pycoll._faults import calllog
from pycoll._runtime.connection import Member
from pycoll._runtime.engine import Engine
from pycoll._session import lifetime, spares
from pycoll._session.context import NO_OFFER, Offer, Share
from pycoll._session.session import Session
from pycoll.transport.group import share
from pycoll.transport.mpi.group import MpiGroup, allgather_now, start_allgather

_UNDEFINED = -32766  # MPI.UNDEFINED, in MPICH's family and in Open MPI
_TOKENS = struct.Struct(f"{spares.MOST}q")
_NO_TOKENS = (0,) * spares.MOST
_INTRODUCTION = struct.Struct("5q")  # a member's index, its offer and a token


def dup(parent: Session) -> Session:
    everyone = list(range(parent.door.size))
    child = _make(parent, "dup", {0: everyone}, 0, f"dup{parent.count_child()}")
    assert child is not None
    return child


def split(parent: Session, color: Any, key: Any) -> Session | None:
    """The color and the key may be any integers, since MPI is given ranks instead."""
    engine = parent.open_engine()
    try:
        color, key = None if color is None else integer(color, "color"), integer(key, "key")
    except TypeError as error:
        engine.refuse("split", error)
        raise
    color = None if color == _UNDEFINED else color
    choices = parent.door.share("split", False if color is None else (color, key), None)
    parts: dict[int, list[int]] = {}
    for _, rank in sorted([(choice[1], rank) for rank, choice in enumerate(choices) if choice]):
        parts.setdefault(choices[rank][0], []).append(rank)
    return _make(parent, "split", parts, color, f"split{parent.count_child()}[{color}]")


def _make(
    parent: Session, call: str, parts: dict[int, list[int]], color: int | None, suffix: str
) -> Session | None:
    """`parts` has the parent's ranks in each of the new communicators."""
    engine, context = parent.open_engine(), parent.context
    ranks = [] if color is None else parts[color]
    members = [engine.connection.members[rank] for rank in ranks]
    name, child, offered = f"{engine.name}.{suffix}", None, []
    try:
        if context.may_keep_spares:
            offered = context.spares.take(functools.partial(_is_like, parent, call, members))
            tokens = parent.door.share(call, offered[0].connection.token if offered else 0, None)
            parts = {each: part for each, part in parts.items() if not _is_agreed(tokens, part)}
            if ranks and color not in parts:
                child = parent.renewed(offered.pop(0), name, None)
            context.spares.put_back(offered)
            offered = []
        if parts:
            new = _build(parent, call, [] if child else ranks, members, name)
            # MPI's own rounds have no numbers, so they count as one more call, which ends here. A
            # peer that fails after that is then not taken to have failed in them.
            engine.mark(calllog.sign(f"end of {call}"))
            child = child or new
    except BaseException as error:
        for spare in offered:  # its peers may have begun to use it
            lifetime.spare.pop(spare, None)
            spare.renew(name)
            lifetime.disclaim(spare, error)
        engine.fail_if_cut_short(error)
        raise
    return child


def _is_like(parent: Session, call: str, members: list[Member], spare: Engine) -> bool:
    """Its communicator of MPI's must be as a new one: `Dup` copies a topology and attributes."""
    theirs, origin = spare.connection, (call, parent.engine.connection.token)
    may_have_changed = call == "dup" and parent.has_lent_handle
    return theirs.origin == origin and theirs.members == members and not may_have_changed


def _is_agreed(tokens: list[int], ranks: list[int]) -> bool:
    first = tokens[ranks[0]]
    return bool(first) and all([tokens[rank] == first for rank in ranks])  # noqa: C419 (quicker)


def _build(
    parent: Session, call: str, ranks: list[int], members: list[Member], name: str
) -> Session | None:
    """Collective on the parent. If the call that tells the peers fails, the offer is never free."""
    ours, context = parent.open_engine().connection, parent.context
    row, mapped, slot = mine = context.offer() if ranks else NO_OFFER
    pairs = parent.door.share(call, (row << 32 | slot, mapped), None)
    offers = [Offer(pair[0] >> 32, pair[1], pair[0] & (1 << 32) - 1) for pair in pairs]
    tell = functools.partial(parent.door.share, call, op_name=None)
    context = context.for_child(offers, mine, ours.group, ours.members, tell)
    ours.children += 1  # on every rank, or their later tokens would differ
    if call == "dup":
        group = ours.group.dup()
    elif (
        part := ours.group.split(ranks[0] if ranks else None, _place_of(ours.group.rank, ranks))
    ) is None:
        return None
    else:
        group = part
    token = hash((ours.token, parent.door.calls, ours.children, ranks[0])) & (1 << 48) - 1
    connection = context.connect(group, members, [offers[rank] for rank in ranks], token)
    connection.origin = call, ours.token
    return Session.of(context, connection, name, parent.trace, is_child=True).opened()


def _place_of(rank: int, ranks: Sequence[int]) -> int:
    return ranks.index(rank) if ranks else 0


def adopt(parent: Session, mpi_comm: Any) -> Session:
    """A session for a communicator that MPI has just made, of some of the parent's ranks.

    It takes no further one of MPI's. Its ranks have just met inside MPI, so they wait there.
    """
    context, group = parent.context, MpiGroup(mpi_comm, "", is_borrowed=True)
    name = mpi_comm.Get_name() or "unnamed"
    if context.may_keep_spares:
        rank, size = group.rank, group.size
        offered = context.spares.take(lambda spare: spare.rank == rank and spare.size == size)
        try:
            if spare := _agreed_spare(mpi_comm, offered, size):
                offered.remove(spare)
                return parent.renewed(spare, name, group)
        finally:
            context.spares.put_back(offered)
    mine = context.offer()
    everyone = allgather_now(mpi_comm, _introduction(parent, mine))
    return _adopted(parent, group, name, mine, everyone, functools.partial(share, group)).opened()


def _agreed_spare(mpi_comm: Any, offered: list[Engine], size: int) -> Engine | None:
    tokens = [spare.connection.token for spare in offered]
    mine = _TOKENS.pack(*(*tokens, *_NO_TOKENS)[: spares.MOST])
    everyone = allgather_now(mpi_comm, mine)
    if everyone == mine * size:
        return offered[0] if offered else None
    common = set(tokens).intersection(*_TOKENS.iter_unpack(everyone))
    return offered[tokens.index(min(common))] if common else None


def adopt_later(parent: Session, parent_comm: Any) -> Callable[[Any], Session]:
    """For `Idup`, which may not wait. Returns what makes the session of the duplicate."""
    mine = parent.context.offer()
    finish = start_allgather(parent_comm, _introduction(parent, mine))

    def make(mpi_comm: Any) -> Session:
        group, name = MpiGroup(mpi_comm, "", is_borrowed=True), mpi_comm.Get_name() or "unnamed"
        return _adopted(parent, group, name, mine, finish(), None).opened(meets=False)

    return make


def _introduction(parent: Session, offer: Offer) -> bytes:
    return _INTRODUCTION.pack(parent.context.own_index, *offer, int.from_bytes(os.urandom(6)) | 1)


def _adopted(
    parent: Session, group: MpiGroup, name: str, mine: Offer, data: bytearray, tell: Share | None
) -> Session:
    everyone = list(_INTRODUCTION.iter_unpack(data))
    members = [parent.context.members[index] for index, *_ in everyone]
    offers = [Offer(*words[1:4]) for words in everyone]
    context = parent.context.for_child(offers, mine, group, members, tell)
    connection = context.connect(group, members, offers, everyone[0][4])
    return Session.of(context, connection, name, parent.trace, is_child=True)
