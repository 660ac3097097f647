"""Finding, in one process, the test that another process means.

A name is not enough. Each process orders a set in its own way, so `test[pair0]` may stand for
another pair on each rank. A *family* is all the tests that one function gives. Where two processes
have the same parameters in a family, in whatever order, tests are matched by their parameters.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import pytest

_ADDRESS = re.compile(r"\bat 0x[0-9a-f]+")
_DEEPEST = 6
catalog_key: pytest.StashKey[Catalog] = pytest.StashKey()


class Identity(NamedTuple):
    family: tuple[str, str]
    name: str
    digest: str  # of the whole family's parameters, in no order
    place: int  # in the family, sorted by parameters


class Catalog:
    """Every test that this session collected, selected or not."""

    def __init__(self) -> None:
        self._families: dict[tuple[str, str], dict[str, pytest.Item]] = {}
        self._sorted: dict[tuple[str, str], tuple[str, list[pytest.Item]]] = {}
        self._identities: dict[pytest.Item, Identity] = {}
        self._fingerprints: dict[pytest.Item, str] = {}

    def add(self, nodes: Iterable[pytest.Item | pytest.Collector]) -> None:
        for node in nodes:
            if isinstance(node, pytest.Item):
                self._families.setdefault(_family_of(node), {})[node.name] = node

    def items(self) -> list[pytest.Item]:
        return [item for family in self._families.values() for item in family.values()]

    def members(self, family: tuple[str, str]) -> dict[str, pytest.Item]:
        return self._families.get(family, {})

    def fingerprint(self, item: pytest.Item) -> str:
        """A digest of the test's parameters, as they were when it was first asked for."""
        if item not in self._fingerprints:
            callspec = getattr(item, "callspec", None)
            self._fingerprints[item] = _digest(_describe(callspec.params if callspec else {}))
        return self._fingerprints[item]

    def identify(self, item: pytest.Item) -> Identity:
        family = _family_of(item)
        self._sort(family)
        return self._identities[self._families[family][item.name]]

    def find(self, identity: Identity) -> pytest.Item | None:
        digest, members = self._sort(identity.family)
        if digest != identity.digest:
            return self.members(identity.family).get(identity.name)
        return members[identity.place]

    def _sort(self, family: tuple[str, str]) -> tuple[str, list[pytest.Item]]:
        if family not in self._sorted:
            members = sorted(
                self.members(family).values(), key=lambda item: (self.fingerprint(item), item.name)
            )
            digest = _digest(" ".join(map(self.fingerprint, members)))
            self._sorted[family] = digest, members
            for place, item in enumerate(members):
                self._identities[item] = Identity(family, item.name, digest, place)
        return self._sorted[family]


def _family_of(item: pytest.Item) -> tuple[str, str]:
    """Not from the test's own id, which suites and plugins may rewrite, say to add the rank."""
    assert item.parent
    return item.parent.nodeid, getattr(item, "originalname", item.name)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def _describe(value: object, depth: int = 0) -> str:
    """Like `repr`, but with no addresses and with sets in order."""
    if depth > _DEEPEST:
        return "..."
    if isinstance(value, dict):
        return f"dict({', '.join(sorted(_describe(pair, depth) for pair in value.items()))})"
    if isinstance(value, set | frozenset):
        return f"set({', '.join(sorted(_describe(part, depth + 1) for part in value))})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_describe(part, depth + 1) for part in value)}]"
    try:
        text = _ADDRESS.sub("", repr(value))
    except Exception:  # pytest does not mind a parameter whose repr is broken
        text = type(value).__name__
    if code := getattr(value, "__code__", None):
        return f"{text} {code.co_firstlineno}"
    if type(value).__repr__ is object.__repr__:
        return f"{text} {_describe(getattr(value, '__dict__', None), depth + 2)}"
    return text
