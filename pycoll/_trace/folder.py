"""The folder TRACE.parts, in which each rank keeps its part: RANK.json and RANK.log.

Anyone may have put something there, so no link is followed and no file is made over another.

A rank holds a POSIX lock on its log. NFS carries such a lock between hosts, a forked child does not
inherit it, and it ends with the process. So it tells a running job from one that was killed.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import stat
from pathlib import Path
from typing import IO, Self


def parts_folder(trace: Path) -> Path:
    return trace.with_name(trace.name + ".parts")


class Folder:
    """It is opened once, so that a link cannot take its place later."""

    def __init__(self, trace: Path) -> None:
        self.path = parts_folder(trace)
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def lock(self) -> None:
        """Until the block ends: several ranks may fail together, and each would make the trace."""
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def stems(self) -> list[str]:
        """Such as 3, or 3-1 where the plain name was taken."""
        matches = (re.fullmatch(r"(\d+(-\d+)?)\.json", n) for n in os.listdir(self._descriptor))
        return sorted(match[1] for match in matches if match)

    def has(self, name: str) -> bool:
        try:
            os.lstat(name, dir_fd=self._descriptor)
        except FileNotFoundError:
            return False
        return True

    def open(self, name: str, mode: str = "rb") -> IO[bytes]:
        """A plain file, and never a link or a pipe."""

        def opener(name: str, flags: int) -> int:
            flags |= os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(name, flags, 0o666, dir_fd=self._descriptor)
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.close(descriptor)
                raise OSError(errno.EINVAL, "not a plain file", name)
            return descriptor

        return open(name, mode, opener=opener)

    def is_held(self, stem: str) -> bool:
        """Whether another process is still recording into this part."""
        try:
            with self.open(f"{stem}.log") as log:
                fcntl.lockf(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno in (errno.EAGAIN, errno.EACCES)
        return False

    def remove(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                if stat.S_ISREG(os.lstat(name, dir_fd=self._descriptor).st_mode):
                    os.unlink(name, dir_fd=self._descriptor)

    def remove_part(self, stem: str) -> None:
        """The log goes first, since only the other file shows that pycoll wrote it."""
        self.remove(f"{stem}.log", f"{stem}.json")

    def remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.path.rmdir()
