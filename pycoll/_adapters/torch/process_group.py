"""The process group. Each method names the tensors that its call fills, and passes the rest on."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from pycoll._adapters.torch import NAME, collectives, errors, joining
from pycoll._adapters.torch.collectives import only
from pycoll._adapters.torch.order import Order
from pycoll._adapters.torch.tensors import array_of
from pycoll._adapters.torch.work import Receiving, Sending, Work
from pycoll._session.config import parse_timeout
from pycoll._util.warnings import warn
from pycoll.errors import Error, MismatchError

Tensors: TypeAlias = Sequence[Tensor]

_CPU = torch.device("cpu")
_GRACE_SECONDS = 5.0
_UNSET = c10d.BarrierOptions().timeout


def _options(kind: type, given: Any = None, /, **short: Any) -> Any:
    """torch's methods also take a bare op or root in place of their options."""
    opts = kind()
    if given is not None:
        short["root" if isinstance(given, int) else "op"] = given
    for name, field in (("op", "reduceOp"), ("root", "rootRank"), ("timeout", "timeout")):
        if (value := short.pop(name, None)) is not None:
            setattr(opts, field, value)
    if short:
        raise TypeError(f"unexpected keyword argument {next(iter(short))!r}")
    return opts


def _listed(tensors: Any) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _nested(tensors: Any) -> Any:
    """The short forms of torch's methods leave out the outer list."""
    return [tensors] if tensors and isinstance(tensors[0], Tensor) else tensors


def _flat(lists: Sequence[Tensors]) -> list[Tensor]:
    return [tensor for tensors in lists for tensor in tensors]


