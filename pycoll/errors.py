"""The exceptions that pycoll raises, beyond `TypeError` and `ValueError` for bad arguments."""

from __future__ import annotations

from collections.abc import Iterable


class Error(Exception):
    """Base of pycoll's own errors."""

    __module__ = "pycoll"


class MismatchError(Error):
    """Ranks disagree about a call or a setting. The message shows who called what."""

    __module__ = "pycoll"


class PeerError(Error):
    """Another rank, `rank`, failed or left while this one still needed it."""

    __module__ = "pycoll"

    def __init__(self, message: str, rank: int) -> None:
        super().__init__(message)
        self.rank = rank

    def __reduce__(self) -> tuple[type[PeerError], tuple[str, int]]:
        return type(self), (str(self), self.rank)


class CollectiveTimeoutError(Error, TimeoutError):
    """A call waited longer than `timeout`. `missing` lists the ranks that never arrived."""

    __module__ = "pycoll"

    def __init__(self, message: str, missing: Iterable[int]) -> None:
        super().__init__(message)
        self.missing = sorted(missing)

    def __reduce__(self) -> tuple[type[CollectiveTimeoutError], tuple[str, list[int]]]:
        return type(self), (str(self), self.missing)


class DeadlockError(CollectiveTimeoutError):
    """Ranks are certain to wait for each other for ever. The message shows the cycle."""

    __module__ = "pycoll"


class ConfigError(Error, ValueError):
    """A setting, or a file that one names, cannot be used."""

    __module__ = "pycoll"
