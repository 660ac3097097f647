"""A quick share of the drawn programs. `make soak` runs 2,000 others."""

import pytest

from tests.support import ROOT, WAYS, launch

PROGRAMS = {2: 25, 3: 12, 4: 5, 5: 4}  # by ranks, in each way


@pytest.mark.parametrize("ranks", PROGRAMS)
@pytest.mark.parametrize("way", WAYS, ids="over_{}".format)
def test_drawn_programs_end_with_the_right_data(way, ranks):
    first_seed, count = 100 * list(WAYS).index(way), PROGRAMS[ranks]
    words = "-m", "tests.liveness", first_seed, count, "--haste", 20
    job = launch(ranks, *words, limit=150, cwd=ROOT, **WAYS[way])
    assert job.status == 0, job.err
    assert job.out == f"{count} programs ended on {ranks} ranks\n"
    notice = "each rank gets its own copy of a shared table"
    assert [line for line in job.err.splitlines() if way != "mpi" or notice not in line] == []


@pytest.mark.parametrize("seed", range(2, 11))
def test_with_one_call_removed_they_are_diagnosed_or_end(seed):
    """An alarm ends one that hangs. Some calls are not missed, and some make a later check fail."""
    words = "-m", "pycoll", "run", "--check", "-m", "tests.liveness", seed, "--remove"
    job = launch(2 + seed % 2, *words, cwd=ROOT, **list(WAYS.values())[seed % 3])
    said = ("programs ended", "deadlock: each rank", f"seed {seed} failed", "MismatchError")
    assert any(words in job.out + job.err for words in said), job.out + job.err
