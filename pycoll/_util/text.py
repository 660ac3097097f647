"""Wording shared by messages and commands: rank lists, sizes, suggestions."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

_MOST_RUNS, _MOST_ROWS, _MOST_STACK_LINES = 10, 12, 18  # so that a message fits a screen
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_TRUTH = {"1": True, "true": True, "yes": True, "on": True}
_TRUTH |= {"0": False, "false": False, "no": False, "off": False}


def name_ranks(ranks: Iterable[int]) -> str:
    """Say "rank 3" or "ranks 0-2, 5"."""
    ordered = sorted(ranks)
    runs = []
    for _, group in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in group]
        runs.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    if len(runs) > _MOST_RUNS:
        runs[_MOST_RUNS // 2 : -1] = ["..."]
        runs[-1] += f" ({len(ordered)} in all)"
    return ("rank " if len(ordered) == 1 else "ranks ") + ", ".join(runs)


def who_said_what(said: Mapping[int, str]) -> str:
    """One indented line for each distinct text, led by the ranks that gave it."""
    groups = list(_by_value(said).items())
    if len(groups) > _MOST_ROWS:
        others = [rank for _, ranks in groups[_MOST_ROWS - 1 :] for rank in ranks]
        groups[_MOST_ROWS - 1 :] = [(f"{len(groups) - _MOST_ROWS + 1} other ways", others)]
    rows = [(name_ranks(ranks) + ":", text) for text, ranks in groups]
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"  {label:<{width}} {text}" for label, text in rows)


def _by_value(values: Mapping[int, T]) -> dict[T, list[int]]:
    groups: dict[T, list[int]] = {}
    for rank in sorted(values):
        groups.setdefault(values[rank], []).append(rank)
    return groups


def show_stacks(stacks: Mapping[int, tuple[str, ...]]) -> list[str]:
    """Equal ones once, and of those that differ as many as fit."""
    lines: list[str] = []
    groups = [group for group in _by_value(stacks).items() if group[0]]
    for index, (stack, ranks) in enumerate(groups):
        if lines and len(lines) + len(stack) >= _MOST_STACK_LINES:
            return [*lines, f"and {len(groups) - index} other stacks"]
        lines.append(f"stack of {name_ranks(ranks)} (most recent call last):")
        lines += [f"  {line}" for line in stack]
    return lines


def printable(text: str) -> str:
    """Without what a terminal would act on."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def at_site(text: str, site: str) -> str:
    return f"{text} at {site}" if site else text


def name_call(number: int, communicator: str) -> str:
    return f'call {number} on communicator "{communicator}"'


def disagreement(subject: str, said: Mapping[int, str]) -> str:
    """The message of a `MismatchError`."""
    return f"ranks disagree about {subject}\n{who_said_what(said)}"


def truth_of(word: str) -> bool | None:
    """`None` if the word means neither yes nor no."""
    return _TRUTH.get(word.strip().lower())


def unknown(what: str, value: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`."""
    names = list(known)
    close = difflib.get_close_matches(str(value).lower(), names, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    return f"unknown {what} {value!r}; {hint}the choices are {', '.join(names)}"


def format_nbytes(nbytes: int) -> str:
    """Use the largest binary unit that divides `nbytes`."""
    power = 0
    while nbytes and nbytes % 1024 == 0 and power + 1 < len(_UNITS):
        nbytes //= 1024
        power += 1
    return f"{nbytes} {_UNITS[power]}"


def round_nbytes(nbytes: int) -> str:
    """Three digits or so, and a binary unit."""
    power = min(max(nbytes.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    value = nbytes / (1 << 10 * power)
    return f"{value:.{3 + (value >= 999.5)}g} {_UNITS[power]}"


def parse_nbytes(text: str) -> int:
    """Read "8", "64K" or "1.5MiB". Units are powers of 1024, as in nccl-tests."""
    match = re.fullmatch(r"\s*([0-9]{1,19}(?:\.[0-9]+)?)\s*(?:([kmgt])i?)?b?\s*", text.lower())
    if not match:
        raise ValueError(f"{text!r} is not a size; write it like 8, 64K or 16M")
    return round(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def format_seconds(seconds: float) -> str:
    """Three digits and a unit."""
    for unit, scale in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"
