"""Reading a host file, whichever MPI it was written for."""

from __future__ import annotations

import re
from typing import NamedTuple

from pycoll._util.files import read_text
from pycoll.errors import ConfigError

_MAX_NBYTES = 64 << 20  # a line for each of a million ranks
_NAME = r"(?!\d+(?![\w.@-]))(?:[\w.-]+@)?\w[\w.-]*"  # a number alone is a count that has strayed
_LIMITS = r"(?:max[-_]slots|slots[-_]max)"
_PLAIN = re.compile(
    rf"(?P<name>{_NAME})(?::(?P<count>\d+)| (?:slots|count|cpu)=(?P<slots>\d+))?"
    rf"(?: {_LIMITS}=(?P<limit>\d+))?",
    re.ASCII,
)
_LIMIT_FIRST = re.compile(rf"( {_LIMITS}=\d+)( \w+=\d+)$")
# The lines that each launcher takes by itself, with all its options.
HYDRA = re.compile(rf"{_NAME}(:\d+)?( (binding|ifhn|user)=\S+)*", re.ASCII)
OPEN_MPI = re.compile(rf"(\^?{_NAME}|\+[en](:?\d+)?|(\w*:){{2}}[\w:.]+)( [\w-]+=\S+)*", re.ASCII)
SRUN = re.compile(rf"(?:{_NAME}(\[[\d,-]+\][\w.-]*)*(\*\d+)?(,|$))+", re.ASCII)


class Host(NamedTuple):
    name: str
    slots: int | None
    limit: int | None  # Open MPI's max_slots


class HostFile(NamedTuple):
    path: str
    lines: dict[int, str]  # by number, without comments and needless spaces

    def is_for(self, launcher: re.Pattern[str]) -> bool:
        return all(map(launcher.fullmatch, self.lines.values()))

    @property
    def is_plain(self) -> bool:
        return all(map(_PLAIN.fullmatch, self.lines.values()))

    def hosts(self) -> list[Host]:
        """Raises `ConfigError` unless it is plain."""
        hosts = []
        for number, line in self.lines.items():
            place = f"--hosts: {self.path}, line {number}: {line[:60]!r}"
            if not (found := _PLAIN.fullmatch(line)):
                raise ConfigError(f"{place} is not HOST, HOST:COUNT or HOST slots=COUNT")
            count = found["count"] or found["slots"] or found["limit"]
            if found["slots"] == "0":  # as for a head node
                continue
            if count and not 0 < float(count) < 2**31:
                raise ConfigError(f"{place} has a count that is not a positive number of ranks")
            limit = int(found["limit"][:18]) if found["limit"] else None
            hosts.append(Host(found["name"], int(count) if count else None, limit))
        if not hosts:
            raise ConfigError(f"--hosts: {self.path} gives no host a slot")
        return hosts


def read(path: str) -> HostFile:
    try:
        text = read_text(path, _MAX_NBYTES)
    except (OSError, ConfigError) as error:
        raise ConfigError(f"--hosts: cannot read {path}: {error}") from None
    tidied = (_tidy(line) for line in text.splitlines())
    lines = {number: line for number, line in enumerate(tidied, 1) if line}
    if not lines:
        raise ConfigError(f"--hosts: {path} names no host")
    return HostFile(path, lines)


def _tidy(line: str) -> str:
    line = " ".join(re.split("#|//", line)[0].split())  # the second is Open MPI's
    return _LIMIT_FIRST.sub(r"\2\1", re.sub(" ?([:=,]) ?", r"\1", line))
