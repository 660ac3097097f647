# mypy: no-warn-return-any
"""The flight recorder: it numbers a rank's calls and keeps the last of them.

Each call's signature is hashed into a running digest, and every message carries its call's digest.
So a message is accepted only if its writer has made exactly the same calls, this one and all before
it. The log is one flat buffer, since a rank's neighbours read it from shared memory when that rank
is too busy to answer.
"""

from __future__ import annotations

import functools
import hashlib
from typing import NamedTuple

from pycoll._system import stacks
from pycoll._util import ndarrays as nd
from pycoll._util.ndarrays import Array, Words
from pycoll._util.text import at_site

# In words: a head, the entries, the texts, the sites. An entry is a digest, the call's kind, the
# index of its site with its traits and its number of dimensions, and the lengths of the first few.
# A text is a kind, then the template of the call's description, in which `_GAP` stands for the
# shape. A site is as `stacks.site` gives it.
ENTRIES = _ENTRIES = 1024  # compiled, the second is a C variable that Python cannot see
_COUNT, _DIGEST, _FORGOTTEN, _ENTRIES_AT = 0, 1, 2, 8
ENTRY_WORDS, _DIMS_AT, _MAX_NDIM = 8, 3, 5
_TEXTS_AT, _TEXTS, _TEXT_WORDS = _ENTRIES_AT + ENTRIES * ENTRY_WORDS, 256, 32
_SITES_AT, _SITES, _SITE_WORDS, _SITE_SHIFT = _TEXTS_AT + _TEXTS * _TEXT_WORDS, 256, 8, 16
HEAD_NBYTES, NBYTES = 8 * _ENTRIES_AT, 8 * (_SITES_AT + _SITES * _SITE_WORDS)
# Bytes that a rank sets: once it has the communicator, and if it would keep its engine for another.
OPENED_AT, KEPT_AT = HEAD_NBYTES - 1, HEAD_NBYTES - 2
_GAP = "\x01"
_MULTIPLIER, _MASK = 0x9E3779B97F4A7C15, (1 << 63) - 1

# Traits. No rank can finish a call that needs everyone before all have come.
CLOSES, NEEDS_EVERYONE, _REFUSED = 1, 2, 4
_MAY_LEAVE_EARLY = ("scatter", "gather", "bcast", "reduce", "scan", "exscan", "cumsum")
_AMONG_NEIGHBOURS = ("halo", "forward", "reverse")
# Every call, for logs that hold only numbers. Stored parts of traces rely on this order.
NAMES = (
    *("scatter", "gather", "allgather", "bcast", "reduce", "allreduce", "scan", "exscan"),
    *("reduce_scatter", "alltoall", "barrier", "offset", "cumsum", "argmin", "argmax"),
    *("bcast_object", "scatter_object", "gather_object", "allgather_object"),
    *("split", "dup", "close", "guard", "end of guard", "window", "end of window"),
    *("trace", "end of trace", "halo", "alltoall_object"),
    *("reduce_object", "allreduce_object", "scan_object", "exscan_object"),
    *("end of split", "end of dup", "ghosts", "forward", "reverse"),
    *("neighbor_allgather", "neighbor_alltoall", "create", "fence", "file_change", "file_transfer"),
    *("exchange", "exchange_object", "share", "sum"),
)
_guards = 0


def count_guard() -> int:
    """This process enters a guard. Its messages and calls carry this count, or a higher one."""
    global _guards
    _guards += 1
    return _guards


def guards_entered() -> int:
    return _guards


class Entry(NamedTuple):
    """One call of one rank. `digest` covers it and every call before it."""

    number: int
    digest: int
    text: str
    traits: int = 0
    site: str = ""

    def __str__(self) -> str:
        return at_site(self.text, self.site)

    @property
    def is_absence(self) -> bool:
        """Whether the rank closed the communicator or refused the call, and so took no part."""
        return bool(self.traits & (CLOSES | _REFUSED))


def mix(digest: int, word: int) -> int:
    mixed = (digest ^ word) * _MULTIPLIER & _MASK
    return mixed ^ mixed >> 32


