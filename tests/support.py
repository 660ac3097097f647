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
WAYS = {
    "shm": {"PYCOLL_TRANSPORT": "shm"},
    "mpi": {"PYCOLL_TRANSPORT": "mpi"},
    "hosts": {"PYCOLL_PRETEND_HOSTS": "0,1,1"},
}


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


def unless(is_absent, action):
    """An absent rank stays out of pycoll until the others' action has ended, however long."""
    from mpi4py import MPI

    try:
        if not is_absent:
            action()
    finally:
        MPI.COMM_WORLD.Barrier()


def same(found, expected):
    __tracebackhide__ = True
    if expected is None:
        assert found is None
    else:
        expected = np.asarray(expected)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if found.tobytes() != expected.tobytes():
            np.testing.assert_array_equal(found, expected)


LAYOUTS = ["C", "F", "strided", "reversed", "unaligned"]


def laid_out(array, layout):
    """A copy with the same values at the same indices."""
    if layout == "strided":
        copy = np.zeros((*array.shape, 2), array.dtype)[..., 1]
    elif layout == "reversed":
        copy = np.zeros(array.shape, array.dtype)[(*[slice(None, None, -1)] * array.ndim, ...)]
    elif layout == "unaligned":
        copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    else:
        copy = np.zeros(array.shape, array.dtype, str(layout))
    copy[...] = array
    return copy


def halo_case(rng, rank, dims, widths, periodic, rest=(), dtype="f8"):
    """A rank's array before and after a halo, with uneven interiors. Ranks draw alike."""
    lengths = [rng.integers(max(w, 1), w + 4, n) for n, w in zip(dims, widths, strict=True)]
    # Each rank's ghost cells start out with values of their own.
    places = list(np.ndindex(*dims))
    parts = {}
    for place in places:
        shape = [lengths[axis][i] + 2 * widths[axis] for axis, i in enumerate(place)]
        parts[place] = rng.integers(0, 250, [*shape, *rest]).astype(dtype)
    before = parts[places[rank]].copy()
    for axis, width in enumerate(widths):
        for place in places if width else ():
            after = (*place[:axis], (place[axis] + 1) % dims[axis], *place[axis + 1 :])
            if periodic[axis] or after[axis]:
                low, high = parts[place].swapaxes(0, axis), parts[after].swapaxes(0, axis)
                low[-width:], high[:width] = high[width : 2 * width], low[-2 * width : -width]
    return before, parts[places[rank]]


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

# Make one system call fail with EPERM on this rank, as a container's seccomp profile does.
DENY = """
import ctypes, struct
def deny(name):
    numbers = {"x86_64": (310, 319, 285), "aarch64": (270, 279, 47)}[os.uname().machine]
    number = numbers[("process_vm_readv", "memfd_create", "fallocate").index(name)]
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    assert libc.prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert libc.prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
"""
# MPI must be told too, or its own long messages fail.
NO_SINGLE_COPY = {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "UCX_TLS": "^cma", "OMPI_MCA_smsc": "^cma"}


def script(folder, text, name="job.py"):
    path = folder / name
    path.write_text(PRELUDE + textwrap.dedent(text))
    return path
