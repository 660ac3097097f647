"""Reading the public surface of the installed pycoll, and the records of the released ones."""

import contextlib
import functools
import inspect
import json
import re
import sys
from pathlib import Path

import pytest

import pycoll
from tests.support import run

RELEASED = Path(__file__).parent / "released"
PYCOLL = [sys.executable, "-m", "pycoll"]


def load(path):
    return json.loads(path.read_text())


def each_record(section):
    """Run a test with the argument `record`: this section of each release that has it."""
    surfaces = {path.parent.name: load(path) for path in sorted(RELEASED.glob("*/surface.json"))}
    records = {name: surface[section] for name, surface in surfaces.items() if section in surface}
    return pytest.mark.parametrize("record", records.values(), ids=records)


def each_entry(section):
    """Run a test with `name` and `values`, for each entry of this section in each release."""
    entries = [
        pytest.param(name, values, id=f"{path.parent.name}-{name}")
        for path in sorted(RELEASED.glob("*/surface.json"))
        for name, values in load(path)[section].items()
    ]
    return pytest.mark.parametrize(("name", "values"), entries)


def each_file(pattern):
    """Run a test with `stored`: each release's file of such a name."""
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("stored", paths, ids=lambda p: f"{p.parent.name}-{p.name}")


@functools.cache
def help_of(*command):
    return output_of(*command, "--help")


def output_of(*arguments, cwd=None):
    job = run([*PYCOLL, *arguments], cwd=cwd)
    assert job.status == 0, job.out + job.err
    return job.out


def flags_in(help_text):
    """Those that the help lists as options, not those that its sentences mention."""
    entries = re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE)
    return {flag for entry in entries for flag in re.findall(r"(?<!\S)--?\w[\w-]*", entry)}


@contextlib.contextmanager
def specimens():
    """An object of each public class, made as a user gets one. Every rank must call this."""
    from mpi4py import MPI

    with pycoll.Communicator(timeout=60) as comm, comm.window(1) as window:
        tasks = []
        remove = comm.on_task(tasks.append)
        window.write(comm.rank, [1.0])
        remove()
        with window.batch(comm.rank) as batch:
            pass
        request = comm.ibarrier()
        request.wait()
        sent = comm.isend([1], comm.rank)
        _, status = comm.recv(comm.rank, return_status=True)
        sent.wait()
        accelerated = pycoll.accelerate(MPI.COMM_SELF.Dup())
        yield {
            "pycoll": pycoll,
            "Batch": batch,
            "CollectiveTimeoutError": pycoll.CollectiveTimeoutError("late", [1]),
            "Communicator": comm,
            "Op": pycoll.Op(max),
            "PeerError": pycoll.PeerError("gone", 1),
            "Request": request,
            "Simulation": pycoll.simulate("barrier", ranks=2, timing="latency:1us"),
            "Status": status,
            "Task": tasks[0],
            "Timing": pycoll.Timing.parse("latency:1us"),
            "Window": window,
            "accelerated": accelerated,
        }
        accelerated.Free()


def broken_calls(released, function):
    """Why a call that suited the `released` parameters may not suit `function`; [] if all do."""
    from mpi4py import MPI

    before = inspect.signature(eval(f"lambda {released}: None", {"MPI": MPI})).parameters
    now = inspect.signature(function).parameters
    positions = [name for name, new in now.items() if new.kind == new.POSITIONAL_OR_KEYWORD]
    reasons = [
        f"{name} is new and has no default"
        for name, new in now.items()
        if name not in before
        and new.default is new.empty
        and new.kind not in (new.VAR_POSITIONAL, new.VAR_KEYWORD)
    ]
    for position, (name, old) in enumerate(before.items()):
        new = now.get(name)
        if new is None or new.kind not in (new.POSITIONAL_OR_KEYWORD, new.KEYWORD_ONLY):
            reasons.append(f"{name} is no longer a keyword")
        elif old.kind != old.KEYWORD_ONLY and positions[position : position + 1] != [name]:
            reasons.append(f"{name} has left position {position}")
        elif old.default is not old.empty and new.default != old.default:
            reasons.append(f"{name} has lost its default {old.default!r}")
    return reasons
