"""Pickling a pool's functions, arguments and results, for a process that has another `__main__`."""

from __future__ import annotations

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

_OUT_OF_BAND_NBYTES = (
    64 << 10
)  # a shorter buffer is copied in less time than it takes to send alone

# The classes that a caller has sent, by their ids there. They come back as those ids: cloudpickle
# would replace the methods of the caller's class by copies, with globals of their own.
_sent: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


class _Location(NamedTuple):
    file: str | None
    folders: list[str] | None  # of a package


class Pickled(NamedTuple):
    data: pickle.PickleBuffer | bytes
    buffers: list[pickle.PickleBuffer]
    modules: dict[str, _Location]  # that it names
    sources: dict[str, list[str]]  # of its code that is in no file, such as a notebook's cells


def dump(value: object) -> Pickled:
    """Long arrays are not copied, so they must not change until this has been sent."""
    buffers: list[pickle.PickleBuffer] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_NBYTES:
            return True
        buffers.append(buffer)
        return False

    pickler = _Pickler(file := io.BytesIO(), is_in_band)
    pickler.dump((value, pickler.classes))  # in this order, since the first fills the second
    data = file.getvalue()
    whole = data if len(data) < _OUT_OF_BAND_NBYTES else pickle.PickleBuffer(data)
    return Pickled(whole, buffers, pickler.modules, pickler.sources)


def load(pickled: Pickled) -> Any:
    for name, lines in pickled.sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    _finder.locations.update(pickled.modules)
    value, classes = pickle.loads(pickled.data, buffers=pickled.buffers)
    _received.update((number, kind) for number, kind in classes if _sent.get(number) is not kind)
    return value


def find_modules_as_sender() -> None:
    """Those that are not on its path too, as pytest's `--import-mode=importlib` leaves tests."""
    sys.meta_path.append(_finder)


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
    def __init__(self, file: io.BytesIO, in_band: Callable[[pickle.PickleBuffer], bool]) -> None:
        super().__init__(file, 5, in_band)
        self.classes: list[tuple[int, type]] = []
        self.modules: dict[str, _Location] = {}
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject and value.itemsize:
            return _reduce_array(value)
        if kind is CodeType:  # cloudpickle would drop the name of its file
            return marshal.loads, (marshal.dumps(self._with_source(value)),)
        if kind is ModuleType:
            self._locate(value.__name__)
        elif kind is FunctionType or issubclass(kind, type):
            self._locate(str(value.__module__))
        reduced = super().reducer_override(value)
        if issubclass(kind, type) and reduced is not NotImplemented:
            for number, received in _received.items():
                if received is value:
                    return _class_sent_as, (number,)
            _sent[id(value)] = value
            self.classes.append((id(value), value))
        return reduced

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
