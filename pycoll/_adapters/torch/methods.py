"""A back end's methods. Each names the tensors that its call takes and fills, and passes them on.

They serve both of torch's ways to add a back end: `backend.py` and `process_group.py`.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from pycoll._adapters.torch import NAME, collectives, compiling, errors, monitoring, profiling
from pycoll._adapters.torch.order import Order
from pycoll._adapters.torch.work import Receiving, Sending, Work
from pycoll._session import joining
from pycoll._session.config import parse_timeout
from pycoll._util.interrupts import is_interrupt
from pycoll._util.warnings import warn
from pycoll.errors import Error, MismatchError

Tensors: TypeAlias = Sequence[Tensor]

_GRACE_SECONDS = 5.0
_UNSET = c10d.BarrierOptions().timeout
_HAND_OVER_FROM_NBYTES = 256 << 10  # a shorter call is over before the progress thread has woken
# The calls have the names of Gloo's events in the profiler.
_NATIVE_NAMES = {
    "all_reduce": "allreduce",
    "all_gather": "allgather",
    "all_to_all": "alltoall",
    "broadcast": "bcast",
}
_is_profiled = torch._C._autograd._profiler_enabled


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


def _parts_by_rank(size: int, outputs: Tensors) -> list[list[Tensor]]:
    """For each rank, a view of what it gave to each output."""
    parts = [torch.atleast_1d(output).tensor_split(size) for output in outputs]
    return [list(of_rank) for of_rank in zip(*parts, strict=True)]


def _parts(size: int, outputs: Tensors) -> list[Tensor]:
    return _flat(_parts_by_rank(size, outputs))


@compiling.never_compiled
class Methods:
    supports_splitting = True
    supports_coalescing = supports_shrinking = False
    supports_reconfigure = supports_time_estimate = supports_window = False

    def __init__(self, name: str, options: Any) -> None:
        rank, members = options.group_rank, options.global_ranks_in_group
        world = (members[rank], dist.get_world_size()) if members else (rank, options.group_size)
        title = f"group {options.group_id}" if members else "world"
        ranks = joining.Ranks(options.store, members or range(world[1]), *world, title)
        with errors.translated:
            self._session = joining.join(ranks, {"timeout": options.timeout.total_seconds()})
        self._backend, self._door, self._members = name, self._session.door, ranks.members
        self._order = Order(self._door, self._session.lacks_spare_core())
        self._monitored = monitoring.Barriers(self._order)

    def _has_no_data(self, name: str, given: Tensors) -> bool:
        """Whether the tensors are fake ones. Those do not get through the dispatcher."""
        return False

    def _run(
        self,
        name: str,
        start: Callable[..., list[Any]],
        opts: Any,
        given: Tensors,
        filled: Any,
        *arguments: Any,
    ) -> Work:
        work, is_async = Work(self._order, filled), opts.asyncOp
        if self._has_no_data(name, given):
            work.requests = []
            return work
        if _is_profiled():
            work.event = profiling.Event(f"{self._backend}:{name}", given)
        if self._order.line:
            self._monitored.collectives += not self._order.is_in_callback()
            self._start_in_turn(work, name, start, opts, given, arguments)
        else:
            self._monitored.collectives += 1
            self._start(work, name, start, opts, given, arguments, not is_async)
        if work.event is not None:
            work.event.end_after(work.await_end)
        if not is_async:
            work.wait()
        return work

    def _start(
        self,
        work: Work,
        name: str,
        start: Callable[..., list[Any]],
        opts: Any,
        given: Tensors,
        arguments: tuple[Any, ...],
        waits: bool,
    ) -> None:
        """Even a blocking call is a request, so that other threads get turns while it waits."""
        door, timeout = self._door, opts.timeout
        is_async = not waits and opts.asyncOp
        # A timeout is the group's, so it can be one call's only while that call has its turn.
        has_timeout = timeout != _UNSET and timeout.total_seconds() > 0
        blocking = has_timeout or (not is_async and door.is_observed)
        try:
            with door:
                number, usual = door.calls, door.timeout
                try:
                    if has_timeout:
                        door.timeout = timeout.total_seconds()
                    if waits:
                        door.await_calls()
                    else:
                        door.hand_over(is_async and self._is_worth_a_thread(given))
                    requests = start(door, blocking, *arguments)
                except Exception as error:
                    if not isinstance(error, Error):
                        door.refuse(_NATIVE_NAMES.get(name, name), error, number)
                    raise
                finally:
                    if has_timeout:
                        door.timeout = usual
        except Error as error:
            raise errors.for_torch(error) from error.__cause__
        work.requests = [] if blocking else requests

    def _start_in_turn(self, *call: Any) -> None:
        """The thread that starts it may be a callback's, which must not wait for it."""
        self._order.in_turn(functools.partial(self._start_late, *call, False))

    def _start_late(self, work: Work, *call: Any) -> None:
        try:
            self._start(work, *call)
        except Exception as error:
            work.refusal, work.requests = error, []
            if is_interrupt(error):
                raise

    def _is_worth_a_thread(self, given: Tensors) -> bool:
        if self._order.overlap_costs or not given:
            return False
        return bool(given[0].numel() * given[0].itemsize >= _HAND_OVER_FROM_NBYTES)

    # Collectives.

    def allreduce(self, tensors: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.AllreduceOptions:
            opts, tensors = _options(c10d.AllreduceOptions, opts, **short), _listed(tensors)
        start = collectives.allreduce
        return self._run("all_reduce", start, opts, tensors, tensors, tensors, opts.reduceOp)

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        opts, start = opts or c10d.AllreduceCoalescedOptions(), collectives.allreduce_each
        return self._run("all_reduce", start, opts, tensors, tensors, tensors, opts.reduceOp)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.ReduceOptions:
            opts, tensors = _options(c10d.ReduceOptions, opts, op=op, **short), _listed(tensors)
        arguments = tensors, opts.reduceOp, opts.rootRank
        return self._run("reduce", collectives.reduce, opts, tensors, tensors, *arguments)

    def broadcast(self, tensors: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.BroadcastOptions:
            opts, tensors = _options(c10d.BroadcastOptions, opts, **short), _listed(tensors)
        start = collectives.bcast
        return self._run("broadcast", start, opts, tensors, tensors, tensors, opts.rootRank)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        opts, outputs = opts or _options(c10d.AllgatherOptions, **short), _nested(outputs)
        start, inputs = collectives.allgather, _listed(inputs)
        return self._run("all_gather", start, opts, inputs, _flat(outputs), outputs, inputs)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        opts, start = opts or c10d.AllgatherOptions(), collectives.allgather_by_rank
        return self._run("all_gather", start, opts, inputs, outputs, outputs, inputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        work = self.all_gather_single_coalesced([output], [tensor], opts)
        work.arrange = functools.partial(_parts, self._door.size)
        return work

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        opts, start = opts or c10d.AllgatherOptions(), collectives.allgather_single
        work = self._run("all_gather", start, opts, inputs, outputs, outputs, inputs)
        work.arrange = functools.partial(_parts_by_rank, self._door.size)
        return work

    def gather(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.GatherOptions:
            opts, outputs = _options(c10d.GatherOptions, opts, **short), _nested(outputs)
        start, arguments = collectives.gather, (outputs, inputs, opts.rootRank)
        return self._run("gather", start, opts, _listed(inputs), _flat(outputs), *arguments)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work:
        start, arguments = collectives.gather_single, (output, tensor, opts.rootRank)
        return self._run("gather", start, opts, [tensor], [output], *arguments)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.ScatterOptions:
            opts, inputs = _options(c10d.ScatterOptions, opts, **short), _nested(inputs)
        start, arguments = collectives.scatter, (outputs, inputs, opts.rootRank)
        return self._run("scatter", start, opts, _flat(inputs), _listed(outputs), *arguments)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None, **short: Any) -> Work:
        if type(opts) is not c10d.ReduceScatterOptions:
            opts, inputs = _options(c10d.ReduceScatterOptions, opts, **short), _nested(inputs)
        start, arguments = collectives.reduce_scatter, (outputs, inputs, opts.reduceOp)
        return self._run("reduce_scatter", start, opts, _flat(inputs), _listed(outputs), *arguments)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        opts, start = opts or c10d.ReduceScatterOptions(), collectives.reduce_scatter_single
        arguments = outputs, inputs, opts.reduceOp
        return self._run("reduce_scatter", start, opts, inputs, outputs, *arguments)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        opts = opts or c10d.AllToAllOptions()
        return self._run("all_to_all", collectives.alltoall, opts, inputs, outputs, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
        **short: Any,
    ) -> Work:
        opts, start = opts or _options(c10d.AllToAllOptions, **short), collectives.alltoall_single
        arguments = output, tensor, output_split_sizes, input_split_sizes
        return self._run("all_to_all", start, opts, [tensor], [output], *arguments)

    def barrier(self, opts: Any = None, **short: Any) -> Work:
        if isinstance(opts, timedelta):
            opts, short = None, {"timeout": opts}
        opts = opts or _options(c10d.BarrierOptions, **short)
        return self._run("barrier", collectives.barrier, opts, [], [])

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """The dispatcher passes the timeout as part of a barrier's options."""
        timeout = getattr(timeout, "timeout", timeout)
        seconds = self._door.timeout if timeout in (None, _UNSET) else timeout.total_seconds()
        self._monitored.meet(seconds, wait_all_ranks)

    # Their earlier names, which torch still has.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Point to point.

    def _post(
        self, work: Work, name: str, start: Callable[..., list[Any]], tensors: Tensors, *where: Any
    ) -> Work:
        if self._has_no_data(name, tensors):
            work.requests = []
            return work
        if _is_profiled():
            work.event = profiling.Event(f"{self._backend}:{name}", tensors)
        with errors.translated, self._door:
            self._door.hand_over(self._is_worth_a_thread(tensors))
            work.requests = start(self._door, tensors, *where)
        if work.event is not None:
            work.event.end_after(work.await_end)
        return work

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        work = Sending(self._order, list(tensors))
        return self._post(work, "send", collectives.send, tensors, dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        work = Receiving(self._order, list(tensors))
        return self._post(work, "recv", collectives.receive, tensors, srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        work = Receiving(self._order, list(tensors))
        return self._post(work, "recvAnySource", collectives.receive, tensors, None, tag)

    # The group's life.

    @property
    def options(self) -> Any:
        return c10d.Backend.Options(self._backend, timedelta(seconds=self._door.timeout))

    def _child(self, store: dist.Store, ranks: Sequence[int], name: str, timeout: timedelta) -> Any:
        """A back end for some of the members, who are all that take part. For others, None."""
        if len(set(ranks) & set(range(self._door.size))) < len(ranks):
            raise ValueError(f"a split takes distinct ranks below {self._door.size}, not {ranks}")
        if self._door.rank not in ranks:
            return None
        options = c10d._DistributedBackendOptions()
        options.store, options.group_id, options.timeout = store, name, timeout
        options.group_rank, options.group_size = ranks.index(self._door.rank), len(ranks)
        options.global_ranks_in_group = [self._members[rank] for rank in ranks]
        return type(self)(self._backend, options)

    def set_timeout(self, timeout: timedelta) -> None:
        with errors.translated, self._door:
            self._door.timeout = parse_timeout(timeout.total_seconds())

    def shutdown(self) -> None:
        """It waits for no other rank, as Gloo's does not.

        While an exception is being handled, peers may never come to the open calls.
        """
        is_handling = sys.exception() is not None
        try:
            if not (is_handling or self._order.is_in_callback()):
                self._order.await_callbacks(lambda: not self._order.line)
        except Error:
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

    def _get_sequence_number_for_group(self) -> int:
        return self._door.calls

    def getBackendName(self) -> str:
        """Never Gloo's, for which torch's C++ would take this object for one of that class."""
        return NAME
