"""What each rank of `pycoll run` runs: the user's program, and an abort if it exits non-zero."""

from __future__ import annotations

import importlib.abc
import importlib.util
import json
import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pycoll._util import exits
from pycoll._util.warnings import warn
from pycoll.transport import platform
from pycoll.transport.mpi import abort


def pack(program: Sequence[str], accelerate: bool, stats: bool) -> str:
    return json.dumps([program, accelerate, stats]).encode().hex()


class _AccelerateOnImport(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Waits for the program's own import of MPI, since it may set `mpi4py.rc` first."""

    def __init__(self, stats: bool) -> None:
        self._stats = stats

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:  # the program may only be asking whether it is there
            sys.meta_path.insert(0, self)
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        self._loader.exec_module(module)
        from pycoll._adapters.mpi4py import communicators, statistics

        communicators.replace_world(module)
        if _is_observed():
            from pycoll._adapters.mpi4py.timed import communicators as timed
            from pycoll._adapters.mpi4py.timed import stand_ins
            from pycoll.launch import accounts

            if self._stats:
                statistics.install(timed.Intracomm, timed.Cartcomm)
            accounts.report_at_exit()
            stand_ins.cover_world()
        elif self._stats:
            statistics.install()


def _is_observed() -> bool:
    return any(os.environ.get(name, "").strip() for name in ("PYCOLL_TIMING", "PYCOLL_TRACE"))


def _say_if_unused(accelerates: bool) -> None:
    lifetime = sys.modules.get("pycoll._session.lifetime")
    if platform.launched_rank() or (lifetime and lifetime.has_registered):
        return
    advice = "" if accelerates else "; add --accelerate to cover its mpi4py calls"
    warn(f"nothing was timed or traced, because the program made no pycoll communicator{advice}")


def run(program: Sequence[str], accelerate: bool, stats: bool) -> int:
    abort.install()
    # pycoll's own commands and its pytest plugin time what they mean to, and keep MPI beside it.
    is_ours = program[0] == "-m" and program[1].partition(".")[0] in ("pycoll", "pytest")
    if _is_observed() and not is_ours:
        exits.last_actions.append(lambda: _say_if_unused(accelerate or stats))
    if accelerate or stats:
        sys.meta_path.insert(0, _AccelerateOnImport(stats))
    pid = os.getpid()
    # runpy puts this back when the program returns, and pickle then looks in it for its classes.
    main = sys.modules["__main__"] = ModuleType("__main__")
    try:
        if program[0] == "-m":
            sys.argv, sys.path[0] = list(program[1:]), os.getcwd()
            names = runpy.run_module(program[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv, sys.path[0] = list(program), os.path.dirname(os.path.realpath(program[0]))
            names = runpy.run_path(program[0], run_name="__main__")
        vars(main).update(names)
    except SystemExit as stop:
        for frame, _ in traceback.walk_tb(stop.__traceback__):
            if frame.f_globals.get("__name__") == "__main__" and frame.f_globals is not globals():
                vars(main).update(frame.f_globals)
        if stop.code not in (0, None) and os.getpid() == pid and abort.has_peers():
            _end_job(stop)
        raise
    return 0


def _end_job(stop: SystemExit) -> None:
    """Finalizing MPI would wait for ranks that may be waiting for this one."""
    if not isinstance(stop.code, int):
        print(stop.code, file=sys.stderr)
    abort.end_job(stop, lambda: None, stop.code if isinstance(stop.code, int) else 1)


if __name__ == "__main__":
    sys.exit(run(*json.loads(bytes.fromhex(sys.argv[1]))))
