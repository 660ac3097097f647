"""Moving a window's data: directly where the peer's part is mapped, else by instructions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pycoll._calls.arguments import plain
from pycoll._calls.windows.exposure import Exposure
from pycoll._calls.windows.server import Instruction
from pycoll._util.ndarrays import Array
from pycoll.transport.core.reducer import Reducer
from pycoll.transport.signals import Work

_MESSAGE_NBYTES = 4 << 20


class Access(NamedTuple):
    kind: str
    local: Array  # the source of a write, or the destination of a read
    at: int
    reducer: Reducer | None
    before: Array | None = None  # a vector, for what a fetch_add finds

    @property
    def reads(self) -> bool:
        return self.kind.startswith("read")

    @property
    def result(self) -> Array | None:
        """Where the remote values go, if they are wanted."""
        return self.local if self.reads else self.before


def carry_out(exposure: Exposure, peer: int, accesses: list[Access], batched: bool) -> Work[None]:
    if accesses[0].before is not None:
        yield from exposure.await_turn(peer)
    if peer in exposure.parts:
        for access in accesses:
            yield from _directly(exposure, peer, access)
    else:
        yield from _by_instructions(exposure, peer, accesses, batched)
    read = [access.local.nbytes for access in accesses if access.result is not None]
    written = sum(access.local.nbytes for access in accesses if not access.reads)
    yield from exposure.charge(peer, written, sum(read) if read or batched else None)


def _receive(access: Access, values: Array, start: int = 0) -> None:
    """Put the remote values of a read in place, from element `start` on."""
    local, span = access.local, slice(start, start + len(values))
    if access.before is not None:
        access.before[span] = values
    else:
        flat = local.reshape(-1) if local.flags.c_contiguous else local.flat
        flat[span] = access.reducer.combine(flat[span], values) if access.reducer else values


def _directly(exposure: Exposure, peer: int, access: Access) -> Work[None]:
    remote = exposure.parts[peer][access.at : access.at + access.local.size]
    if access.reads:
        _receive(access, remote.copy() if np.may_share_memory(remote, access.local) else remote)
    elif access.reducer is None:
        remote.reshape(access.local.shape)[...] = access.local
    else:
        values = plain(access.local).reshape(-1)
        while not exposure.fold_into(peer, remote, values, access.reducer, access.before):
            yield None


def _by_instructions(
    exposure: Exposure, peer: int, accesses: list[Access], complete: bool
) -> Work[None]:
    """Short accesses share a message, and long ones are cut into several."""
    instructions: list[Instruction] = []
    readers: list[tuple[int, Access, int]] = []  # the instruction, its access, and where in that
    dtype, nbytes = exposure.array.dtype, 0

    def send(wants_answer: bool) -> Work[None]:
        nonlocal nbytes
        if readers or wants_answer:
            answers = yield from exposure.server.ask(peer, exposure.number, instructions)
            for index, access, start in readers:
                _receive(access, np.frombuffer(answers[index], dtype), start)
        elif instructions:
            yield from exposure.server.tell(peer, exposure.number, instructions)
        instructions.clear()
        readers.clear()
        nbytes = 0

    for access in accesses:
        kind, local, at, reducer, _ = access
        if not access.reads and any(np.may_share_memory(local, r.local) for _, r, _ in readers):
            yield from send(wants_answer=False)  # this write sends what an earlier read brings
        whole = reducer is not None and not reducer.reduction.operation.elementwise
        whole |= access.before is not None  # so that it is atomic
        stride = max(local.size if whole else _MESSAGE_NBYTES // dtype.itemsize, 1)
        flat = None if access.reads else plain(local).reshape(-1)
        for start in range(0, local.size, stride):
            length = min(stride, local.size - start)
            if access.result is not None:
                readers.append((len(instructions), access, start))
            if flat is None:
                instructions.append(Instruction("read", at + start, length))
            else:
                data = flat[start : start + length].tobytes()
                instructions.append(
                    Instruction(kind, at + start, length, data, reducer and reducer.function)
                )
            if (nbytes := nbytes + length * dtype.itemsize) >= _MESSAGE_NBYTES:
                yield from send(wants_answer=False)
    yield from send(complete)
