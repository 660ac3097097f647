"""Putting the layer between the program and the MPI that mpi4py uses, before either is loaded."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import os
import sys

from pycoll._pmpi import abi
from pycoll.errors import Error
from pycoll.transport.mpi.library import HOW_TO_GET_MPI


class UnwatchableError(Error):
    """The layer cannot be used here."""


class _Place(ctypes.Structure):
    """What `dladdr` fills in."""

    _fields_ = (("path", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def _address(function: object) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]


def _open_mpi_library() -> ctypes.CDLL:
    """The one that mpi4py's extension links. That is let go again, or it would be bound to MPI."""
    try:
        spec = importlib.util.find_spec("mpi4py.MPI")
        extension = ctypes.CDLL(spec.origin if spec else "mpi4py.MPI")
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnwatchableError(f"mpi4py found no MPI library ({cause}). {HOW_TO_GET_MPI}") from None
    loader, place = ctypes.CDLL("libdl.so.2"), _Place()
    try:
        if not hasattr(extension, "PMPI_Init"):
            raise UnwatchableError("this MPI has no profiling interface")
        loader.dladdr(extension.PMPI_Init, ctypes.byref(place))
        return ctypes.CDLL(os.fsdecode(place.path))
    finally:
        loader.dlclose(ctypes.c_void_p(extension._handle))


@functools.cache
def load() -> None:
    """From now on, whatever is loaded calls MPI through the layer. Raises `UnwatchableError`."""
    try:
        layer = importlib.import_module("pycoll._pmpi.layer")
    except ImportError:
        raise UnwatchableError("pycoll was installed without its compiled core") from None
    if not layer.IS_SUPPORTED:
        raise UnwatchableError("it takes Linux with glibc, on x86-64 or AArch64")
    if "mpi4py.MPI" in sys.modules:
        raise UnwatchableError("mpi4py.MPI was imported before the program began")
    library = _open_mpi_library()
    version = abi.version_of(library)
    if (constants := abi.constants_of(library)) is None:
        raise UnwatchableError(
            f'the MPI "{version}" is not known. Open MPI 3 to 5 is, and so are MPICH and those '
            "that share its binary interface, such as Intel MPI and MVAPICH"
        )
    if missing := layer.bind(library._handle, constants):
        raise UnwatchableError(f"{version} has no {missing}")
    ours = ctypes.CDLL(layer.__file__, ctypes.RTLD_GLOBAL)
    if _address(ctypes.CDLL(None).MPI_Barrier) != _address(ours.MPI_Barrier):
        raise UnwatchableError("MPI, or another tool for it, was loaded first, as by LD_PRELOAD")


def is_loaded() -> bool:
    return load.cache_info().currsize > 0
