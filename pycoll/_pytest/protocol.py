"""What ranks are told, and what they tell of a test."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import pytest

from pycoll._pytest.catalog import Identity

T = TypeVar("T")

# Orders. A rank answers each with any number of events, and then `Done`.


class Run(NamedTuple):
    """Run a test. `keep` is the next one's collectors, whose fixtures stay set up.

    Where parameters depend on the number of ranks, the ranks collect tests the session lacks.
    The last test of a family stands for those too: `known` is the names that the session has, and
    `turn` says which of the tests is meant.
    """

    identity: Identity
    adopted: bool
    timing: str | None
    keep: tuple[str, ...]
    known: frozenset[str] | None
    turn: int
    attempt: int | None  # as pytest-rerunfailures counts them
    port: int  # for torch's store


class Settle(NamedTuple):
    """Every rank has finished the test."""


class Leave(NamedTuple):
    """Tear down all fixtures, and exit."""

    after_failure: bool


# Events.


class Began(NamedTuple):
    name: str
    fingerprint: str
    turns: int


class Absent(NamedTuple):
    """This rank did not collect the test."""

    errors: str


class Reported(NamedTuple):
    """A phase or a subtest, as pytest serializes its report."""

    data: dict[str, Any]

    @classmethod
    def of(cls, config: pytest.Config, report: pytest.TestReport) -> Self:
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        return cls(data | {"user_properties": _plain(report.user_properties)})

    @property
    def is_subtest(self) -> bool:
        return "_subtest.context" in self.data

    @property
    def place(self) -> tuple[str, int] | None:
        """The file and line that raised."""
        longrepr = self.data["longrepr"]
        crash = longrepr.get("reprcrash") if isinstance(longrepr, dict) else None
        return (crash["path"], crash["lineno"]) if crash else None


class Warned(NamedTuple):
    """The category is a built-in one, which any process can import."""

    text: str
    category: type[Warning]
    filename: str
    lineno: int

    @classmethod
    def of(cls, warning: warnings.WarningMessage) -> Self:
        given = warning.category
        category = next(
            base for base in given.__mro__ if base.__module__ == "builtins" and base is not object
        )
        lead = "" if category is given else f"{given.__name__}: "
        return cls(f"{lead}{warning.message}", category, warning.filename, warning.lineno)


class SuiteProperty(NamedTuple):
    name: str
    value: str


class Stray(NamedTuple):
    """Something that the test left behind in MPI."""

    text: str


class Exited(NamedTuple):
    """`pytest.exit` was called."""

    reason: str
    status: int | None


class WantsPrompt(NamedTuple):
    pass


class Done(NamedTuple):
    pass


Event = Began | Absent | Reported | Warned | SuiteProperty | Stray | Exited
Tell = Callable[[Event], None]
Message = Event | WantsPrompt | Done | logging.LogRecord


class FailedElsewhere(Exception):
    """Raised so that this rank fails along with another, which has the cause."""


@dataclass
class Outcome:
    """All that is known of one run of a test."""

    events: dict[int, list[Event]] = field(default_factory=dict)
    output: dict[tuple[str, int], str] = field(default_factory=dict)  # by stream and rank
    trouble: str | None = None  # how ranks crashed or hung
    crashed: bool = False

    def of_kind(self, kind: type[T]) -> list[tuple[int, T]]:
        return [
            (rank, event)
            for rank in sorted(self.events)
            for event in self.events[rank]
            if isinstance(event, kind)
        ]


def _plain(value: object) -> object:
    """A property as built-in types, which any process can read."""
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(part) for key, part in value.items()}
    return value if type(value) in (type(None), bool, int, float, str, bytes) else str(value)
