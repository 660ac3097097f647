"""`pycoll doctor`: what is installed, whether it fits together, and what to do if not."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pycoll
from pycoll.launch import launcher
from pycoll.transport import compiled

_TRIAL = """
import json, pycoll
comm = pycoll.Communicator(timeout=20, transport="auto")
total, topology = comm.allreduce(comm.rank + 1), comm._engine.topology
if comm.rank == 0:
    print(json.dumps([total, topology.shared, topology.single_copy]))
"""


class Finding(NamedTuple):
    verdict: str  # "ok", "note" or "FAIL"
    subject: str
    text: str
    advice: str = ""


def _findings() -> Iterator[Finding]:
    yield Finding("ok", "pycoll", f"{pycoll.__version__} on Python {sys.version.split()[0]}")
    if compiled.missing:
        advice = "Install a C compiler and Python's headers, then reinstall. It builds on Linux."
        yield Finding("note", "compiled core", f"missing ({compiled.missing})", advice)
    else:
        yield Finding("ok", "compiled core", "loaded")
        yield Finding("ok", "vector instructions", compiled.core.VECTOR_INSTRUCTIONS)
    subject = "MPI"
    try:
        mpi = launcher.library()
        yield Finding("ok", subject, f"{mpi.version} ({mpi.path})")
        subject = "launcher"
        starter = launcher.find()
    except pycoll.Error as error:
        yield Finding("FAIL", subject, str(error))
        return
    yield Finding("ok", "launcher", starter.path)
    typed = shutil.which("mpirun")
    if typed is None:
        yield Finding(
            "note", "mpirun on PATH", "none", "Use `pycoll run -n N`, or the launcher above."
        )
    elif (family := launcher.family_of(typed)) != mpi.family:
        advice = (
            "It would start N worlds of one rank. Use `pycoll run -n N`, or the launcher above."
        )
        yield Finding(
            "FAIL", "mpirun on PATH", f"{typed} is {family}'s, but mpi4py uses {mpi.family}", advice
        )
    else:
        yield Finding("ok", "mpirun on PATH", f"{typed} matches")
    yield from _trial(starter)


def _trial(starter: launcher.Launcher) -> Iterator[Finding]:
    command = starter.command(2, [sys.executable, "-c", _TRIAL])
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    environment = starter.environment(2)
    with subprocess.Popen(
        command, env=environment, stdin=nothing, stdout=pipe, stderr=pipe, text=True
    ) as job:
        try:
            out, err = job.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            launcher.stop(job)
            out, err = "", "it did not end within 60 s"
    lines = [line for line in out.splitlines() if line.startswith("[3,")]
    if job.returncode or not lines:
        advice = "If a plain mpi4py program fails too, the fault is in the MPI or its launcher."
        yield Finding(
            "FAIL", "two ranks", err.strip()[-600:] or "they did not find each other", advice
        )
        return
    _, shared, single_copy = json.loads(lines[0])
    yield Finding("ok", "two ranks", "started, and agreed on a sum")
    if not shared:
        advice = "Ranks must share a user and a process-id namespace, and may call memfd_create."
        yield Finding("note", "shared memory", err.strip() or "not used", advice)
        return
    yield Finding("ok", "shared memory", "works")
    if single_copy:
        yield Finding("ok", "single copy", "works")
    else:
        advice = "Long moves take two copies. Try kernel.yama.ptrace_scope=0, or CAP_SYS_PTRACE."
        yield Finding("note", "single copy", "process_vm_readv is denied", advice)


def main(argv: Sequence[str], prog: str) -> int:
    argparse.ArgumentParser(prog, description=__doc__).parse_args(argv)
    failed = False
    for verdict, subject, text, advice in _findings():
        print(
            f"{verdict:<5} {subject:<20} {text}" + (f"\n{'':<26} {advice}" if advice else ""),
            flush=True,
        )
        failed |= verdict == "FAIL"
    return int(failed)
