"""The folder of a SimGrid export, which users also edit and add their own files to.

A list of checksums tells the files that are still as pycoll wrote them. No other is replaced.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pycoll._util import files
from pycoll.errors import ConfigError

CHECKSUMS = ".pycoll.sha256"
_HEADING = "# What pycoll wrote here. It replaces a file only if the checksum still holds.\n"


class ExportFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._list = path, path / CHECKSUMS
        path.mkdir(parents=True, exist_ok=True)
        listed = files.head_of(self._list, -1).decode(errors="replace")
        if os.path.lexists(self._list) and not listed.startswith(_HEADING):
            raise self.refusal(CHECKSUMS)
        files.require_writable(self._list)
        pairs = re.findall(r"^(\w{64})  (.+)$", listed, re.MULTILINE)
        self._checksums = {name: checksum for checksum, name in pairs}

    @property
    def has_list(self) -> bool:
        return self._list.exists()

    def is_users(self, name: str) -> bool:
        path = self.path / name
        if not files.is_plain(path):
            return os.path.lexists(path)
        return name not in self._checksums or _checksum(path) != self._checksums[name]

    def refusal(self, name: str) -> ConfigError:
        return ConfigError(
            f"{self.path / name} is not as pycoll wrote it; move it, or export to another folder"
        )

    def adopt(self, name: str) -> None:
        if files.is_plain(path := self.path / name):
            self._checksums[name] = _checksum(path)

    def write(self, name: str, lines: Iterable[str]) -> None:
        with files.replacing(self.path / name, follow=False) as file:
            file.writelines(lines)
        self.adopt(name)

    def save_list(self) -> None:
        with files.replacing(self._list, follow=False) as file:
            file.write(_HEADING)
            file.writelines(f"{checksum}  {name}\n" for name, checksum in self._checksums.items())


def _checksum(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
