import json

import pytest

from pycoll.bench.layouts import arrays, cases, moves
from tests.support import launch, script


def small_cells(size):
    """The listed ones of the least size."""
    names = [case.name for case in cases.listed(size)][:24]
    return ",".join([*names, "float64[200]"])


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_table_is_checked_and_timed(tmp_path, ranks):
    path = tmp_path / "layouts.json"
    options = ["--cells", small_cells(ranks) + ",#1 ,#9 ", "--rounds", 1, "--seconds", 1e-4]
    job = launch(ranks, "-m", "pycoll.bench", "--layouts", *options, "--json", path, limit=120)
    assert (job.status, job.err) == (0, "")
    rows = json.loads(path.read_text())["rows"]
    assert {row["table"] for row in rows} == set(cases.TITLES)
    assert all(row["ratio"] > 0 and not row["wrong"] for row in rows)
    assert {arrays.DATATYPES, "persistent", "NumPy", "pkl5"} < {
        n for r in rows for n in r["seconds"]
    }


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_long_move_is_checked_and_timed(tmp_path, ranks):
    path, names = tmp_path / "moves.json", [case.name for case in moves.cases(0, 0)][::6]
    options = ["--cells", ",".join(names), "--draws", 0, "--rounds", 1, "--seconds", 1e-4]
    job = launch(ranks, "-m", "pycoll.bench", "--moves", *options, "--json", path, limit=120)
    assert (job.status, job.err) == (0, "")
    rows = json.loads(path.read_text())["rows"]
    assert len(rows) == 6 and all(row["ratio"] > 0 and not row["wrong"] for row in rows)


def test_a_wrong_result_is_named_and_not_timed(tmp_path):
    text = """
        from pycoll.bench.cli import main
        from pycoll.bench.layouts import arrays
        right = arrays.transpose
        arrays.transpose = lambda scope, **given: right(scope, **given)._replace(ours="pass")
        sys.exit(main(["--layouts", "-k", "views: alltoall float64[35x35]"]))
    """
    job = launch(2, script(tmp_path, text))
    assert job.status == 1 and "WRONG RESULT from pycoll: alltoall" in job.out
