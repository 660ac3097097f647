"""Pickling a pool's functions, arguments and results, for a process that has another `__main__`."""

from __future__ import annotations

import enum
import functools
import importlib.abc
import importlib.util
import io
import linecache
import marshal
import os
import pickle
import sys
import weakref
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

# A shorter buffer is copied in less time than it takes to send alone.
_OUT_OF_BAND_NBYTES = 64 << 10
_CachedFunction = type(functools.cache(len))
_FUNCTIONS = (FunctionType, _CachedFunction)
_Fill = Callable[[type, Any], object]  # gives an empty class its state

# On a caller: the classes that it has sent, by their ids.
_sent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
# On a rank: the caller's ids for the classes of the current call, by their ids here.
_of_call: dict[int, tuple[int, type]] = {}


class _Location(NamedTuple):
    file: str | None
    folders: list[str] | None  # of a package


class Pickled(NamedTuple):
    data: pickle.PickleBuffer | bytes
    buffers: list[pickle.PickleBuffer]
    modules: dict[str, _Location]  # that it names
    sources: dict[str, list[str]]  # of its code that is in no file, such as a notebook's cells

    @property
    def nbytes(self) -> int:
        return sum(memoryview(part).nbytes for part in (self.data, *self.buffers))


def dump_call(call: object) -> tuple[Pickled, object]:
    """On a caller, which must keep the second until it has loaded the answers."""
    pickler = _CallPickler()
    # In this order, since the first fills the others.
    return pickler.pickled((call, pickler.classes, pickler.main)), pickler.classes


def load_call(pickled: Pickled) -> Any:
    """On a rank. Its `__main__` gets the caller's definitions, since plain pickle looks there."""
    call, classes, main = load(pickled)
    _of_call.update((id(kind), (number, kind)) for number, kind in classes)
    vars(sys.modules["__main__"]).update(main)
    return call


def forget_call() -> None:
    """On a rank. Functions hold copies of variables. Classes stay, as their instances may."""
    _of_call.clear()
    main = vars(sys.modules["__main__"])
    for name in [name for name in main if type(main[name]) in _FUNCTIONS]:
        del main[name]


def dump_answer(value: object) -> Pickled:
    """On a rank."""
    return _AnswerPickler().pickled(value)


def load(pickled: Pickled) -> Any:
    for name, lines in pickled.sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    _finder.locations.update(pickled.modules)
    return pickle.loads(pickled.data, buffers=pickled.buffers)


def prepare_rank() -> None:
    """It finds modules that are off the path too, as pytest's `importlib` mode leaves tests."""
    sys.meta_path.append(_finder)
    sys.modules["__main__"] = ModuleType("__main__")


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.locations: dict[str, _Location] = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        file, folders = self.locations.get(name, (None, None))
        if file is not None:
            from_file = importlib.util.spec_from_file_location
            return from_file(name, file, submodule_search_locations=folders)
        if folders is None:
            return None
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = folders
        return spec


_finder = _Finder()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._file, self._buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        super().__init__(self._file, 5, functools.partial(_is_in_band, self._buffers))
        self.modules: dict[str, _Location] = {}
        self.sources: dict[str, list[str]] = {}

    def pickled(self, value: object) -> Pickled:
        """Long arrays are not copied, so they must not change until this has been sent."""
        self.dump(value)
        data = self._file.getvalue()
        whole = data if len(data) < _OUT_OF_BAND_NBYTES else pickle.PickleBuffer(data)
        return Pickled(whole, self._buffers, self.modules, self.sources)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject and value.itemsize:
            return _reduce_array(value)
        if kind is CodeType:  # cloudpickle would drop the name of its file
            return marshal.loads, (marshal.dumps(self._with_source(value)),)
        if kind is functools.cached_property:  # which has a lock before Python 3.12
            return kind, (value.func,), {"attrname": value.attrname}
        if kind is ModuleType:
            self._locate(value.__name__)
        elif kind in _FUNCTIONS or issubclass(kind, type):
            self._locate(str(value.__module__))
            reduced = self._reduce_definition(value)
            return reduced if reduced is NotImplemented else self._by_value(value, reduced)
        return super().reducer_override(value)

    def _reduce_definition(self, value: Any) -> Any:
        if type(value) is _CachedFunction:  # which pickle would always send by name
            if value.__module__ != "__main__" and "<locals>" not in _name_of(value):
                return NotImplemented
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        return _completed(value, reduced) if _is_whole_class(value, reduced) else reduced

    def _by_value(self, value: Any, reduced: Any) -> Any:
        """How to send a function or a class that cannot be imported."""
        raise NotImplementedError

    def _locate(self, name: str) -> None:
        while name not in self.modules and (module := sys.modules.get(name)):
            folders = vars(module).get("__path__")
            folders = None if folders is None else list(folders)
            self.modules[name] = _Location(vars(module).get("__file__"), folders)
            name = name.rpartition(".")[0]

    def _with_source(self, code: CodeType) -> CodeType:
        """A cell is named as the notebook shows it, not by the file that its kernel makes up."""
        name = code.co_filename
        if name not in linecache.cache:
            return code
        ipython = sys.modules.get("IPython")
        shell = ipython and ipython.get_ipython()
        if label := shell and shell.compile.format_code_name(name):
            code = _renamed(code, " ".join(label))
        if label or not os.path.exists(name):
            self.sources[code.co_filename] = linecache.getlines(name)
        return code


