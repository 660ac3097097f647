"""A file that cannot be written is refused before the work."""

import os
from pathlib import Path

import pytest

from pycoll import ConfigError
from pycoll._util.files import require_writable


def test_a_writable_file_in_a_read_only_folder_is_refused_but_a_pipe_is_not(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    # Not by its mode, which root may ignore.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != tmp_path.resolve())
    for name in ("file", "new"):
        with pytest.raises(ConfigError, match=f"{name}: permission denied in "):
            require_writable(tmp_path / name)
    require_writable(tmp_path / "pipe")
