"""Exporting into a folder that is also the user's."""

import pytest

from pycoll import Timing
from pycoll._cli.main import main


def export(folder, ranks=2, timing="ethernet-1g"):
    return main(
        ["simulate", "scan", "-n", str(ranks), "--timing", timing, "--simgrid", str(folder)]
    )


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_an_export_replaces_an_earlier_one_and_keeps_its_modes(tmp_path, capsys):
    assert export(tmp_path / "fresh", 3, "ethernet-10g") == export(tmp_path / "again") == 0
    earlier = list((tmp_path / "again").iterdir())
    for file in earlier:
        file.chmod(0o600)
    assert export(tmp_path / "again", 3, "ethernet-10g") == 0
    now, fresh = contents(tmp_path / "again"), contents(tmp_path / "fresh")
    assert {n: now[n] for n in now if n[0] != "."} == {n: fresh[n] for n in fresh if n[0] != "."}
    assert {file.stat().st_mode & 0o777 for file in earlier} == {0o600}
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("how", ["first", "edited", "linked", "dangling"])
@pytest.mark.parametrize("name", ["platform.xml", "hosts.txt"])
def test_the_users_platform_and_hosts_are_kept(tmp_path, capsys, name, how):
    (folder := tmp_path / "out").mkdir()
    file, text = folder / name, Timing.parse("ethernet-10g").to_xml()
    if how == "edited":
        export(folder)
        text = file.read_text().replace("node-", "blade-")
    elif how != "first":
        file.symlink_to(tmp_path / "elsewhere")
    if how != "dangling":
        file.write_text(text)
    for ranks in (3, 4):
        assert export(folder, ranks) == 0
        assert f"kept your {file}" in capsys.readouterr().err
        assert (folder / f"rank-{ranks - 1}.txt").exists()
        assert not file.exists() if how == "dangling" else file.read_text() == text


@pytest.mark.parametrize("is_link", [False, True])
@pytest.mark.parametrize("name", ["trace.txt", "rank-1.txt", ".pycoll.sha256"])
def test_a_file_in_the_traces_way_stops_the_export(tmp_path, capsys, name, is_link):
    (folder := tmp_path / "out").mkdir()
    if is_link:
        (folder / name).symlink_to(tmp_path / "elsewhere")
    (folder / name).write_text("mine")
    assert export(folder) == 2 and f"{name} is not as pycoll wrote it" in capsys.readouterr().err
    (job := tmp_path / "job.py").write_text("raise SystemExit(9)")  # it is refused before it runs
    rehearse = ["rehearse", "-n", "2", "--timing", "ethernet-1g", "--simgrid", str(folder)]
    assert main([*rehearse, str(job)]) == 2
    assert contents(folder) == {name: b"mine"}


def test_an_export_with_no_checksums_has_its_trace_replaced(tmp_path):
    export(tmp_path)
    (tmp_path / ".pycoll.sha256").unlink()
    assert export(tmp_path, 3) == 0
    assert (tmp_path / "trace.txt").read_text().count("rank-") == 3