class Signature:
    """All that ranks must agree on in a call, but for its array's shape."""

    def __init__(self, name: str, identity: str, template: str, traits: int) -> None:
        self.name, self.traits, self.name_index = name, traits, NAMES.index(name)
        self.has_shape = _GAP in template
        hashed = hashlib.blake2b(identity.encode(errors="replace"), digest_size=8).digest()
        self.kind = int.from_bytes(hashed) >> 1
        self.seed = -1  # if set, the digest covers this in place of the kind and the shape
        text = template.encode(errors="replace")[: 8 * _TEXT_WORDS - 9]
        self.template = text + bytes(8 - len(text) % 8)


@functools.lru_cache(maxsize=1024)
def sign(name: str, dtype: object = None, details: str = "", ragged: bool = False) -> Signature:
    """A ragged axis is left out of the shape, and shown first, as a star."""
    array = "" if dtype is None else f"{dtype}[{'*, ' * ragged}{_GAP}]"
    template = f"{name}({', '.join(filter(None, (array, details)))})"
    traits = CLOSES if name == "close" else 0
    if name.removesuffix("_object") not in (*_MAY_LEAVE_EARLY, *_AMONG_NEIGHBOURS, "guard"):
        traits |= NEEDS_EVERYONE
    return Signature(name, template, template, traits)


def loosened(signature: Signature, seed: Signature) -> Signature:
    """It is shown like `signature`, but matches any call with the same `seed`."""
    template = signature.template.rstrip(b"\0").decode(errors="replace")
    loose = Signature(signature.name, template, template, signature.traits)
    loose.seed = seed.kind
    return loose


def qualified(signature: Signature, words: str) -> Signature:
    """The same call, with more that ranks must agree on."""
    template = signature.template.rstrip(b"\0").decode(errors="replace")
    identity = f"{signature.kind} {words}"
    return Signature(signature.name, identity, f"{template} with {words}", signature.traits)


def refusal(name: str, error: BaseException) -> Signature:
    """All refusals hash alike, so ranks that all make a mistake stay in step."""
    return Signature(name, "refused", f"refused {name}: {type(error).__name__}: {error}", _REFUSED)


def describe(signature: Signature, array: Array | None, omitted: int, entry: Words) -> None:
    """Write an entry, with the call's own hash where the digest will be."""
    hashed, ndim = signature.kind, 0
    if array is not None:
        dims = nd.dims(array)
        for axis in range(nd.ndim(array)):
            if not omitted >> axis & 1:
                hashed = mix(hashed, dims[axis])
                if ndim < _MAX_NDIM:
                    entry[_DIMS_AT + ndim] = dims[axis]
                ndim += 1
    entry[0] = hashed ^ ndim if signature.seed < 0 else signature.seed
    entry[1], entry[2] = signature.kind, signature.traits << 8 | ndim