class _CallPickler(_Pickler):
    def __init__(self) -> None:
        super().__init__()
        self.classes: list[tuple[int, type]] = []
        self.main: dict[str, object] = {}

    def _by_value(self, value: Any, reduced: Any) -> Any:
        if vars(sys.modules["__main__"]).get(name := _name_of(value)) is value:
            self.main[name] = value
        if _is_whole_class(value, reduced):
            _sent[id(value)] = value
            self.classes.append((id(value), value))
        return reduced


class _AnswerPickler(_Pickler):
    """cloudpickle would replace the methods of a caller's class by copies, with other globals."""

    def _by_value(self, value: Any, reduced: Any) -> Any:
        if id(value) in _of_call:
            return _class_sent_as, (_of_call[id(value)][0],)
        if not _is_whole_class(value, reduced):
            return reduced
        make, arguments, state, _, _, fill = reduced  # the caller may have it, or not any more
        return make, arguments, (fill, state), None, None, _fill_unless_sent


def _is_in_band(others: list[pickle.PickleBuffer], buffer: pickle.PickleBuffer) -> bool:
    if buffer.raw().nbytes < _OUT_OF_BAND_NBYTES:
        return True
    others.append(buffer)
    return False


def _is_whole_class(value: object, reduced: Any) -> bool:
    """Whether it is to be made empty and then filled."""
    return isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2


def _completed(kind: Any, reduced: Any) -> Any:
    """With what cloudpickle leaves out: slots, and an enum's aliases and members' attributes."""
    make, arguments, state, _, _, fill = reduced
    if issubclass(kind, enum.Enum):
        _, _, _, values, *_ = arguments
        values.clear()
        attributes = {}
        for name, member in kind.__members__.items():
            values[name], attributes[name] = member._value_, vars(member)
            state[0].pop(name, None)
        return make, arguments, (fill, state, attributes), None, None, _fill_enum
    if "__slots__" in vars(kind) and not issubclass(kind, tuple):  # NamedTuple adds its own
        _, _, _, namespace, *_ = arguments
        namespace["__slots__"] = vars(kind)["__slots__"]
    return reduced


def _fill_enum(kind: type[enum.Enum], filling: tuple[_Fill, Any, dict[str, Any]]) -> None:
    fill, state, attributes = filling
    fill(kind, state)
    for name, member in kind.__members__.items():
        vars(member).update(attributes[name])


def _name_of(value: object) -> str:
    return getattr(value, "__qualname__", "")


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _fill_unless_sent(kind: type, filling: tuple[_Fill, Any]) -> None:
    if id(kind) not in _sent:
        fill, state = filling
        fill(kind, state)


def _renamed(code: CodeType, file: str) -> CodeType:
    inner = (_renamed(each, file) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(inner))


def _class_sent_as(number: int) -> type:
    return _sent[number]


def _reduce_array(array: Any) -> Any:
    """NumPy's own pickle keeps an array read-only, and makes several copies of views and dates."""
    order: Any = "F" if array.flags.f_contiguous else "C"
    memory = pickle.PickleBuffer(np.asarray(array, order=order).ravel(order).view(np.uint8).data)
    return _array, (memory, array.shape, array.dtype, order)


def _array(memory: Any, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
    """A read-only buffer comes as `bytes`, or as a read-only view of the link's own memory."""
    if isinstance(memory, bytes):
        memory = bytearray(memory)
    elif isinstance(memory, memoryview):
        memory = memory.obj
    return np.ndarray(shape, dtype, memory, order=order)
