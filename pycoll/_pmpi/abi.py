"""The sizes and constants of each family of MPI, as their `mpi.h` has them."""

from __future__ import annotations

import ctypes
import re

OPS = ("max", "min", "sum", "prod", "land", "band", "lor", "bor", "lxor", "bxor")
OPS += ("minloc", "maxloc")  # type: ignore[assignment]

_LONGEST_VERSION = 8192
_MPICH: dict[str, object] = {
    "handle_nbytes": 4,
    "status_nbytes": 20,
    "source_at": 8,
    "tag_at": 12,
    "world": 0x44000000,
    "self": 0x44000001,
    "null_comm": 0x04000000,
    "null_request": 0x2C000000,
    "null_type": 0x0C000000,
    "null_op": 0x18000000,
    "null_info": 0x1C000000,
    "byte": 0x4C00010D,
    "uint64": 0x4C00083E,
    "sum": 0x58000003,
    "in_place": -1,
    "ignored_status": 1,
    "any_source": -2,
    "any_tag": -1,
    "no_rank": -1,
    "root": -3,
    "shared_type": 1,
    "graph": 1,
    "cartesian": 2,
    "distributed_graph": 3,
    "ops": [0x58000001 + index for index in range(len(OPS))],
}
_OPEN_MPI: dict[str, object] = {
    "handle_nbytes": 8,
    "status_nbytes": 24,
    "source_at": 0,
    "tag_at": 4,
    "in_place": 1,
    "ignored_status": 0,
    "any_source": -1,
    "any_tag": -1,
    "no_rank": -2,
    "root": -4,
    "shared_type": 0,
    "cartesian": 1,
    "graph": 2,
    "distributed_graph": 3,
}
_OPEN_MPI_SYMBOLS = {
    "world": "mpi_comm_world",
    "self": "mpi_comm_self",
    "null_comm": "mpi_comm_null",
    "null_request": "request_null",
    "null_type": "mpi_datatype_null",
    "null_op": "mpi_op_null",
    "null_info": "mpi_info_null",
    "byte": "mpi_byte",
    "uint64": "mpi_uint64_t",
    "sum": "mpi_op_sum",
}


def version_of(library: ctypes.CDLL) -> str:
    text = ctypes.create_string_buffer(_LONGEST_VERSION)
    library.MPI_Get_library_version(text, ctypes.byref(ctypes.c_int()))
    return " ".join(text.value.decode(errors="replace").partition("\n")[0].split())


def constants_of(library: ctypes.CDLL) -> dict[str, object] | None:
    """`None` for an MPI that is not known. That includes any under the standard ABI of MPI 5."""
    version, major = version_of(library), ctypes.c_int()
    if hasattr(library, "MPI_Abi_get_version"):
        library.MPI_Abi_get_version(ctypes.byref(major), ctypes.byref(ctypes.c_int()))
    if major.value > 0:
        return None
    if re.match(r"Open MPI v[345]\.", version):

        def address(name: str) -> int:
            return ctypes.addressof(ctypes.c_char.in_dll(library, f"ompi_{name}"))

        handles = {role: address(name) for role, name in _OPEN_MPI_SYMBOLS.items()}
        return {**_OPEN_MPI, **handles, "ops": [address(f"mpi_op_{name}") for name in OPS]}
    return _MPICH if re.search(r"MPICH|MVAPICH|Intel\(R\) MPI", version) else None
