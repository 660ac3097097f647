"""What pycoll keeps in the container: a choice for each case, and where it was measured."""

from __future__ import annotations

import json
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from pycoll._system import platform
from pycoll._tuning import container
from pycoll._tuning.container import Entry
from pycoll._util.files import replacing
from pycoll.collectives.registry import find
from pycoll.collectives.schedule import Hosts
from pycoll.collectives.selection import Topology, Tuned
from pycoll.errors import ConfigError

VERSION = 1
_ABOUT = -1  # the id of the entry that describes the file
# Stored files hold these positions, so the two lists only ever grow at their ends.
_COLLECTIVES = (
    "scatter",
    "gather",
    "allgather",
    "bcast",
    "reduce",
    "allreduce",
    "scan",
    "exscan",
    "reduce_scatter",
    "alltoall",
    "barrier",
)
_TRANSPORTS = ("shm", "mpi", "auto")
_TILING = struct.Struct("<QI")  # slice size and window; the algorithm's name follows
_SLICES = range(64, (1 << 40) + 1)  # a gather's slice holds a piece from every rank
_WINDOWS = range(1, 17)


def this_machine() -> str:
    return f"{platform.processor()}, {os.cpu_count()} cores"


@dataclass(frozen=True)
class Table:
    machine: str
    transport: str
    hosts: Hosts
    choices: dict[tuple[str, int], Tuned]  # by collective and size class

    @property
    def layout(self) -> str:
        return _layout(self.transport, self.hosts)

    def choices_for(self, topology: Topology) -> dict[tuple[str, int], Tuned]:
        fits = (self.transport, self.hosts) == (topology.transport, topology.hosts)
        return self.choices if fits else {}

    def caveat(self, topology: Topology) -> str | None:
        """Why the table may not be right for this job."""
        if self.choices and not self.choices_for(topology):
            here = _layout(topology.transport, topology.hosts)
            return f"was made for {self.layout}, not {here}, so it is not used"
        if self.choices and self.machine != this_machine():
            return f"was made on another machine ({self.machine}); run `pycoll tune` again"
        return None

    def encode(self) -> bytes:
        if not self.choices:
            return container.encode({})
        entries = {}
        for (collective, size_class), (name, slice_nbytes, window) in self.choices.items():
            plan = find(collective, name).plan(0, self.hosts)
            entries[self._id(_COLLECTIVES.index(collective), size_class)] = Entry(
                tiling_key=zlib.crc32(name.encode()),
                block_dim=self.hosts.size,
                workspaces=(slice_nbytes,) * plan.scratch_buffers,
                data=_TILING.pack(slice_nbytes, window) + name.encode(),
            )
        about = {"format": "pycoll-tuning", "version": VERSION, "machine": self.machine}
        about |= {"transport": self.transport, "hosts": self.hosts.of}
        entries[_ABOUT] = Entry(data=json.dumps(about).encode())
        entries[_ABOUT] = entries[_ABOUT]._replace(tiling_key=_checksum(entries))
        return container.encode(entries)

    def _id(self, collective: int, size_class: int) -> int:
        return (
            self.hosts.size << 24
            | _TRANSPORTS.index(self.transport) << 16
            | collective << 8
            | size_class
        )

    @classmethod
    def decode(cls, data: bytes) -> Table:
        entries = container.decode(data)
        if not entries:
            return cls("", "shm", Hosts.one(1), {})
        if _ABOUT not in entries:
            raise ConfigError(
                "it has no entry that describes it, so `pycoll tune` did not write it"
            )
        if entries[_ABOUT].tiling_key != _checksum(entries):
            raise ConfigError("it is damaged: its checksum is wrong")
        try:
            about = json.loads(entries.pop(_ABOUT).data)
            if about["version"] != VERSION:
                raise ConfigError(f"this pycoll reads version {VERSION}, not {about['version']}")
            table = cls(str(about["machine"]), about["transport"], Hosts(tuple(about["hosts"])), {})
            for case, entry in entries.items():
                collective, size_class = case >> 8 & 255, case & 255
                slice_nbytes, window = _TILING.unpack_from(entry.data)
                valid = slice_nbytes in _SLICES and window in _WINDOWS
                if not valid or case != table._id(collective, size_class):
                    raise ConfigError(f"the entry with id {case:#x} is out of range")
                name = find(_COLLECTIVES[collective], entry.data[_TILING.size :].decode()).name
                table.choices[_COLLECTIVES[collective], size_class] = Tuned(
                    name, slice_nbytes, window
                )
        except ConfigError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError, struct.error) as error:
            raise ConfigError(f"its entries are not pycoll's ({error!r})") from None
        return table

    def save(self, path: Path) -> None:
        with replacing(path, binary=True) as file:
            file.write(self.encode())

    @classmethod
    def load(cls, path: str | Path) -> Table:
        try:
            with open(path, "rb") as file:
                return cls.decode(file.read(container.MAX_NBYTES + 1))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ConfigError(f"tuning file {path}: {cause}") from None


def _checksum(entries: dict[int, Entry]) -> int:
    return zlib.crc32(container.encode(entries | {_ABOUT: entries[_ABOUT]._replace(tiling_key=0)}))


def _layout(transport: str, hosts: Hosts) -> str:
    counts = "+".join(str(len(ranks)) for ranks in hosts.members)
    return f"{counts} ranks{'' if hosts.consecutive else ' (interleaved)'} over {transport}"
