import sys
from pathlib import Path

import pytest

from tools import compare_everyday, compare_examples, comparing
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
