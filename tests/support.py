"""What the tests share: different data for each rank, NumPy's answers, and launched jobs."""

import functools
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from pycoll.launch import launcher

ROOT = Path(__file__).resolve().parent.parent


def values(rank, shape, dtype="f8", seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    rng = np.random.default_rng([seed, rank])
    data = rng.integers(0, 9, shape)
    if np.dtype(dtype).kind == "c":
        data = data + 1j * rng.integers(0, 3, shape)
    return np.asarray(data % 2 if np.dtype(dtype).kind == "b" else data).astype(dtype)


def everyone(comm, shape, dtype="f8", seed=0):
    return [values(rank, shape, dtype, seed) for rank in range(comm.size)]


def oracle(collective, inputs, rank, root=0, function=np.add, identity=0):
    size = len(inputs)

    def fold(arrays):
        return functools.reduce(function, arrays) if arrays else np.full_like(inputs[0], identity)

    if collective in ("reduce", "gather") and rank != root:
        return None
    return {
        "scatter": lambda: np.array_split(inputs[root], size)[rank],
        "gather": lambda: np.concatenate(inputs),
        "allgather": lambda: np.concatenate(inputs),
        "bcast": lambda: inputs[root],
        "reduce": lambda: fold(inputs),
        "allreduce": lambda: fold(inputs),
        "scan": lambda: fold(inputs[: rank + 1]),
        "exscan": lambda: fold(inputs[:rank]),
        "reduce_scatter": lambda: np.array_split(fold(inputs), size)[rank],
        "alltoall": lambda: np.concatenate([np.array_split(x, size)[rank] for x in inputs]),
        "barrier": lambda: None,
    }[collective]()


def call(comm, collective, x, root=0, prefix="", **options):
    method = getattr(comm, prefix + collective)
    if collective == "barrier":
        return method()
    if collective in ("scatter", "gather", "bcast", "reduce"):
        options["root"] = root
    return method(x, **options)


def same(found, expected):
    __tracebackhide__ = True
    if expected is None:
        assert found is None
    else:
        expected = np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if found.tobytes() != expected.tobytes():
            np.testing.assert_array_equal(found, expected)


class Job(NamedTuple):
    status: int
    out: str
    err: str
    ended: float  # on time.monotonic()


def run(command, env=None, limit=90, cwd=None):
    """Run a command to its end, or fail the test and leave none of its processes behind."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [str(word) for word in command],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
    ) as job:
        try:
            out, err = job.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            launcher.stop(job)
            pytest.fail(f"{command} hung\n" + "\n".join(job.communicate()))
    return Job(job.returncode, out, err, time.monotonic())


def launch(ranks, *arguments, limit=60, cwd=None, **variables):
    """Run Python with these arguments under the plain launcher."""
    starter = launcher.find()
    command = starter.command(ranks, [sys.executable, *map(str, arguments)])
    return run(command, starter.environment(ranks, variables), limit, cwd)


PRELUDE = """\
import os, signal, sys, time
import numpy as np
import pycoll
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
"""


def script(folder, text, name="job.py"):
    path = folder / name
    path.write_text(PRELUDE + textwrap.dedent(text))
    return path
