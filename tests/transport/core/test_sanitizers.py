"""The C core under the sanitizers. `make sanitize` does the same for the whole extension."""

import os
import subprocess

import numpy as np
import pytest

from pycoll.collectives.registry import ALGORITHMS
from pycoll.collectives.schedule import Hosts
from pycoll.transport.core.executor import Program
from pycoll.transport.tiling import Tiling
from tests.support import ROOT

RANKS, ROOT_RANK = 3, 1
SUMMED = {
    "allreduce": lambda rank: (0, RANKS),
    "reduce": lambda rank: (0, RANKS) if rank == ROOT_RANK else (-1, -1),
    "scan": lambda rank: (0, rank + 1),
    "exscan": lambda rank: (0, rank),
    "bcast": lambda rank: (ROOT_RANK, ROOT_RANK + 1),
}


def run_threads(folder, sanitizers, edit):
    for path in (ROOT / "transport/core/src").glob("*.[ch]"):
        (folder / path.name).write_text(edit(path.read_text()))
    sources = [ROOT / "tests/transport/core/threads.c", *folder.glob("*.c")]
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-O1", "-g", "-pthread"]
    command = [
        "cc",
        *flags,
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-tsan",  # it cannot see the fence that serves only after a failure
        "-Wno-unknown-warning-option",
        "-I",
        folder,
        *sources,
        "-o",
        folder / "run",
    ]
    subprocess.run(command, check=True, timeout=300)
    words, plans = [], 0
    for collective, summed in SUMMED.items():
        for algorithm in ALGORITHMS[collective].values():
            plans += 1
            for rank in range(RANKS):
                root = ROOT_RANK if collective in ("reduce", "bcast") else 0
                program = Program(algorithm.plan(rank, Hosts.one(RANKS), root), Tiling(1), None)
                code = np.frombuffer(program.code, np.int32)
                words += [*summed(rank), len(code), *code]
    # Older sanitizers cannot cope with a newer kernel's address randomization.
    command = ["setarch", os.uname().machine, "-R", folder / "run"]
    data = np.array(words, np.int32).tobytes()
    env = os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}
    return subprocess.run(command, input=data, env=env, capture_output=True, timeout=300), plans


def without_avx(source):
    """`make sanitize` covers the loops that this processor would pick."""
    return source.replace('!__builtin_cpu_supports("avx2")', "true")


@pytest.mark.parametrize(
    ("sanitizers", "edit"), [("thread", str), ("address,undefined", without_avx)]
)
def test_the_core_is_clean(tmp_path, sanitizers, edit):
    result, plans = run_threads(tmp_path, sanitizers, edit)
    assert (result.stderr.decode(), result.stdout) == ("", b"%d plans\n" % plans)


def test_the_thread_sanitizer_would_see_a_missing_acquire(tmp_path):
    def weaken(source):
        return source.replace("memory_order_acquire", "memory_order_relaxed")

    assert b"data race" in run_threads(tmp_path, "thread", weaken)[0].stderr
