"""Whether a test may use MPI, as far as the names in its code and in its fixtures' tell."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

import pytest

_OWN = frozenset({"mpi4py", "pycoll"})
_HARNESS = sys.stdlib_module_names | {"__main__", "pytest", "_pytest"}
_HOLDERS = (list, tuple, dict, staticmethod, classmethod)


def packages_with_mpi() -> frozenset[str]:
    """The loaded packages that hold something of mpi4py or pycoll, or of such a package."""
    held: dict[str, set[str]] = {}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if isinstance(module, ModuleType) and package not in _HARNESS:
            held.setdefault(package, set()).update(map(_package_of, list(vars(module).values())))
    found = _OWN
    while more := {package for package in held.keys() - found if held[package] & found}:
        found |= more
    return found


def may_use_mpi(item: pytest.Item, packages: frozenset[str]) -> bool:
    if not isinstance(item, pytest.Function):
        return True
    fixtures = item._fixtureinfo.name2fixturedefs.values()
    functions = [item.function, *(fixture.func for chain in fixtures for fixture in chain)]
    functions = [getattr(function, "__func__", function) for function in functions]
    # In these modules each name is followed. Any other counts as a whole, with its package.
    near = set(map(_module_of, functions))
    callspec = getattr(item, "callspec", None)
    waiting = [*functions, item.cls, *(callspec.params.values() if callspec else ())]
    seen: dict[int, object] = {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        is_near = _module_of(value) in near and _package_of(value) not in _HARNESS
        if is_near or type(value) in _HOLDERS:
            waiting += _parts(value)
        elif _package_of(value) in packages:
            return True
    return False


def _module_of(value: object) -> str:
    kind = type(value)  # `isinstance` would wake a lazy proxy
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__"))
    return str((value if issubclass(kind, type | FunctionType) else kind).__module__)


def _package_of(value: object) -> str:
    return _module_of(value).partition(".")[0]


def _parts(value: object) -> list[object]:
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, FunctionType):
        names = set(_names(value.__code__))
        return [
            *(value.__globals__.get(name) for name in names),
            *(sys.modules.get(name) for name in names),  # it may import them
            value.__defaults__,
            value.__kwdefaults__,
            vars(value).get("__wrapped__"),
        ]
    bases = value.__bases__ if isinstance(value, type) else [type(value)]
    return [*bases, *getattr(value, "__dict__", {}).values()]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
