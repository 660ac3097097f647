"""The pages' snippets run, and their messages and their table of algorithms are the real ones."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from pycoll._cli import main
from pycoll.collectives.registry import ALGORITHMS, REDUCTIONS
from tests.support import ROOT, launch, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SNIPPET = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PROGRAM = re.compile(r"# (\w+\.py)\n")


def name_of(page):
    return str(page.relative_to(ROOT))


def run_line(line, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return run(shlex.split(line, comments=True), os.environ | {"PATH": path}, 120, folder)


def write_programs(page, folder):
    """A snippet that starts with its name is a program, which the page's commands run."""
    for _, text in SNIPPET.findall(page.read_text()):
        if named := PROGRAM.match(text):
            (folder / named[1]).write_text(text)


@pytest.mark.parametrize("page", [p for p in PAGES if SNIPPET.search(p.read_text())], ids=name_of)
def test_snippets_run(tmp_path, page):
    write_programs(page, tmp_path)
    for language, text in SNIPPET.findall(page.read_text()):
        if language == "sh":  # CI itself runs make and pip
            lines = [line for line in text.splitlines() if not line.startswith(("make ", "pip "))]
            jobs = [run_line(line, tmp_path) for line in lines]
        elif PROGRAM.match(text):
            continue
        else:
            (tmp_path / "snippet.py").write_text(text)
            jobs = [launch(3, "snippet.py", cwd=tmp_path)]
        for job in jobs:
            assert job.status == 0, text + job.out + job.err


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("page", "command"),
    [
        ("README.md", "pycoll run -n 2 --check bug.py"),
        ("docs/hangs.md", "pycoll run -n 4 solver.py deadlock"),
        ("docs/hangs.md", "pycoll run -n 4 solver.py mismatch"),
    ],
)
def test_the_messages_are_real(tmp_path, page, command):
    write_programs(ROOT / page, tmp_path)
    shown = (ROOT / page).read_text().partition(f"$ {command}\n")[2].partition("```")[0]
    job = run_line(command, tmp_path)
    assert shown and shown in job.err and job.status != 0


def test_each_commands_help_has_an_example(capsys):
    main.main(["--help"])
    names = re.findall(r"^  (\w+) ", capsys.readouterr().out, re.MULTILINE)
    assert len(names) > 8
    for name in names:
        shown = run([sys.executable, "-m", "pycoll", name, "--help"]).out
        options, _, example = shown.partition("Example:")
        assert name in example, shown
        assert all(flag in options for flag in re.findall(r" (--?\w+)", example.split(name)[1]))


def test_the_table_of_algorithms():
    rows = re.findall(
        r"^\| ([a-z_]+) \| (\w+) \|.*\| ?(\w*) \|$", (ROOT / "docs/algorithms.md").read_text(), re.M
    )
    assert sorted(rows) == sorted(
        (collective, name, algorithm.order.name.lower() if collective in REDUCTIONS else "")
        for collective, named in ALGORITHMS.items()
        for name, algorithm in named.items()
    )
