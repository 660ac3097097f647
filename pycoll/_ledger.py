"""The flight recorder: it numbers a rank's calls and keeps the last of them.

Each call's signature is hashed into a running digest, and every message carries its call's digest.
So a message is accepted only if its writer has made exactly the same calls, this one and all before
it. The ledger is one flat buffer, since the compiled shortcuts write it too, and since a rank's
neighbours read it from shared memory when that rank is too busy to answer.
"""

from __future__ import annotations

import functools
import hashlib
import struct
from typing import NamedTuple

import numpy as np

from pycoll.transport.signals import Bytes, Entry

# In words. transport/core/caller.pxi has the same layout.
_COUNT, _DIGEST, _FORGOTTEN, _ENTRIES_AT = 0, 1, 2, 8
ENTRIES, _ENTRY_WORDS, _MAX_NDIM = 1024, 8, 5  # an entry: digest, kind, ndim, shape
_TEXTS_AT = _ENTRIES_AT + ENTRIES * _ENTRY_WORDS
_TEXTS, _TEXT_WORDS = 256, 32  # a text: kind, then words with a gap for the shape
NBYTES = 8 * (_TEXTS_AT + _TEXTS * _TEXT_WORDS)
_GAP = "\x01"
_MASK = (1 << 64) - 1
REFUSED = "refused "
# Every call, for logs that hold only numbers. Stored parts of traces rely on this order.
NAMES = (
    *("scatter", "gather", "allgather", "bcast", "reduce", "allreduce", "scan", "exscan"),
    *("reduce_scatter", "alltoall", "barrier", "offset", "cumsum", "argmin", "argmax"),
    *("bcast_object", "scatter_object", "gather_object", "allgather_object"),
    *("split", "dup", "close", "guard", "end of guard", "window", "end of window"),
    *("trace", "end of trace"),
)


def _mix(digest: int, word: int) -> int:
    digest = (digest ^ word) * 0x9E3779B97F4A7C15 & _MASK
    return digest ^ digest >> 32


class Signature(NamedTuple):
    """All that ranks must agree on in a call."""

    name: str
    text: str
    hash: int
    kind: int  # the hash without the shape
    entry: bytes
    template: bytes


@functools.lru_cache(maxsize=1024)
def sign(
    name: str,
    dtype: object = None,
    shape: tuple[int, ...] = (),
    details: str = "",
    ragged: bool = False,
) -> Signature:
    """`shape` leaves out the ragged axis, which is shown first, as a star."""
    gap = _GAP
    if len(shape) > _MAX_NDIM:
        gap, shape = ", ".join(map(str, shape)), ()
    array = "" if dtype is None else f"{dtype}[{'*, ' * ragged}{gap}]"
    template = f"{name}({', '.join(filter(None, (array, details)))})"
    return _signature(name, template, template, shape)


def refusal(name: str, error: BaseException) -> Signature:
    """All refusals hash alike, so ranks that all make a mistake stay in step."""
    return _signature(name, "refused", f"{REFUSED}{name}: {type(error).__name__}: {error}", ())


def name_index(name: str) -> int:
    return NAMES.index(name)


def _signature(name: str, identity: str, template: str, shape: tuple[int, ...]) -> Signature:
    kind_bytes = hashlib.blake2b(identity.encode(), digest_size=8).digest()
    (kind,) = struct.unpack("Q", kind_bytes)
    entry = struct.pack(f"{2 + len(shape)}Q", kind, len(shape), *shape)
    slot = struct.pack(f"8s{8 * _TEXT_WORDS - 8}s", kind_bytes, template.encode(errors="replace"))
    call_hash = functools.reduce(_mix, (len(shape), *shape), kind)
    return Signature(name, _fill(template, shape), call_hash, kind, entry, slot)


def _fill(template: str, shape: tuple[int, ...]) -> str:
    return template.replace(_GAP, ", ".join(map(str, shape))).replace("[*, ]", "[*]")


class Ledger:
    def __init__(self, memory: Bytes | None = None) -> None:
        self._bytes = (np.zeros(NBYTES, np.uint8) if memory is None else memory).data
        self.words = self._bytes.cast("Q")

    @property
    def count(self) -> int:
        """The number of the last call."""
        return self.words[_COUNT]

    def append(self, signature: Signature) -> Entry:
        words = self.words
        number = words[_COUNT] + 1
        at = _ENTRIES_AT + number % ENTRIES * _ENTRY_WORDS
        words[at] = words[_DIGEST] = digest = _mix(words[_DIGEST], signature.hash)
        self._bytes[8 * at + 8 : 8 * at + 8 + len(signature.entry)] = signature.entry
        at = _TEXTS_AT + signature.kind % _TEXTS * _TEXT_WORDS
        self._bytes[8 * at : 8 * (at + _TEXT_WORDS)] = signature.template
        words[_COUNT] = number
        return Entry(number, digest, signature.text)

    def entry(self, number: int) -> Entry | None:
        words, count = self.words, self.count
        if not max(count - ENTRIES, words[_FORGOTTEN]) < number <= count:
            return None
        at = _ENTRIES_AT + number % ENTRIES * _ENTRY_WORDS
        digest, kind, ndim, *shape = words[at : at + _ENTRY_WORDS]
        at = _TEXTS_AT + kind % _TEXTS * _TEXT_WORDS
        if words[at] != kind:
            return Entry(number, digest, "a call that is no longer on record")
        template = bytes(self._bytes[8 * at + 8 : 8 * (at + _TEXT_WORDS)]).rstrip(b"\0")
        return Entry(number, digest, _fill(template.decode(errors="replace"), tuple(shape[:ndim])))

    def recent(self, how_many: int) -> list[Entry]:
        numbers = range(max(self.count - how_many, 0) + 1, self.count + 1)
        return [entry for number in numbers if (entry := self.entry(number))]

    def restart(self, count: int) -> None:
        """Begin afresh after call `count`, as all ranks do when they recover together."""
        self.words[_FORGOTTEN] = self.words[_DIGEST] = self.words[_COUNT] = count
