"""A communicator's settings: from its keywords, else the environment, else the defaults."""

from __future__ import annotations

import difflib
import functools
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pycoll._runtime.settings import Settings
from pycoll._util.text import truth_of, unknown
from pycoll._util.warnings import warn
from pycoll.collectives.registry import REDUCTIONS, Order, find
from pycoll.errors import ConfigError


def read_settings(keywords: Mapping[str, Any]) -> Settings:
    """Raises `ConfigError`, naming the keyword or the variable."""
    values = {
        name: value
        for name, parse in _PARSERS.items()
        if (value := setting(name, parse, keywords.get(name))) is not None
    }
    settings = Settings(**values)
    for collective, name in settings.algorithms.items():
        regroups = collective in REDUCTIONS and find(collective, name).order < Order.LEFT
        if settings.ordered and regroups:
            raise ConfigError(
                f"algorithm {collective}={name} does not suit ordered=True: it regroups"
            )
    return settings


class Config(NamedTuple):
    """One rank's settings. A problem with them is raised only once all ranks have heard of it."""

    settings: Settings
    problem: str | None
    pretended_host: int
    own_timing: bool  # given as a keyword


def read_config(keywords: Mapping[str, Any], world_rank: int) -> Config:
    own_timing = keywords.get("timing") is not None
    if world_rank == 0:
        warn_of_misspelt_variables()
    try:
        host = setting("pretend_hosts", functools.partial(_pretended_host, world_rank))
        return Config(read_settings(keywords), None, host or 0, own_timing)
    except ConfigError as error:
        return Config(Settings(), str(error), 0, own_timing)


def _pretended_host(world_rank: int, layout: str) -> int:
    """PYCOLL_PRETEND_HOSTS lists a host for each rank of the world, and repeats if it is short."""
    labels = layout.replace(",", " ").split()
    if not labels or not all(label.isdecimal() for label in labels):
        raise ConfigError(f"{layout!r} is not a list of numbers, such as 0,0,1,1")
    return int(labels[world_rank % len(labels)])


def setting(name: str, parse: Callable[[Any], Any], value: Any = None) -> Any:
    """The parsed `value`, else that of the variable PYCOLL_NAME, else `None`."""
    origin = name
    if value is None:
        origin = f"PYCOLL_{name.upper()}"
        value = os.environ.get(origin, "").strip() or None
    try:
        return None if value is None else parse(value)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def trace_path() -> str | None:
    """Where PYCOLL_TRACE wants the whole job's trace."""
    path: str | None = setting("trace", _path)
    return path


def is_observed() -> bool:
    """Whether the environment asks for timing or tracing."""
    return bool(setting("timing", str) or trace_path())


@functools.cache
def warn_of_misspelt_variables() -> None:
    """Only near misses, since a program may have PYCOLL_ variables of its own."""
    known = [name.upper() for name in (*_PARSERS, *_OTHER_VARIABLES)]
    for variable in os.environ:
        name = variable.removeprefix("PYCOLL_")
        if name != variable and name not in known:
            for close in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.75):
                warn(f"{variable} has no effect; did you mean PYCOLL_{close}?")


def parse_truth(value: Any) -> bool:
    truth = truth_of(str(value))
    if truth is None:
        raise ConfigError(f"{value!r} is neither true nor false")
    return truth


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        choice = str(value).strip().lower()
        if choice not in choices:
            raise ConfigError(unknown("value", value, choices))
        return choice

    return parse


def parse_timeout(value: Any) -> float:
    try:
        is_number = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
        seconds = float(value) if is_number else math.nan
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ConfigError(f"{value!r} is not a positive number of seconds")
    return seconds


def parse_algorithms(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = [item.split("=") for item in value.split(",") if item.strip()]
    elif isinstance(value, Mapping):
        pairs = [[str(key), str(name)] for key, name in value.items()]
    else:
        raise ConfigError(f"{value!r} is neither a string nor a dict")
    chosen: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2:
            raise ConfigError(f"{'='.join(pair)!r} is not of the form collective=algorithm")
        collective, name = (word.strip().lower().replace("-", "_") for word in pair)
        if chosen.setdefault(collective, find(collective, name).name) != name:
            raise ConfigError(f"{collective} is given both {chosen[collective]} and {name}")
    return dict(sorted(chosen.items()))


def _timing(value: Any) -> Any:
    from pycoll.timing.timing import as_timing  # a fifth of the start, if it were always imported

    return as_timing(value)


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ConfigError(f"{value!r} is not a path")
    return os.fsdecode(value)


_OTHER_VARIABLES = ("trace", "pretend_hosts", "launcher", "excepthook", "replace_gloo")
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "transport": _one_of("auto", "shm", "mpi"),
    "algorithms": parse_algorithms,
    "ordered": parse_truth,
    "check": _one_of("fast", "strict"),
    "timeout": parse_timeout,
    "timing": _timing,
    "tuning": _path,
    "wait": _one_of("sleep", "poll"),
    "progress": _one_of("auto", "calls", "thread"),
}
