"""Reading users' files, and writing them so that a failure never leaves half of one.

A file that the user names is replaced, and the user's link to it is followed. Under a name that
pycoll makes up, callers replace only a plain file that they know for pycoll's.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pycoll._util.text import format_nbytes
from pycoll.errors import ConfigError

_MAX_LINKS = 40  # as in Linux
_ACL = "system.posix_acl_access"


def read_text(path: str | os.PathLike[str], max_nbytes: int = 1 << 20) -> str:
    """A file in UTF-8 or UTF-16, with or without a byte order mark. Line ends stay as they are.

    A byte that is neither becomes U+FFFD, which does no harm in a comment. It is for the caller to
    name the file in an `OSError`, or in the `ConfigError` for one that is too long.
    """
    with open(path, "rb") as file:
        data = file.read(max_nbytes + 1)
    if len(data) > max_nbytes:
        raise ConfigError(f"it may be at most {format_nbytes(max_nbytes)} long")
    # JSON's rule is exact for text that begins in ASCII. Statistical detectors are not: they take
    # a short list of IP addresses for Chinese, or for no text at all.
    return data.decode(json.detect_encoding(data), errors="replace")


def is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def head_of(path: Path, nbytes: int) -> bytes:
    """The start of a plain file, by which to know who wrote it. Of anything else, nothing."""
    if not is_plain(path):
        return b""
    with open(path, "rb") as file:
        return file.read(nbytes)


def require_writable(path: Path) -> None:
    """Say so before the work, not after it."""
    target = target_of(path)
    folder = target.parent.resolve()
    if path.is_dir():
        raise ConfigError(f"cannot write {path}: it is a folder")
    if not folder.is_dir():
        raise ConfigError(f"cannot write {path}: there is no folder {folder}")
    if path.exists() and not os.access(path, os.W_OK):
        raise ConfigError(f"cannot write {path}: permission denied")
    if not _is_stream(target) and not os.access(folder, os.W_OK):  # where the draft goes
        raise ConfigError(f"cannot write {path}: permission denied in {folder}")


def target_of(path: Path) -> Path:
    """Where its links lead. One that another user has planted is refused."""
    target = path
    for _ in range(_MAX_LINKS):
        if not target.is_symlink() or _is_descriptor(target):
            return target
        if target.lstat().st_uid not in (os.geteuid(), 0, target.parent.stat().st_uid):
            raise ConfigError(f"cannot write {path}: the link {target} is another user's")
        target = target.parent / target.readlink()
    raise ConfigError(f"cannot write {path}: its links go round in a circle")


def _is_descriptor(path: Path) -> bool:
    """Such as /dev/stdout leads to. The file behind it may be a log that the shell has opened."""
    return path.is_symlink() and path.parent.resolve() == Path("/proc/self/fd").resolve()


def _is_stream(target: Path) -> bool:
    """A pipe, a terminal or a descriptor."""
    return _is_descriptor(target) or (target.exists() and not target.is_file())


@contextlib.contextmanager
def replacing(path: Path, binary: bool = False, follow: bool = True) -> Iterator[IO[Any]]:
    """A new file that takes the place and the permissions of `path` once it is whole.

    Unless it may `follow`, a link or a pipe of that name is itself replaced.
    """
    mode, encoding, newline = ("wb", None, None) if binary else ("w", "utf-8", "")
    if follow and _is_stream(path := target_of(path)):
        if sys.stdout:
            sys.stdout.flush()  # it may be the same stream
        stream = os.dup(int(path.name)) if _is_descriptor(path) else path
        with open(stream, mode, encoding=encoding, newline=newline) as file:
            yield file
        return
    exists = is_plain(path)
    draft = path.with_name(f".pycoll-{os.urandom(8).hex()}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if exists else 0o666)
    try:
        with open(descriptor, mode, encoding=encoding, newline=newline) as file:
            if exists:
                _copy_permissions(path, descriptor)
            yield file
            # Or a crash could leave neither file. Made-up names come by the thousand, and what
            # they hold can be made again.
            if exists and follow:
                file.flush()
                os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(path: Path, descriptor: int) -> None:
    """As far as this user and this file system allow, and never more open than they were."""
    old = path.stat()
    for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, user, group)
    if hasattr(os, "getxattr"):
        with contextlib.suppress(OSError):  # the draft may have the folder's default list
            os.removexattr(descriptor, _ACL)
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, _ACL, os.getxattr(path, _ACL))
    of_other_group = 0 if os.fstat(descriptor).st_gid == old.st_gid else stat.S_IRWXG
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & ~of_other_group)
