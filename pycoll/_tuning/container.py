"""The tiling-data container of Huawei's CANN graph engine. docs/formats.md has the layout."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from pycoll._util.text import format_nbytes
from pycoll.errors import ConfigError

MAGIC = 0xDD776EFE
VERSION = 2  # version 1 has the same bytes
MAX_NBYTES = 16 << 20
_HEADER = struct.Struct("<III")
_RECORD = struct.Struct("<BI")
_RUN_INFO = struct.Struct("<QQI?3xiIII12x4x")
_TYPES = ("run info", "tiling data", "ids")


class Entry(NamedTuple):
    tiling_key: int = 0
    block_dim: int = 0
    clear_atomic: bool = False
    tiling_cond: int = 0
    schedule_mode: int = 0
    local_memory_size: int = 0
    workspaces: tuple[int, ...] = ()
    data: bytes = b""


def encode(table: Mapping[int, Entry]) -> bytes:
    """Equal entries are stored once. The same table always gives the same bytes."""
    sharing: dict[Entry, list[int]] = {}
    for case in sorted(table):
        sharing.setdefault(table[case], []).append(case)
    body = bytearray()
    for entry, cases in sharing.items():
        run_info = _RUN_INFO.pack(
            *(entry.tiling_key, len(entry.data), entry.block_dim, entry.clear_atomic),
            *(
                entry.tiling_cond,
                entry.schedule_mode,
                len(entry.workspaces),
                entry.local_memory_size,
            ),
        )
        values = (run_info + _pack(entry.workspaces), entry.data, _pack(tuple(cases)))
        for kind, value in enumerate(values):
            body += _RECORD.pack(kind, len(value)) + value
    return _HEADER.pack(MAGIC, VERSION, len(body)) + body


def _pack(numbers: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def _unpack(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}q", data)


def _damage(offset: int, cause: str) -> ConfigError:
    return ConfigError(f"at offset {offset}: {cause}")


def decode(data: bytes) -> dict[int, Entry]:
    """Entries by id. Raises `ConfigError` with the offset and the cause."""
    if len(data) > MAX_NBYTES:
        raise _damage(MAX_NBYTES, f"a tuning file may be at most {format_nbytes(MAX_NBYTES)} long")
    if len(data) < _HEADER.size:
        raise _damage(len(data), "the file is cut short in its header")
    magic, version, length = _HEADER.unpack_from(data)
    if magic != MAGIC:
        raise _damage(0, f"the magic is {magic:#010x}, not {MAGIC:#010x}: this is no tuning file")
    if version not in (1, VERSION):
        raise _damage(4, f"version {version} is unknown")
    end = _HEADER.size + length
    if len(data) != end:
        what = "is cut short" if len(data) < end else "has trailing bytes"
        raise _damage(min(len(data), end), f"the file {what}: it should be {end} bytes long")

    table: dict[int, Entry] = {}
    at = _HEADER.size
    while at < end:
        starts, values = [], []
        for kind in range(len(_TYPES)):
            starts.append(at)
            values.append(_record(data, at, kind))
            at += _RECORD.size + len(values[-1])
        entry = _entry(starts, *values)
        for case in _unpack(values[2]):
            table.setdefault(case, entry)
    return table


def _record(data: bytes, at: int, expected: int) -> bytes:
    if at + _RECORD.size > len(data):
        raise _damage(at, f"an entry is cut short before its {_TYPES[expected]}")
    kind, length = _RECORD.unpack_from(data, at)
    if kind >= len(_TYPES):
        raise _damage(at, f"record type {kind} is unknown")
    if kind != expected:
        raise _damage(
            at, f"records are out of order: {_TYPES[kind]} where {_TYPES[expected]} belongs"
        )
    value = data[at + _RECORD.size : at + _RECORD.size + length]
    if len(value) < length:
        raise _damage(at, f"a record of {length} bytes is cut short")
    return value


def _entry(starts: list[int], run_info: bytes, tiling: bytes, ids: bytes) -> Entry:
    if len(run_info) < _RUN_INFO.size:
        raise _damage(starts[0], f"run info of {len(run_info)} bytes is too short")
    key, size, block_dim, clear, cond, mode, count, local = _RUN_INFO.unpack_from(run_info)
    if len(run_info) != _RUN_INFO.size + 8 * count:
        raise _damage(
            starts[0], f"{len(run_info)} bytes of run info disagree with workspace_num {count}"
        )
    if len(tiling) != size:
        raise _damage(
            starts[1], f"{len(tiling)} bytes of tiling data disagree with tiling_size {size}"
        )
    if not ids:
        raise _damage(starts[2], "an entry has no ids")
    if len(ids) % 8:
        raise _damage(starts[2], f"an id list of {len(ids)} bytes is no multiple of 8")
    return Entry(
        key, block_dim, clear, cond, mode, local, _unpack(run_info[_RUN_INFO.size :]), tiling
    )
