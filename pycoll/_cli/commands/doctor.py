"""`pycoll doctor`: what is installed, whether it fits together, and what to do if not."""

from __future__ import annotations

import argparse
import contextlib
import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pycoll
from pycoll._cli import trial
from pycoll._system import platform, slurm
from pycoll.launch import launcher, srun
from pycoll.transport.core import executor
from pycoll.transport.mpi import children

_TRIAL = launcher.python("-m", trial.__name__)
_TRIAL_SECONDS = 60
_REBUILD = "Build it again here: `pip install --force-reinstall --no-deps --no-cache-dir .`"


class Finding(NamedTuple):
    verdict: str  # "ok", "note" or "FAIL"
    subject: str
    text: str
    advice: str = ""


def _findings() -> Iterator[Finding]:
    yield from _python()
    yield from _requirements()
    if not executor.COMPILED:
        advice = "Install a C compiler and Python's headers, then reinstall. It builds on Linux."
        yield Finding("note", "compiled core", "missing", advice)
    else:
        from pycoll.transport.core.link import VECTOR_INSTRUCTIONS

        yield Finding("ok", "compiled core", "loaded")
        yield Finding("ok", "vector instructions", VECTOR_INSTRUCTIONS)
    subject = "MPI"
    try:
        mpi = launcher.library()
        yield Finding("ok", subject, f"{mpi.version} ({mpi.path})")
        if (size := platform.launched_size() or 1) > 1:
            yield from _trial(f"these {size} ranks", _TRIAL)
            return
        subject = "launcher"
        starter = launcher.find()
        command = starter.command(2, [])
    except pycoll.Error as error:
        yield Finding("FAIL", subject, str(error))
        return
    yield Finding("ok", "launcher", " ".join(command) if starter.is_srun else starter.path)
    yield _mpirun(mpi)
    if path := shutil.which("srun"):
        yield _srun(path, mpi)
    yield from _trial("two ranks", [*command, *_TRIAL], starter.environment(2))


def _python() -> Iterator[Finding]:
    yield Finding("ok", "pycoll", f"{pycoll.__version__} on Python {sys.version.split()[0]}")
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        text = "pycoll needs the GIL, so Python turns it back on, with a warning on each rank"
        advice = "Set PYTHON_GIL=1 to be spared the warning. PYTHON_GIL=0 is not safe."
        yield Finding("note", "free-threaded", text, advice)


def _requirements() -> Iterator[Finding]:
    def release(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)]

    for requirement in importlib.metadata.requires("pycoll-mpi") or []:
        if bound := re.fullmatch(r"(numpy|mpi4py)>=([\d.]+)", requirement):
            name, found = bound[1], importlib.metadata.version(bound[1])
            if release(found) >= release(bound[2]):
                yield Finding("ok", name, found)
            else:
                yield Finding("FAIL", name, f"{found} is too old", f"pip install '{requirement}'")


def _mpirun(mpi: launcher.Library) -> Finding:
    subject, advice = "mpirun on PATH", "Use `pycoll run -n N`, or the launcher above."
    typed = shutil.which("mpirun")
    if typed is None:
        return Finding("note", subject, "none", advice)
    if (family := launcher.family_of(typed)) != mpi.family:
        text = f"{typed} is {family}'s, but mpi4py uses {mpi.family}"
        return Finding("FAIL", subject, text, f"It would start N worlds of one rank. {advice}")
    return Finding("ok", subject, f"{typed} matches")


def _srun(path: str, mpi: launcher.Library) -> Finding:
    subject, usual = "srun on PATH", slurm.plugin_for(mpi.family)
    advice = f"Use `srun --mpi={usual}`. `srun --mpi={usual} -n 2 pycoll doctor` tries it."
    try:
        plugin = srun.default_plugin(path)
    except pycoll.Error as error:
        return Finding("note", subject, str(error), advice)
    if plugin is None:
        text = "its default is --mpi=none, which starts N worlds of one rank"
        return Finding("note", subject, text, advice)
    if not plugin.startswith(usual):
        text = f"its default is --mpi={plugin}, which only some builds of {mpi.family} understand"
        return Finding("note", subject, text, "`srun -n 2 pycoll doctor` tries it.")
    return Finding("ok", subject, f"its default is --mpi={plugin}")


