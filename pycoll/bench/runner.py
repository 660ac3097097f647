"""Checks and times one workload on every contender."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

import numpy as np

from pycoll._adapters import accelerate
from pycoll._rehearsal.simulation import case_of, simulate
from pycoll._trace.profiler import profiler_of
from pycoll._util.ndarrays import Array
from pycoll.bench.measure import Contender, race
from pycoll.bench.pages import INPUT_OFFSET, OUTPUT_OFFSET, placed, placed_copy
from pycoll.bench.results import PREDICTED, RIVAL, Row
from pycoll.bench.workloads import Workload
from pycoll.collectives.registry import Order
from pycoll.communicator import Communicator
from pycoll.errors import ConfigError
from pycoll.transport.core import executor
from pycoll.transport.mpi.library import MPI
from pycoll.transport.records import Log

_MPI_OPS = {"sum": "SUM", "prod": "PROD", "min": "MIN", "max": "MAX"}
_MPI_OPS |= {"and": "BAND", "or": "BOR", "xor": "BXOR"}
OPS = tuple(_MPI_OPS)
_TRACE_RECORDS = 1 << 23
_LIMITS = ("limit", "limit in cache", "limit past cache")[: 3 if executor.COMPILED else 1]


class Runner:
    def __init__(self, options: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
        self._options = options
        settings = {"algorithms": options.algorithm, "timing": options.timing}

        def make(**extra: Any) -> Communicator:
            return cleanup.enter_context(Communicator(**settings, **extra))

        first = make(transport=options.transport and options.transport[0])
        self.topology = topology = first._engine.topology
        if options.burst and len(topology.hosts.members) > 1:
            raise ConfigError("--burst needs the ranks on one host, whose clock they share")
        self.ours = {topology.transport: first}
        for transport in options.transport[1:] if options.transport else ["mpi"]:
            if transport not in self.ours:
                self.ours[transport] = make(transport=transport)
        self.first = first
        self.transports = list(self.ours)
        self.timing, transport = first._engine.settings.timing, first._engine.settings.transport
        if "ordered" in options.also:
            self.ours["ordered"] = make(transport=transport, ordered=True)
        if options.tuning:
            self.ours["tuned"] = make(transport=transport, tuning=options.tuning)
        if "traced" in options.also:
            self.ours["traced"] = traced = make(transport=transport)
            # Room for every record of the run, which is then thrown away.
            profiler_of(traced._engine).set_log(Log(np.zeros(1 + 6 * _TRACE_RECORDS, np.int64)))

    def run(self, workload: Workload) -> Row:
        options, rank = self._options, self.first.rank
        original, expected = workload.input(rank), workload.expected(rank)
        x = placed_copy(original, INPUT_OFFSET)
        out = placed([0 if expected is None else len(expected)], workload.dtype, OUTPUT_OFFSET)
        variables = {"x": x, "out": out, "original": original, "root": workload.root}
        with contextlib.ExitStack() as cleanup:
            contenders = self._contenders(workload, variables, cleanup)
            wrong = [
                name
                for name, contender in contenders.items()
                if name not in _LIMITS and not self._is_right(name, contender, workload, expected)
            ]
            wrong = sorted(set().union(*MPI.COMM_WORLD.allgather(wrong)))
            timings = (
                {}
                if wrong
                else race(
                    contenders, options.isolated, options.rounds, options.seconds, options.burst
                )
            )
        if "limit" in timings:
            timings["limit"] = min([timings.pop(name) for name in _LIMITS])
        seconds = {name: timing.seconds for name, timing in timings.items()}
        if self.timing and seconds:
            seconds[PREDICTED] = simulate(
                workload.collective,
                ranks=workload.size,
                nbytes=workload.nbytes,
                timing=self.timing,
                algorithm=self._algorithm(workload),
                root=workload.root,
            ).seconds
        best = seconds.get(self.transports[0])
        algbw = best and workload.total_length * workload.dtype.itemsize / best
        return Row(
            collective=workload.collective,
            nbytes=workload.nbytes,
            algorithm=self._algorithm(workload),
            seconds=seconds,
            spread={name: timing.spread for name, timing in timings.items()},
            algbw=algbw,
            busbw=algbw and algbw * workload.bus_factor,
            ratio=best and seconds[PREDICTED if self.timing else RIVAL] / best,
            wrong=wrong,
        )

    def _contenders(
        self, workload: Workload, shared: dict[str, Any], cleanup: contextlib.ExitStack
    ) -> dict[str, Contender]:
        also, first = self._options.also, self.first
        ours = shared | {"op": workload.op}
        theirs = shared | {"op": getattr(MPI, _MPI_OPS[workload.op])}
        if "wide_x" in workload.mpi_call():
            for name, offset in (("x", OUTPUT_OFFSET), ("out", INPUT_OFFSET)):
                theirs[f"wide_{name}"] = placed_copy(shared[name], offset, np.dtype(np.float32))
        elif workload.dtype.name in ("float16", "bfloat16"):
            theirs |= {name: shared[name].view(np.uint16) for name in ("x", "out", "original")}
        calls: dict[str, tuple[str, dict[str, Any], object]]
        calls = {name: (workload.our_call(), ours, comm) for name, comm in self.ours.items()}
        if self._options.scalar:
            value = {"value": float(shared["x"][0])}
            call = workload.our_call(with_out=False).replace("(x", "(value")
            calls = {name: (call, ours | value, comm) for name, comm in self.ours.items()}
            calls[RIVAL] = (call, theirs | value, MPI.COMM_WORLD)
        else:
            calls[RIVAL] = (workload.mpi_call(), theirs, MPI.COMM_WORLD)
        if "accelerated" in also:
            calls["accelerated"] = (workload.mpi_call(), theirs, accelerate(MPI.COMM_WORLD))
        if "traced" in also and (log := self.ours["traced"]._engine.executor.log):
            log.words[0] = 0  # its count of records: each workload starts with an empty log
        if "window" in also:
            x, out = shared["x"], shared["out"]
            room = cleanup.enter_context(
                first.window(2 * workload.total_length, workload.dtype)
            ).array
            inside = {"x": room[: len(x)], "out": room[workload.total_length :][: len(out)]}
            inside["x"][:] = x
            calls["window"] = (workload.our_call(), ours | inside, first)
        if self.timing:
            del calls[RIVAL]
        if "fresh" in also:
            calls["fresh"] = (workload.our_call(with_out=False), ours, first)
        if "limit" in also:
            spare = (
                shared["x"]
                if len(shared["x"]) >= len(shared["out"])
                else placed_copy(shared["out"], INPUT_OFFSET)
            )
            tools = {"spare": spare[: len(shared["out"])], "core": executor}
            for name, call in zip(_LIMITS, workload.limit_calls(first.rank), strict=False):
                calls[name] = (call, ours | tools, first)
        return {
            name: Contender(call, scope | {"comm": comm})
            for name, (call, scope, comm) in calls.items()
        }

    def _is_right(
        self, name: str, contender: Contender, workload: Workload, expected: Array | None
    ) -> bool:
        rank, out = self.first.rank, contender.variables["out"]
        out[...] = 99
        if workload.collective == "bcast" and rank == workload.root:
            out[...] = contender.variables["x"]
        result = contender.once()
        through_mpi = name in (RIVAL, "accelerated")
        if expected is None or (through_mpi and workload.collective == "exscan" and rank == 0):
            return True
        if through_mpi and not self._options.scalar:
            result = out.view(workload.dtype)
        return np.array_equal(np.atleast_1d(result), expected)

    def _algorithm(self, workload: Workload) -> str:
        if self._options.scalar:
            return "allgather"
        engine = self.first._engine
        case = case_of(workload.collective, workload.size, workload.nbytes)
        if engine.settings.ordered:
            case = case._replace(order=Order.LEFT)
        return str(engine.router.planner.choice(case).algorithm.name)
