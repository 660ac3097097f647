import sys
from pathlib import Path

import pytest

from tests.support import ROOT, run
from tools import compare_builds, compare_everyday, compare_examples, comparing
from tools.compare import PRINTED

PYTHON = Path(sys.executable)


def everyday_rows(table, name, *ratios):
    return [
        {"table": table, "name": name, "ratio": ratio, "seconds": {"pycoll": 1e-6}}
        for ratio in ratios
    ]


def test_each_everyday_cell_meets_its_own_best_rival():
    tables = compare_everyday.against_best(
        {
            "MPICH": everyday_rows("native", "a", 1, 2, 9) + everyday_rows("native", "b", 3, 3, 3),
            "Open MPI": everyday_rows("native", "a", 4, 4, 1) + everyday_rows("native", "b", 0.5),
        }
    )
    assert tables == {"native": {"a": (2, "MPICH", 1e-6), "b": (0.5, "Open MPI", 1e-6)}}
    tables |= dict.fromkeys(["adapter", "random", "adapter drawn"], tables["native"])
    tables["native split"] = tables["adapter split"] = {"c": tables["native"]["a"]}
    lines = compare_everyday.report({2: tables})
    assert "| The native API | 2 | **1.00** | 1 of 2 | 0.50, b |" in lines
    assert "| Random spellings through `accelerate` | 2 | **1.00** | 1 of 2 | 0.50, `b` |" in lines
    assert lines[-2:] == ["| `b` | **0.50** O (1 us) |", "| `a` | **2.00** M (1 us) |"]
    assert "| c, apart from the mean | **2.00** M (1 us) |" in lines


def test_a_faster_build_is_above_one():
    def job(*times):
        return [
            {"collective": name, "nbytes": 8, "seconds": {"shm": seconds}, "ratio": 8 / seconds}
            for name, seconds in zip(("scan", "reduce"), times, strict=True)
        ]

    assert compare_builds.report([job(1, 2)], [job(8, 1)])[-3:] == [
        "Geometric mean 2.00; single pairs 2.00 to 2.00",
        "Worst cell 0.50, reduce of 8 B",
        "Against mpi4py: this 5.66, other 2.83",
    ]


def test_two_builds_are_run(capsys):
    compare_builds.compare(PYTHON, "A title", 2, "-c scan -s 8 --rounds 1 --seconds 0.001", 1)
    assert capsys.readouterr().out.count("scan of 8 B") == 2


@pytest.mark.parametrize("name", compare_examples.SIZES)
def test_an_example_is_run_beside_its_twin(monkeypatch, name):
    monkeypatch.setitem(compare_examples.SIZES, name, (8, 16))
    outcome = compare_examples.measure(PYTHON, name, runs=1, repeats=1)
    assert outcome.size in (8, 16) and 0 < outcome.share < 1
    assert len(outcome.ours) == len(outcome.theirs) == 1


@pytest.mark.parametrize("suite", ["", "everyday", "examples", "features", "hosts", *PRINTED])
def test_a_suite_rewrites_only_its_section(tmp_path, monkeypatch, suite):
    name = f"make compare {suite}".strip()
    text = comparing.PAGE.read_text()
    monkeypatch.setattr(comparing, "PAGE", tmp_path / "speed.md")
    comparing.PAGE.write_text(text)
    comparing.write_section(name, ["a new line"])
    before, after = comparing.PAGE.read_text().split("a new line\n")
    assert text.startswith(before) and before.endswith(f"<!-- {name}: begin -->\n")
    assert text.endswith(after) and after.startswith(f"<!-- {name}: end -->\n")


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("everyda", "did you mean 'everyday'"), ("--beside nowhere", "nowhere is not a program")],
)
def test_mistakes(arguments, shown):
    job = run([PYTHON, "-m", "tools.compare", *arguments.split()], cwd=ROOT)
    assert job.status != 0 and shown in job.err
