"""Seeded calls in all of mpi4py's spellings give what they give on plain mpi4py.

DIFFERENTIAL_SEED picks other calls, and DIFFERENTIAL_SCALE=50 makes 50 times as many. After a
crash or a hang, `--log-cli-level DEBUG` shows each call as it starts.
"""

import logging
import os

import numpy as np
import pytest

import pycoll
from pycoll.transport.mpi.library import MPI
from tests.pycoll._adapters.buffer_calls import draw_move, draw_reduction
from tests.pycoll._adapters.drawing import Call
from tests.pycoll._adapters.object_calls import describe, draw_objects, sharing
from tests.pycoll._adapters.refused_calls import draw_refusal

SEED = os.environ.get("DIFFERENTIAL_SEED", "0")
SCALE = float(os.environ.get("DIFFERENTIAL_SCALE", "1"))
LIMIT = 60 + 20 * SCALE
# By ranks. MPI's own calls are slow on more ranks than cores.
CALLS = {1: 400, 2: 600, 3: 100, 5: 50}
DRAWS = {
    "moves": [draw_move],
    "reductions": [draw_reduction],
    "objects": [draw_objects],
    # A refusal must leave the ranks in step for the calls that follow it.
    "refusals": [draw_refusal] * 9 + [draw_move, draw_reduction, draw_objects],
}
log = logging.getLogger(__name__)


def draw(family, seed, rank, size):
    call = Call(seed, rank, size)
    call.alike.choice(DRAWS[family])(call)
    return call


def spelling(family, seed, size):
    lines = [f"call {seed!r}:"]
    for rank in range(size):
        call = draw(family, seed, rank, size)
        lines.append(f"  rank {rank}: {call}")
        call.free()
    return "\n".join(lines)


def outcome(comm, family, seed):
    """All that a program could tell after the call, and its result, to look at again later."""
    call = draw(family, seed, comm.rank, comm.size)
    log.debug("%s: %s", seed, call)
    result = raised = None
    try:
        result = call(comm)
    except Exception as error:
        if not call.refused:
            error.add_note(spelling(family, seed, comm.size))
            raise
        raised = type(error)
    seen = {"exception": raised}
    if call.name.islower() and not call.refused:
        arguments = [*call.positional, *call.keywords.values()]
        seen["what the result shares"] = sharing(result, arguments)
        seen["input"] = [describe(x) for x in arguments if isinstance(x, list | dict | np.ndarray)]
    for index, memory in enumerate(call.memories):
        seen[f"guards of buffer {index}"], seen[f"buffer {index}"] = memory.observe()
    call.free()
    return call.refused, seen, result


def difference(found, expected):
    if not isinstance(expected, np.ndarray):
        return "" if found == expected else f"{found!r:.500}, not {expected!r:.500}"
    if found.tobytes() == expected.tobytes():
        return ""
    unequal = np.flatnonzero(found.view(np.uint8) != expected.view(np.uint8))
    first = unequal[0] // found.itemsize
    return f"from item {first}, {found[first:][:6]}, not {expected[first:][:6]}"


def compare(family, label):
    plain, fast = MPI.COMM_WORLD.Dup(), pycoll.accelerate(MPI.COMM_WORLD.Dup())
    size = plain.size
    count = round(CALLS[size] * SCALE)
    seeds = [f"{SEED} {family} {label} {size} {index}" for index in range(count)]
    oracle = [outcome(plain, family, seed) for seed in seeds]
    outcomes = [outcome(fast, family, seed) for seed in seeds]
    plain.Free()
    fast.Free()
    failures = []
    for seed, (refused, expected, right), (_, found, result) in zip(
        seeds, oracle, outcomes, strict=True
    ):
        assert refused == bool(expected["exception"]), spelling(family, seed, size)
        # Only now, so that a result in memory that a later call reuses is caught.
        expected["result"], found["result"] = describe(right), describe(result)
        if wrong := [
            f"  {what}: {text}"
            for what in expected
            if (text := difference(found[what], expected[what]))
        ]:
            failures.append((seed, wrong))
    if failures:
        shown = ["\n".join([spelling(family, seed, size), *wrong]) for seed, wrong in failures[:5]]
        pytest.fail("\n".join([f"{len(failures)} of {count} calls differ", *shown]), pytrace=False)


@pytest.fixture(autouse=True)
def _time_limit(monkeypatch):
    """So that a rank that is left waiting names its call."""
    monkeypatch.setenv("PYCOLL_TIMEOUT", "20")


@pytest.mark.ranks(*CALLS, timeout=LIMIT)
@pytest.mark.parametrize("family", DRAWS)
def test_calls_agree_with_mpi4py(family):
    compare(family, "default")


@pytest.mark.ranks(2, timeout=LIMIT)
@pytest.mark.parametrize("family", DRAWS)
def test_calls_agree_without_shared_memory(family, monkeypatch):
    monkeypatch.setenv("PYCOLL_TRANSPORT", "mpi")
    compare(family, "over mpi")
