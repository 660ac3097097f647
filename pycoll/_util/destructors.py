"""Running the program's destructors before pycoll waits at exit, since peers may wait for them."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from pycoll._util import exits

_TIE = "__pycoll_module__"
_LOOK_SECONDS = 2.0

looking = threading.RLock()  # held by a thread that has the frames of another in hand


def run() -> None:
    """As Python is about to, but the libraries stay whole, and so does what they still use."""
    files = exits.open_files()  # they stay open until all the destructors have written to them
    exits.flush(files)
    atexit._clear()  # they have all been called
    _drop_tracebacks()
    _collect()  # as Python does. It settles the order in which the next one calls destructors
    if held := _not_running(_unload()):
        _drop_variables(held)
        _finalize_instances(held)
    # A look at a destructor's frame has kept its module alive. Collected later, along with the
    # files, a compressed one might find the file under it closed.
    _collect()
    files.clear()


def _collect() -> None:
    if looking.acquire(timeout=_LOOK_SECONDS):
        looking.release()
    gc.collect()


def _drop_tracebacks() -> None:
    errors, seen = [getattr(sys, "last_value", None)], set()
    while errors:
        if isinstance(error := errors.pop(), BaseException) and id(error) not in seen:
            seen.add(id(error))
            error.__traceback__ = None
            errors += error.__cause__, error.__context__
            if isinstance(error, BaseExceptionGroup):
                errors += error.exceptions
    if hasattr(sys, "last_traceback"):
        sys.last_traceback = None


def _is_the_programs(name: str, module: object) -> bool:
    if type(module) is not ModuleType or name.partition(".")[0] in ("pycoll", "mpi4py"):
        return False
    path = vars(module).get("__file__")
    libraries = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    return name == "__main__" or (
        isinstance(path, str)
        and path.endswith((".py", ".pyc"))
        and not path.startswith(libraries)
        and "-packages/" not in path
    )


def _unload() -> list[ModuleType]:
    """Let go of the program's modules. Those that something else holds are put back, and given."""
    names = [name for name, module in list(sys.modules.items()) if _is_the_programs(name, module)]
    modules = {name: weakref.ref(sys.modules[name]) for name in names}
    held = []
    try:
        for name in names:
            # A function holds only its module's variables. So they are to hold the module.
            vars(sys.modules[name])[_TIE] = sys.modules[name]
            sys.modules[name] = None  # type: ignore[assignment]
        gc.collect()
    finally:
        for name, reference in modules.items():
            if (module := reference()) is None:
                sys.modules.pop(name, None)
            else:
                vars(module).pop(_TIE, None)
                sys.modules[name] = module
                held.append(module)
        sys.modules.setdefault("__main__", ModuleType("__main__"))
    return held


def _not_running(modules: list[ModuleType]) -> list[ModuleType]:
    """Python too leaves alone the variables of a daemon thread."""
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    running = {id(frame.f_globals) for stack in stacks for frame, _ in stack}
    if id(vars(sys.modules["__main__"])) in running:  # it may use any of the others
        return []
    return [module for module in modules if id(vars(module)) not in running]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _drop_variables(held: list[ModuleType]) -> None:
    """A signal handler or a callback holds all of `__main__`, but needs only what it names."""
    if (main := sys.modules["__main__"]) not in held:
        return
    variables = vars(main)
    named = {
        name
        for found in gc.get_objects()
        if type(found) is FunctionType and found.__globals__ is variables
        for name in _names(found.__code__)
    }
    if named.isdisjoint(("globals", "eval", "exec", "modules")):
        for name in [name for name in variables if name not in named]:
            is_code = issubclass(type(variables.get(name)), type | FunctionType | ModuleType)
            if not (is_code or name.startswith("__")):  # pickle finds code by its name
                variables.pop(name, None)
        gc.collect()


def _finalize_instances(held: list[ModuleType]) -> None:
    """Of the program's own classes, whoever holds them. Python calls no `__del__` twice."""
    import ctypes

    namespaces, objects = {id(vars(module)) for module in held}, gc.get_objects()
    doomed = set()
    for key, kind in {id(type(found)): type(found) for found in objects}.items():
        with contextlib.suppress(StopIteration):
            method = next(vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base))
            if type(method) is FunctionType and id(method.__globals__) in namespaces:
                doomed.add(key)
    objects = [found for found in objects if id(type(found)) in doomed]
    finalize = ctypes.PYFUNCTYPE(None, ctypes.py_object)(
        ("PyObject_CallFinalizer", ctypes.pythonapi)
    )
    for found in objects:
        if found is not sys.stdout and found is not sys.stderr:
            finalize(ctypes.py_object(found))
