"""Reading and writing users' files."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from pycoll import ConfigError
from pycoll._util.files import read_text, replacing, require_writable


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


def rewrite(path, text="new"):
    with replacing(path) as file:
        file.write(text)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755], ids=oct)
def test_a_rewritten_file_keeps_its_mode_and_its_draft_is_no_more_open(tmp_path, mode):
    (path := tmp_path / "out").write_text("old")
    path.chmod(mode)
    with replacing(path) as file:
        assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {mode}
        file.write("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_a_new_file_has_the_usual_mode_and_any_legal_name(tmp_path):
    (tmp_path / "plain").touch()
    rewrite(path := tmp_path / ("n" * 255))
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_rewritten_file_keeps_its_access_list(tmp_path):
    (path := tmp_path / "out").touch()
    # Linux's form of user::rw-, user:1234:r--, group::---, mask::r--, other::---
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except (OSError, AttributeError):
        pytest.skip("there are no access lists here")
    rewrite(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_a_failure_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(TypeError):
        rewrite(path, None)
    assert (os.listdir(tmp_path), path.read_text()) == (["out"], "old")


def test_a_link_that_is_named_like_a_draft_is_left_alone(tmp_path):
    (victim := tmp_path / "victim").write_text("mine")
    (link := tmp_path / f".out.{os.getpid()}.tmp").symlink_to(victim)
    rewrite(tmp_path / "out")
    assert victim.read_text() == "mine" and link.is_symlink()


def test_the_users_own_link_is_followed_and_stays(tmp_path):
    (link := tmp_path / "latest").symlink_to("out")
    rewrite(link)
    assert link.is_symlink() and (tmp_path / "out").read_text() == "new"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(ConfigError, match="circle"):
        require_writable(tmp_path / "loop")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_link_is_refused_and_their_file_stays_theirs(tmp_path):
    (victim := tmp_path / "victim").write_text("mine")
    (link := tmp_path / "planted").symlink_to(victim)
    (tmp_path / "out").symlink_to(link)
    os.lchown(link, 1234, 1234)
    for write in (require_writable, rewrite):
        with pytest.raises(ConfigError, match="planted is another user's"):
            write(tmp_path / "out")
    assert victim.read_text() == "mine"
    os.chown(victim, 1234, 4321)
    rewrite(victim)
    assert (victim.stat().st_uid, victim.stat().st_gid) == (1234, 4321)


@pytest.mark.parametrize(("mode", "kept"), [("a", "earlier "), ("w", "")])
def test_standard_output_is_written_in_turn_even_if_it_is_a_file(tmp_path, mode, kept):
    code = (
        "import pathlib; from pycoll._util.files import replacing; print('before', end=' ')\n"
        "with replacing(pathlib.Path('/dev/stdout')) as file: file.write('output ')\n"
        "print('after')"
    )
    (log := tmp_path / "log").write_text("earlier ")
    with open(log, mode) as out:
        subprocess.run([sys.executable, "-c", code], stdout=out, check=True, timeout=60)
    assert log.read_text() == f"{kept}before output after\n"