class ProcessGroup(dist.ProcessGroup):
    supports_coalescing = supports_splitting = supports_shrinking = False

    def __init__(self, options: Any) -> None:
        super().__init__(options.group_rank, options.group_size)
        self._store, self._name, self._description = options.store, options.group_id, ""
        try:
            self._session = joining.join(options)
        except Error as error:
            raise errors.for_torch(error) from error.__cause__
        self._door = self._session.door
        self._order = Order(self._door, self._session.lacks_spare_core())

    def _run(
        self, name: str, start: Callable[..., list[Any]], opts: Any, filled: Any, *arguments: Any
    ) -> Work:
        door, timeout = self._door, opts.timeout
        # A timeout is the group's, so it can be one call's only while that call has its turn.
        is_timed = timeout != _UNSET and timeout.total_seconds() > 0
        blocking = is_timed or not opts.asyncOp
        if self._order.concluding is not None:
            self._order.await_callbacks()
        try:
            with door:
                number, usual = door.calls, door.timeout
                try:
                    if is_timed:
                        door.timeout = timeout.total_seconds()
                    requests = start(door, blocking, *arguments)
                except Exception as error:
                    if not isinstance(error, Error):
                        door.refuse(name, error, number)
                    raise
                finally:
                    door.timeout = usual
        except Error as error:
            raise errors.for_torch(error) from error.__cause__
        return Work(self._order, [] if blocking else requests, filled)

    # Collectives.

    def allreduce(self, tensors: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.AllreduceOptions:
            opts, tensors = _options(c10d.AllreduceOptions, opts, **short), _listed(tensors)
        return self._run("allreduce", collectives.allreduce, opts, tensors, tensors, opts.reduceOp)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        opts = opts or c10d.AllreduceCoalescedOptions()
        start = collectives.allreduce_each
        return self._run("allreduce", start, opts, tensors, tensors, opts.reduceOp)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.ReduceOptions:
            opts, tensors = _options(c10d.ReduceOptions, opts, op=op, **short), _listed(tensors)
        arguments = tensors, opts.reduceOp, opts.rootRank
        return self._run("reduce", collectives.reduce, opts, tensors, *arguments)

    def broadcast(self, tensors: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.BroadcastOptions:
            opts, tensors = _options(c10d.BroadcastOptions, opts, **short), _listed(tensors)
        return self._run("bcast", collectives.bcast, opts, tensors, tensors, opts.rootRank)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        opts, outputs = opts or _options(c10d.AllgatherOptions, **short), _nested(outputs)
        start = collectives.allgather
        return self._run("allgather", start, opts, _flat(outputs), outputs, _listed(inputs))

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        opts, start = opts or c10d.AllgatherOptions(), collectives.allgather_by_rank
        return self._run("allgather", start, opts, _flat(outputs), outputs, inputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        opts = opts or c10d.AllgatherOptions()
        return self._run("allgather", collectives.allgather_single, opts, outputs, outputs, inputs)

    def gather(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.GatherOptions:
            opts, outputs = _options(c10d.GatherOptions, opts, **short), _nested(outputs)
        arguments = outputs, inputs, opts.rootRank
        return self._run("gather", collectives.gather, opts, _flat(outputs), *arguments)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.ScatterOptions:
            opts, inputs = _options(c10d.ScatterOptions, opts, **short), _nested(inputs)
        arguments = outputs, inputs, opts.rootRank
        return self._run("scatter", collectives.scatter, opts, _listed(outputs), *arguments)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.ReduceScatterOptions:
            opts, inputs = _options(c10d.ReduceScatterOptions, opts, **short), _nested(inputs)
        start, arguments = collectives.reduce_scatter, (outputs, inputs, opts.reduceOp)
        return self._run("reduce_scatter", start, opts, _listed(outputs), *arguments)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        opts, start = opts or c10d.ReduceScatterOptions(), collectives.reduce_scatter_single
        return self._run("reduce_scatter", start, opts, outputs, outputs, inputs, opts.reduceOp)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        opts = opts or c10d.AllToAllOptions()
        return self._run("alltoall", collectives.alltoall, opts, outputs, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
        **short: Any,
    ) -> Work:
        opts = opts or _options(c10d.AllToAllOptions, **short)
        arguments = output, tensor, output_split_sizes, input_split_sizes
        return self._run("alltoall", collectives.alltoall_single, opts, [output], *arguments)

    def barrier(self, opts: Any = None, **short: Any) -> Work:
        if isinstance(opts, timedelta):
            opts, short = None, {"timeout": opts}
        opts = opts or _options(c10d.BarrierOptions, **short)
        return self._run("barrier", collectives.barrier, opts, [])

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Any timeout names all the ranks that are missing."""
        self.barrier(timeout=timeout).wait()

    # Their earlier names, which torch still has.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Point to point.

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        array = array_of(only(tensors))
        collectives.require_rank(self._door, dstRank, "destination")
        with errors.translated, self._door:
            request = self._door.send(array, dstRank, tag, False)
        return Sending(self._order, [request], list(tensors))

    def recv(self, tensors: Tensors, srcRank: int | None, tag: int) -> Work:
        array = array_of(only(tensors))
        if srcRank is not None:
            collectives.require_rank(self._door, srcRank, "source")
        with errors.translated, self._door:
            request = self._door.receive(srcRank, tag, array, False, False)
        return Receiving(self._order, [request], list(tensors))

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, None, tag)

    # The group's life.

    def set_timeout(self, timeout: timedelta) -> None:
        with errors.translated, self._door:
            self._door.timeout = parse_timeout(timeout.total_seconds())

    def shutdown(self) -> None:
        """It waits for no other rank, as Gloo's does not.

        While an exception is being handled, peers may never come to the open calls.
        """
        is_handling = sys.exception() is not None
        if not (is_handling or self._order.have_callbacks_ended()):
            warn(f'"{self._door.name}" is being destroyed while a future\'s callbacks still run')
        with errors.translated, self._door:
            news = self._session.close_alone(None, _GRACE_SECONDS if is_handling else math.inf)
        if isinstance(news, MismatchError) and not is_handling:
            raise errors.for_torch(news)
        if news:
            warn(str(news))

    def abort(self) -> None:
        with errors.translated, self._door:
            self._session.close_alone(Error("its process group was aborted"), math.inf)

    # What torch would ask the group's back ends, if it had any apart from itself.

    @property
    def _device_types(self) -> list[torch.device]:
        return [_CPU]

    def _get_backend(self, device: torch.device) -> ProcessGroup:
        if torch.device(device).type != _CPU.type:
            raise RuntimeError(f'the back end "{NAME}" has no device {device}, only the CPU')
        return self

    def _get_sequence_number_for_group(self) -> int:
        return self._door.calls

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