def _trial(
    subject: str, command: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[Finding]:
    """Run the trial in processes of its own, since it may crash.

    Descriptors stay open: under a launcher, the child joins the job through this rank's PMI_FD.
    """
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        command,
        env=environment,
        stdin=nothing,
        stdout=pipe,
        stderr=pipe,
        text=True,
        close_fds=False,
    ) as job:
        try:
            out, err = job.communicate(timeout=_TRIAL_SECONDS)
        except subprocess.TimeoutExpired:
            launcher.stop(job)
            out, err = "", f"it did not end within {_TRIAL_SECONDS} s"
    reports = re.findall(f"{trial.MARK}(.*)", out)
    if job.returncode or not reports:
        yield _failure(subject, err.strip())
    else:
        yield from _outcome(subject, json.loads(reports[0]), err.strip())


def _failure(subject: str, err: str) -> Finding:
    if ours := re.search(r"^pycoll\.\w*Error: (.*)", err, re.MULTILINE):
        return Finding("FAIL", subject, ours[1])
    if crash := re.search(r"Fatal Python error: (Segmentation fault|Bus error|Illegal.*)", err):
        advice = f"Unless plain mpi4py crashes too, the compiled core does not fit. {_REBUILD}"
        return Finding("FAIL", subject, f"a rank crashed ({crash[1]})", advice)
    advice = "If a plain mpi4py program fails too, the fault is in the MPI or its launcher."
    if platform.srun_task():
        advice += " Try another value of srun's --mpi; `srun --mpi=list` shows them."
    return Finding("FAIL", subject, err[-600:] or "they did not find each other", advice)


def _outcome(subject: str, report: dict[str, Any], err: str) -> Iterator[Finding]:
    if report["ranks"] == 1:
        advice = "Use the launcher of the MPI that mpi4py loads."
        yield Finding("FAIL", subject, "each is alone in its own MPI world", advice)
        return
    if report["wrong"]:
        yield Finding("FAIL", subject, f"wrong results: {', '.join(report['wrong'])}", _REBUILD)
    else:
        yield Finding("ok", subject, "started, and got right results")
    for warning in report["warnings"]:
        advice = "This NumPy may be newer than this pycoll. Upgrade pycoll, or hold NumPy back."
        yield Finding("note", "warning", warning, advice)
    if report["apart"]:
        yield Finding("ok", "shared memory", "not needed: each rank has a host of its own")
    elif not report["shared"]:
        advice = "Ranks must share a user and a process-id namespace, and may call memfd_create."
        yield Finding("note", "shared memory", err or "not used", advice)
    else:
        yield Finding("ok", "shared memory", "works")
        yield _single_copy(report["single_copy"])


def _single_copy(works: bool) -> Finding:
    if works:
        return Finding("ok", "single copy", "works")
    advice = "Long moves take two copies. Try kernel.yama.ptrace_scope=0, or CAP_SYS_PTRACE."
    return Finding("note", "single copy", "process_vm_readv is denied", advice)


def main(argv: Sequence[str], prog: str) -> int:
    example = "Example: srun --mpi=pmix -n 4 pycoll doctor"
    argparse.ArgumentParser(prog, description=__doc__, epilog=example).parse_args(argv)
    children.withdraw_claim()  # under a launcher, the trial is the rank
    if platform.launched_rank():  # it takes part in rank 0's trial, and rank 0 reports
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(_TRIAL, capture_output=True, close_fds=False, timeout=_TRIAL_SECONDS)
        return 0
    failed = False
    for verdict, subject, text, advice in _findings():
        print(
            f"{verdict:<5} {subject:<20} {text}" + (f"\n{'':<26} {advice}" if advice else ""),
            flush=True,
        )
        failed |= verdict == "FAIL"
    return int(failed)
