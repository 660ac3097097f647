"""The values of a timing configuration: numbers with units, and factor strings."""

from __future__ import annotations

import bisect
import math
import re
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from pycoll.errors import ConfigError

TIME_UNITS = {"w": "604800", "d": "86400", "h": "3600", "m": "60", "s": "1"}
TIME_UNITS |= {"ms": "1e-3", "us": "1e-6", "ns": "1e-9", "ps": "1e-12"}
_PREFIXES = {"": 1, "k": 1000} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("KMGTPE")
    for suffix, base in (("", 1000), ("i", 1024))
}
BANDWIDTH_UNITS = {
    prefix + unit: str(Decimal(scale) / bits)
    for prefix, scale in _PREFIXES.items()
    for unit, bits in (("Bps", 1), ("B/s", 1), ("bps", 8), ("b/s", 8))
}
_NUMBER = re.compile(r"([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*([A-Za-z/]*)")
_LONGEST_NUMBER = 100


def quote(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _decimal(text: str, units: dict[str, str]) -> Decimal:
    """Decimal, so that "10us" and "1e-5" give the same float."""
    match = _NUMBER.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if not match:
        comma = "; write a decimal point, not a comma" if re.search(r"[0-9],[0-9]", text) else ""
        raise ConfigError(f"{quote(text)} is not a finite number{comma}")
    digits, unit = match.groups()
    if unit and unit not in units:
        known = "such as 1GBps, 10Gbps or 125MiBps" if units is BANDWIDTH_UNITS else " ".join(units)
        raise ConfigError(
            f"{quote(text)} has the unknown unit {quote(unit)}; "
            + (f"the units are {known}" if units else "it takes none")
        )
    try:
        value = Decimal(digits) * Decimal(units.get(unit, "1"))
    except (InvalidOperation, ArithmeticError):
        value = Decimal("Infinity")
    if not math.isfinite(value):
        raise ConfigError(f"{quote(text)} is too large")
    return value


def number(text: str, units: dict[str, str] | None = None) -> float:
    return float(_decimal(text, units or {})) + 0.0  # which turns -0.0 into 0.0


def whole(text: str) -> int:
    value = _decimal(text, {})
    if value != value.to_integral_value() or not 0 <= value < 2**64:
        raise ConfigError(f"{quote(text)} is not a whole number from 0 to 2**64 - 1")
    return int(value)


def seconds(text: str) -> float:
    value = number(text, TIME_UNITS)
    if value < 0:
        raise ConfigError(f"{quote(text)} is a negative time")
    return value


def bandwidth(text: str) -> float:
    value = number(text, BANDWIDTH_UNITS)
    if value <= 0:
        raise ConfigError(f"{quote(text)} is not a positive bandwidth")
    return value


class Chunk(NamedTuple):
    threshold: int
    coefficients: tuple[float, ...]


Factors = tuple[Chunk, ...]  # by rising threshold; empty if unset


def _lookup(factors: Factors, nbytes: int) -> int:
    """The chunk with the largest threshold strictly below the size, or -1."""
    return bisect.bisect_left(factors, (nbytes,)) - 1


def overhead(factors: Factors, nbytes: int) -> float:
    if not factors:
        return 0.0
    fixed, per_byte = factors[max(_lookup(factors, nbytes), 0)].coefficients
    return max(fixed + per_byte * nbytes, 0.0)


def multiplier(factors: Factors, nbytes: int) -> float:
    index = _lookup(factors, nbytes)
    return 1.0 if index < 0 else max(factors[index].coefficients[0], 0.0)


def parse_overheads(text: str) -> Factors:
    return _parse_factors(text, ("threshold", "seconds", "seconds_per_byte"), TIME_UNITS)


def parse_multipliers(text: str, positive: bool = False) -> Factors:
    factors = _parse_factors(text, ("threshold", "multiplier"), {}, positive)
    return () if all(chunk.coefficients == (1,) for chunk in factors) else factors


def _parse_factors(
    text: str, names: tuple[str, ...], units: dict[str, str], positive: bool = False
) -> Factors:
    chunks = [chunk.strip() for chunk in text.split(";") if chunk.strip()]
    parsed: dict[int, tuple[float, ...]] = {}
    for position, chunk in enumerate(chunks, 1):
        where = f"chunk {position} ({quote(chunk)})"
        fields = [field.strip() for field in chunk.split(":") if field.strip()]
        if len(chunks) == 1 and ":" not in chunk:  # a bare number holds at every size
            fields = ["0", chunk, "0"][: len(names)]
        if len(fields) < len(names):
            raise ConfigError(
                f"{where}, field {len(fields) + 1} ({names[len(fields)]}) is missing; "
                f"a chunk is {':'.join(names)}"
            )
        values: list[float] = []
        for index, field in enumerate(fields):
            try:
                if index == 0 and (threshold := whole(field)) in parsed:
                    raise ConfigError(f"the threshold {threshold} is repeated")
                values += [number(field, units)] if index else []
                if index == 1 and positive and values[0] <= 0:
                    raise ConfigError(f"{quote(field)} is not a positive multiplier")
            except ConfigError as error:
                name = names[index] if index < len(names) else "surplus"
                raise ConfigError(f"{where}, field {index + 1} ({name}): {error}") from None
        parsed[threshold] = tuple(values[: len(names) - 1])
    return tuple(Chunk(*item) for item in sorted(parsed.items()))


def format_factors(factors: Factors) -> str:
    return ";".join(":".join(map(repr, (threshold, *rest))) for threshold, rest in factors)
