"""Reading and writing users' files."""

import os
from pathlib import Path

import pytest

from pycoll import ConfigError
from pycoll._util.files import read_text, require_writable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_text_is_read_exactly_however_short(tmp_path, encoding):
    for text in ("", "a", "a\r\n", "10.0.0.0\r10.0.0.1\r", "# 网络 🚀\nlatency:5\xb5s\n\x1a"):
        (tmp_path / "t").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "t") == text


def test_endless_text_is_refused():
    with pytest.raises(ConfigError, match="at most 1 MiB"):
        read_text("/dev/zero")


def test_a_writable_file_in_a_read_only_folder_is_refused_but_a_pipe_is_not(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    # Not by its mode, which root may ignore.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != tmp_path.resolve())
    for name in ("file", "new"):
        with pytest.raises(ConfigError, match=f"{name}: permission denied in "):
            require_writable(tmp_path / name)
    require_writable(tmp_path / "pipe")
