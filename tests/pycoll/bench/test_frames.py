"""A guard against cliffs that needs no clock: a repeated call runs no Python of pycoll's."""

import sys

import numpy as np
import pytest

import pycoll
from pycoll.bench.everyday import runner
from pycoll.transport.mpi.library import MPI

WARM_UP, REPEATS = 3, 4
# A rank that has waited for a millisecond looks for trouble: it polls MPI, then asks the monitor.
GROUP, MONITOR = "pycoll.transport.mpi.group.MpiGroup.", "pycoll._faults."
POLL = (f"{GROUP}poller", f"{GROUP}catch_up")


def frames_in(code, variables):
    """The outermost functions of pycoll that `code` enters. The benchmark's are the user's ops."""
    entered, outermost = [], None

    def note(frame, event, _):
        nonlocal outermost
        module = frame.f_globals.get("__name__", "")
        if event == "return" and frame is outermost:
            outermost = None
        elif event == "call" and outermost is None and module.split(".")[0] == "pycoll":
            if not module.startswith("pycoll.bench."):
                outermost = frame
                entered.append(f"{module}.{frame.f_code.co_qualname}")

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        exec(code, variables)
    finally:
        sys.setprofile(previous)
    looked = POLL[0] in entered
    return [name for name in entered if not (looked and name.startswith((*POLL, MONITOR)))]


@np.errstate(all="ignore")
def frames_of(case, comm):
    """The fewest over some repeats: the first long wait opens what it needs for looking."""
    cell, variables = case.build()
    variables["comm"] = comm
    code = compile(cell.ours.statement, cell.name, "exec")
    for _ in range(WARM_UP):
        exec(code, variables)
    return min((frames_in(code, variables) for _ in range(REPEATS)), key=len)


def test_only_frames_of_pycoll_are_counted():
    variables = {"simulate": pycoll.simulate, "np": np}
    found = frames_in("simulate('scan', ranks=2, nbytes=8, timing='latency:1us')", variables)
    assert found[0].endswith(".simulate")
    assert frames_in("np.array_split(np.ones(4), 2)", variables) == []


@pytest.mark.ranks(2, 3, timeout=300)
@pytest.mark.parametrize(("table", "draws"), [("native", 0), ("random", 500)])
def test_a_repeated_call_runs_no_python(table, draws):
    cases, slow = runner.cases(seed=1, draws=draws, words=[f"{table}:"]), []
    with pycoll.Communicator(transport="shm") as comm:
        for name, case in cases.items():
            if frames := max(MPI.COMM_WORLD.allgather(frames_of(case, comm)), key=len):
                slow.append(f"{name}: {len(frames)} frames, from {frames[0]}")
    if slow:
        lines = [f"{len(slow)} of {len(cases)} spellings run Python", *slow]
        pytest.fail("\n".join(lines), pytrace=False)
