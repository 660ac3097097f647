"""The docs' snippets run, and their table of algorithms is the registry's."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from pycoll._cli import main
from pycoll.collectives.registry import ALGORITHMS, REDUCTIONS
from tests.support import ROOT, launch, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPET = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if SNIPPET.search(p.read_text())], ids=lambda p: p.name
)
def test_snippets_run(tmp_path, page):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    for language, text in SNIPPET.findall(page.read_text()):
        if language == "python":
            named = re.match(r"# (\w+\.py)\n", text)
            (path := tmp_path / (named[1] if named else "snippet.py")).write_text(text)
            jobs = [] if named else [launch(3, path, cwd=tmp_path)]  # a command runs a named one
        else:  # CI itself runs make and pip
            commands = [shlex.split(line, comments=True) for line in text.splitlines()]
            jobs = [
                run(c, environment, 120, tmp_path) for c in commands if c[0] not in ("make", "pip")
            ]
        for job in jobs:
            assert job.status == 0, text + job.out + job.err


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("mistake", ["deadlock", "mismatch"])
def test_the_messages_of_a_hang_are_real(tmp_path, mistake):
    page = (ROOT / "docs/hangs.md").read_text()
    (tmp_path / "solver.py").write_text(SNIPPET.search(page)[2])
    shown = page.partition(f"solver.py {mistake}\n")[2].partition("```")[0]
    assert shown and shown in launch(4, "solver.py", mistake, cwd=tmp_path).err


def test_the_reference_is_that_of_the_docstrings():
    job = run([sys.executable, ROOT / "tools/reference.py"])
    assert job.out == (ROOT / "docs/reference.md").read_text(), job.err or "run `make reference`"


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
