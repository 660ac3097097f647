"""What each rank of `pycoll run` runs: the user's program, as `python` would run it."""

from __future__ import annotations

import builtins
import copy
import importlib.abc
import importlib.util
import io
import json
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Container, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from pycoll._system import platform
from pycoll._util import exits
from pycoll._util.warnings import warn
from pycoll.transport.mpi import abort, children


def command(program: Sequence[str], accelerate: bool, stats: bool) -> list[str]:
    """By this file's path, since `-m` would import from the current folder.

    A lone ":" would make the launcher start a second program, so the arguments travel as one.
    """
    return [sys.executable, __file__, json.dumps([program, accelerate, stats]).encode().hex()]


def _unload(packages: Container[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


class _OnImportOfPycoll(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Until the program imports pycoll itself it may be a wrapper, whose child is the rank."""

    def __init__(self) -> None:
        children.withdraw_claim()
        self._modules = _unload({"pycoll"})
        self._spec: Any = self._modules["pycoll"].__spec__

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "pycoll":
            return None
        spec: ModuleSpec = copy.copy(self._spec)
        spec.loader = self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._modules["pycoll"]

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__, module.__loader__ = self._spec, self._spec.loader
        sys.modules.update(self._modules)
        sys.meta_path.remove(self)
        children.claim_if_first()


class _OnImportOfMpi(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Waits for the program's own import of MPI, since it may set `mpi4py.rc` first."""

    def __init__(self, action: Callable[[Any, bool], None] | None) -> None:
        self._action = action

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        # If another library has started MPI, the ranks need not import this at the same point.
        self._starts_mpi = b"/libmpi" not in Path("/proc/self/maps").read_bytes()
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
        importlib.import_module("pycoll")
        self._loader.exec_module(module)
        module.__loader__ = module.__spec__.loader = self._loader
        sys.meta_path.remove(self)
        if self._starts_mpi and abort.needs_roll_call():
            abort.install()
            abort.open_roll_call(module.COMM_WORLD, _spin)
        if self._action:
            self._action(module, self._starts_mpi)


def _spin(done: Callable[[], bool]) -> None:
    while not done():
        os.sched_yield()


def _accelerate(stats: bool, module: Any, is_collective: bool) -> None:
    from pycoll._adapters.mpi4py import communicators, statistics

    communicators.replace_world(module)
    if _is_observed():
        from pycoll._adapters.mpi4py.timed import communicators as timed
        from pycoll._adapters.mpi4py.timed import stand_ins
        from pycoll._rehearsal import accounts

        if stats:
            statistics.install(timed.Intracomm, timed.Cartcomm)
        accounts.report_at_exit()
        stand_ins.cover_world()
        return
    if stats:
        statistics.install()
    if is_collective:  # otherwise the first call does it
        communicators.set_up(module.COMM_WORLD)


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
    action = partial(_accelerate, stats) if accelerate or stats else None
    sys.meta_path[:0] = _OnImportOfMpi(action), _OnImportOfPycoll()
    try:
        _run_as_main(program)
    except SystemExit as stop:
        abort.note_exit(stop)
        raise
    return 0


def _put_first_on_path(folder: str, even_if_safe: bool = False) -> None:
    """In place of the entry that Python made for this process."""
    if sys.flags.safe_path and not even_if_safe:
        return
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]
    loaded = list(sys.modules)  # in order, and Python's own start ends with these two
    ours = loaded[loaded.index("__main__" if sys.flags.no_site else "site") + 1 :]
    _unload({name for name in ours if "." not in name and _is_shadowed(name, folder)})


def _is_shadowed(name: str, folder: str) -> bool:
    """Whether a fresh import would find another module than the one that is loaded."""
    loaded = getattr(sys.modules[name], "__spec__", None)
    if loaded is None or not loaded.has_location:  # built in or frozen, and so found first
        return False
    found = PathFinder.find_spec(name, [folder])
    return found is not None and found.has_location and found.origin != loaded.origin


def _run_as_main(program: Sequence[str]) -> None:
    """Not by runpy's public functions, which take the module away again when it returns."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
    sys.argv, path = list(program), os.path.join(os.getcwd(), program[0])
    if program[0] == "-m":
        sys.argv = ["-m", *program[2:]]
        _put_first_on_path(os.getcwd())
        run_module(program[1])
    elif pkgutil.get_importer(path):  # a folder or an archive
        _put_first_on_path(path, even_if_safe=True)
        run_module("__main__", alter_argv=False)
    else:
        _put_first_on_path(os.path.dirname(os.path.realpath(path)))
        loader = SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
        text = loader.get_data(path)
        code = pkgutil.read_code(io.BytesIO(text)) or loader.source_to_code(text, path)
        exec(code, vars(main))


if __name__ == "__main__":
    sys.exit(run(*json.loads(bytes.fromhex(sys.argv[1]))))