class CallLog:
    def __init__(self, memory: Array | None = None) -> None:
        self._memory = nd.zero_words(NBYTES // 8) if memory is None else memory
        self._words, self._next = nd.words(self._memory, 0), nd.zero_words(ENTRY_WORDS)
        self.guards = _guards  # how many had been entered when it last changed

    @property
    def count(self) -> int:
        return self.last()

    @property
    def digest(self) -> int:
        return self._words[_DIGEST]

    def last(self) -> int:
        """The number of the last call."""
        return self._words[_COUNT]

    def append(self, signature: Signature, array: Array | None, omitted: int) -> int:
        """Returns the new digest. `omitted` has a bit for each axis whose length may differ."""
        entry = nd.words(self._next, 0)
        describe(signature, array, omitted, entry)
        return self.commit(signature, entry)

    def commit(self, signature: Signature, entry: Words) -> int:
        """Append a call as `describe` has written it down."""
        words, kind, site = self._words, signature.kind, stacks.site()
        number = words[_COUNT] + 1
        at = _ENTRIES_AT + (number & _ENTRIES - 1) * ENTRY_WORDS
        nd.copy_line(words, at, entry)
        words[at] = words[_DIGEST] = digest = mix(words[_DIGEST], entry[0])
        words[at + 2] = entry[2] | site[0] << _SITE_SHIFT
        at = _SITES_AT + (site[0] & _SITES - 1) * _SITE_WORDS
        if words[at] != site[0]:
            nd.copy_line(words, at, site)
        at = _TEXTS_AT + (kind & _TEXTS - 1) * _TEXT_WORDS
        if words[at] != kind or signature.traits & _REFUSED:
            self._write_text(signature, at)
        words[_COUNT], self.guards = number, _guards
        return digest

    def _write_text(self, signature: Signature, at: int) -> None:
        nd.write_bytes(self._words, at + 1, signature.template)
        self._words[at] = signature.kind

    def label(self, number: int, into: Words, first: int, is_whole: bool) -> int:
        """Write down a call for `entry_of`. Returns how many words that took: 0 if it is gone.

        Unless it `is_whole`, the texts of its site and signature are left out.
        """
        words = self._words
        if not max(words[_COUNT] - _ENTRIES, words[_FORGOTTEN]) < number <= words[_COUNT]:
            return 0
        into[first], at = number, _ENTRIES_AT + (number & _ENTRIES - 1) * ENTRY_WORDS
        for index in range(ENTRY_WORDS):
            into[first + 1 + index] = words[at + index]
        if not is_whole:
            return 1 + ENTRY_WORDS
        kind, site, count = words[at + 1], words[at + 2] >> _SITE_SHIFT, ENTRY_WORDS + _SITE_WORDS
        at = _SITES_AT + (site & _SITES - 1) * _SITE_WORDS
        for index in range(1, _SITE_WORDS):
            into[first + ENTRY_WORDS + index] = words[at + index] if words[at] == site else 0
        at = _TEXTS_AT + (kind & _TEXTS - 1) * _TEXT_WORDS
        for index in range(1, _TEXT_WORDS if words[at] == kind else 0):
            word = into[first + count] = words[at + index]
            count += 1
            if not (word & 255 and word >> 56):  # the text has ended, in either byte order
                break
        return count

    def site_of(self, number: int) -> int:
        """Its index in `stacks.texts`, or 0 if the call is gone."""
        at = _ENTRIES_AT + (number & _ENTRIES - 1) * ENTRY_WORDS
        return self._words[at + 2] >> _SITE_SHIFT if number > self.last() - _ENTRIES else 0

    def entry(self, number: int) -> Entry | None:
        room = nd.zero_words(ENTRY_WORDS + _SITE_WORDS + _TEXT_WORDS)
        count = self.label(number, nd.words(room, 0), 0, True)
        return entry_of(room[:count].tobytes())

    def recent(self, how_many: int) -> list[Entry]:
        numbers = range(max(self.count - how_many, 0) + 1, self.count + 1)
        return list(filter(None, map(self.entry, numbers)))

    def close(self) -> None:
        """Let go of its memory."""
        self._memory = nd.zero_words(HEAD_NBYTES // 8)
        self._words = nd.words(self._memory, 0)

    def restart(self, count: int) -> None:
        """Begin afresh after call `count`, as all ranks do when they recover together."""
        self._words[_FORGOTTEN] = self._words[_DIGEST] = self._words[_COUNT] = count
        self.guards = _guards


def entry_of(label: bytes) -> Entry | None:
    if not label:
        return None
    head_nbytes = 8 * (1 + ENTRY_WORDS)
    number, digest, _, packed, *dims = memoryview(label[:head_nbytes]).cast("q").tolist()
    text_at = head_nbytes + 8 * (_SITE_WORDS - 1)
    site = label[head_nbytes:text_at].partition(b"\0")[0].decode(errors="replace")
    template = label[text_at:].partition(b"\0")[0].decode(errors="replace")
    ndim = packed & 255
    shape = ", ".join([*map(str, dims[:ndim]), *["..."] * (ndim > _MAX_NDIM)])
    text = template.replace(_GAP, shape).replace("[*, ]", "[*]")
    return Entry(
        number, digest, text or "a call that is no longer on record", packed >> 8 & 255, site
    )
