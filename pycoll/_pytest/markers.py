"""What a test's markers and the options ask for: how many ranks, how long, how slow."""

from __future__ import annotations

import math
import os
import sys
from typing import Any, NamedTuple

import pytest

import pycoll
from pycoll._system import platform

PARAMETER = "_pycoll_ranks"
WORKER_VARIABLE = "_PYCOLL_PYTEST_FOLDER"  # marks a process as one of a test's ranks
DEFAULT_SECONDS = 120
_SHAKE_JITTER = "5ms"  # unless the test's timing has its own
count_key = pytest.StashKey[int]()  # on the copies of a unittest method
pytest_timeout_key = pytest.StashKey[float]()
own_launcher_key = pytest.StashKey[bool]()
first_path_key = pytest.StashKey[list[str]]()  # `sys.path`, before any conftest or test was found


class MarkerError(Exception):
    """It fails the test that has the marker, and no other."""


class Unset(str):
    """An ini option's default, as against the same value written by the user."""


class Attempt(NamedTuple):
    """One run of a test. `timing` is a config string."""

    seed: int | None
    timing: str | None


def under_own_launcher(config: pytest.Config) -> bool:
    """Whether the user started this session as one rank of a job."""
    if own_launcher_key not in config.stash:
        found = (platform.launched_size() or 1) > 1
        if not found and with_mpi(config):
            from mpi4py import MPI  # some launchers set no variable that we know

            found = platform.launched_rank() is not None or MPI.COMM_WORLD.size > 1
        config.stash[own_launcher_key] = found
    return config.stash[own_launcher_key]


def with_mpi(config: pytest.Config) -> bool:
    """Whether pytest-mpi's options ask for ranks. A suite may have its own of the same name."""
    if "pytest_mpi" not in sys.modules:
        return False
    return bool(config.getoption("--with-mpi", False) or config.getoption("--only-mpi", False))


def counts_in(marker: pytest.Mark) -> list[int]:
    counts = [
        n for arg in marker.args for n in (arg if isinstance(arg, list | tuple | range) else [arg])
    ]
    if not counts or not all(map(_is_count, counts)) or {*marker.kwargs} - {"timeout"}:
        raise MarkerError(
            "write ranks(2, 3, timeout=60) with positive counts, "
            f"not ranks with {marker.args} and {marker.kwargs}"
        )
    return counts


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def is_adopted(item: pytest.Item) -> bool:
    """Whether a test that we run was written for another plugin: pytest-mpi or mpi-pytest."""
    return item.get_closest_marker("ranks") is None


def ranks_of(item: pytest.Item) -> int | None:
    """How many ranks we run the test on: `None` if it is not ours, 0 if its marker is wrong."""
    try:
        return checked_ranks_of(item)
    except MarkerError:
        return 0


def checked_ranks_of(item: pytest.Item) -> int | None:
    marker = item.get_closest_marker("ranks")
    if marker is None:
        count = _pytest_mpi_count(item) or _mpi_pytest_count(item)
        return count if count and not under_own_launcher(item.config) else None
    if count := _parameters(item).get(PARAMETER) or item.stash.get(count_key, None):
        return int(count)
    counts = counts_in(marker)
    if len(counts) > 1:
        raise MarkerError(
            f"on one parameter, or added by a hook, `ranks` takes one count, not {counts}"
        )
    return counts[0]


def _parameters(item: pytest.Item) -> dict[str, Any]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}


def _pytest_mpi_count(item: pytest.Item) -> int | None:
    if not with_mpi(item.config):
        return None
    markers = [marker for marker in item.iter_markers() if marker.name in ("mpi", "mpi_xfail")]
    if not markers or any("ranks" in m.kwargs for m in markers):  # that is pytest-isolate-mpi's
        return None
    least = [marker.kwargs.get("min_size") or 0 for marker in markers]
    if not all(isinstance(size, int) for size in least):
        raise MarkerError(f"the `min_size` of the `mpi` marker must be an integer, not {least}")
    return int(item.config.getoption("--mpi-ranks") or max(2, *least))


def _mpi_pytest_count(item: pytest.Item) -> int | None:
    if not item.config.getoption("--launch-parallel") or not item.get_closest_marker("parallel"):
        return None
    # mpi-pytest has read its own marker, and labels each test with the count that it found.
    labels = (m.name for m in item.iter_markers() if m.name.startswith("parallel["))
    counts = (label.removeprefix("parallel[").removesuffix("]") for label in labels)
    return next((int(count) for count in counts if count.isdecimal() and count != "1"), None)


def seconds_of(item: pytest.Item) -> float:
    """The test's time limit: the shorter of ours and pytest-timeout's, where either is set."""
    marker, config = item.get_closest_marker("ranks"), item.config
    ours = (
        (marker and marker.kwargs.get("timeout"))
        or config.getoption("--ranks-timeout")
        or config.getini("ranks_timeout")
    )
    theirs = item.stash.get(pytest_timeout_key, None)
    limits = [given for given in (ours, theirs) if given and not isinstance(given, Unset)]
    try:
        seconds = min(map(float, limits), default=DEFAULT_SECONDS)
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise MarkerError(f"a test's timeout must be a positive number of seconds, not {ours!r}")
    return seconds


def is_timed(item: pytest.Item) -> bool:
    return _seeds(item.config) != [None] or _timing_marker(item) is not None


def _seeds(config: pytest.Config) -> list[int | None]:
    chosen = config.getoption("--shake-seed")
    return [None, *range(1, config.getoption("--shake") + 1)] if chosen is None else [chosen]


def _timing_marker(item: pytest.Item) -> pytest.Mark | None:
    marker = item.get_closest_marker("timing")
    # In a suite that was not written for us, a bare `timing` is a label of its own.
    return None if marker and is_adopted(item) and not marker.args else marker


def attempts_of(item: pytest.Item) -> list[Attempt]:
    if not is_timed(item):
        return [Attempt(None, None)]
    from pycoll.timing.timing import as_timing

    marker = _timing_marker(item)
    if marker and len(marker.args) != 1:
        raise MarkerError(f'write timing("latency:1ms"), not timing with {marker.args}')
    given = marker.args[0] if marker else os.environ.get("PYCOLL_TIMING")
    try:
        timing = str(as_timing(given)) if given else ""
    except pycoll.ConfigError as error:
        raise MarkerError(f"timing: {error}") from None
    return [
        Attempt(seed, timing if marker else None)
        if seed is None
        else Attempt(seed, f"jitter:{_SHAKE_JITTER} {timing} seed:{seed}")
        for seed in _seeds(item.config)
    ]
