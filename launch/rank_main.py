"""What each rank of `pycoll run` runs: the user's program, as `python` would run it."""

from __future__ import annotations

import builtins
import contextlib
import copy
import importlib.abc
import importlib.util
import io
import json
import os
import pkgutil
import runpy
import sys
import time
from collections.abc import Callable, Container, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from pycoll._system import platform
from pycoll._util.warnings import warn
from pycoll.transport.mpi import abort, children

if TYPE_CHECKING:
    from pycoll._pmpi.job import Job


class Watch(NamedTuple):
    """The options that concern a program's own calls of MPI."""

    check: bool = False
    accelerate: bool = False
    stats: bool = False
    json: str | None = None


def command(program: Sequence[str], watch: Watch) -> list[str]:
    """By this file's path, since `-m` would import from the current folder.

    A lone ":" would make the launcher start a second program, so the arguments travel as one.
    """
    return [sys.executable, __file__, json.dumps([program, watch]).encode().hex()]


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

    def __init__(self, job: Job | None, accelerates: bool) -> None:
        self._job, self._accelerates = job, accelerates

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        # If another library has started MPI, the ranks need not import this at the same point.
        if self._job is None:
            self._starts_mpi = b"/libmpi" not in Path("/proc/self/maps").read_bytes()
        else:
            self._starts_mpi = not self._job.has_started_mpi()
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
        with self._job.importing_mpi() if self._job else contextlib.nullcontext():
            importlib.import_module("pycoll")
            self._loader.exec_module(module)
            module.__loader__ = module.__spec__.loader = self._loader
            sys.meta_path.remove(self)
            if self._starts_mpi and abort.needs_roll_call():
                abort.install()
                abort.open_roll_call(module.COMM_WORLD, _spin)
            if self._accelerates:
                _accelerate(module, self._starts_mpi, self._job)


def _spin(done: Callable[[], bool]) -> None:
    while not done():
        os.sched_yield()


def _accelerate(module: Any, is_collective: bool, job: Job | None) -> None:
    from pycoll._adapters.mpi4py import communicators

    communicators.replace_world(module)
    if job is not None and job.statistics is not None:
        from pycoll._adapters.mpi4py import statistics

        statistics.install(job.statistics)
    if is_collective:  # otherwise the first call does it
        communicators.set_up(module.COMM_WORLD)


def _watch(program: Sequence[str], watch: Watch) -> Job | None:
    """Load the layer, if anything asks for it."""
    names = ("PYCOLL_TIMING", "PYCOLL_TRACE")
    is_observed = any(os.environ.get(name, "").strip() for name in names)
    if not (is_observed or any(watch)):
        return None
    from pycoll._pmpi import job, loading

    # pycoll's own commands and its pytest plugin time what they mean to, and keep MPI beside it.
    if program[0] == "-m" and program[1].partition(".")[0] in ("pycoll", "pytest"):
        is_observed, job.is_needless = False, True
        if not any(watch):
            return None
    try:
        loading.load()
    except loading.UnwatchableError as error:
        if watch.check or watch.stats or (is_observed and watch.accelerate):
            if platform.launched_rank():
                time.sleep(1)  # or the launcher may stop rank 0 before it has said why
            sys.exit(
                2 if platform.launched_rank() else f"pycoll: cannot watch MPI's calls: {error}"
            )
        if not platform.launched_rank():
            undone = "timed or traced" if is_observed else "checked"
            warn(f"the calls that MPI runs are not {undone}: {error}")
        return None
    checks = watch.check or watch.accelerate
    return job.Job(checks, is_observed, watch.stats, watch.json)


def run(program: Sequence[str], watch: Watch) -> int:
    abort.install()
    job = _watch(program, watch)
    sys.meta_path[:0] = _OnImportOfMpi(job, watch.accelerate), _OnImportOfPycoll()
    if job is not None:
        job.begin()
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
    _program, _options = json.loads(bytes.fromhex(sys.argv[1]))
    sys.exit(run(_program, Watch(*_options)))
