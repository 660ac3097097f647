import json
import re
import statistics

import numpy as np
import pytest

import pycoll
from pycoll.bench.everyday import drawn, drawn_adapter, runner
from pycoll.bench.everyday.cell import Scope, same
from pycoll.transport.mpi.library import MPI
from tests.support import launch, script

QUICK = ["--everyday", "--rounds", "1", "--seconds", "0.001"]


@pytest.mark.ranks(1, 2, 3, 4, timeout=300)
@pytest.mark.parametrize(("table", "draws"), [("native", 0), ("adapter", 100), ("random", 300)])
def test_each_call_and_its_twins_give_the_right_result(table, draws):
    cases = runner.cases(seed=MPI.COMM_WORLD.size, draws=draws, words=[table])
    with pycoll.Communicator(timeout=60) as native:
        comm = pycoll.accelerate(MPI.COMM_WORLD) if table == "adapter" else native
        wrong = {name: runner.wrong_results(case, comm) for name, case in cases.items()}
    assert len(wrong) > 20
    assert {name: contenders for name, contenders in wrong.items() if contenders} == {}


class Idle:
    """A communicator whose calls do nothing."""

    def __getattr__(self, name):
        return lambda *arguments, **keywords: self if name.startswith("I") else None


@pytest.mark.ranks(3, timeout=300)
def test_a_drawn_mpi4py_call_that_does_nothing_is_wrong():
    """One element, or a few in place, may hold the right result by chance."""
    cases = runner.cases(seed=0, draws=100, words=["adapter drawn"])
    unseen = [name for name, case in cases.items() if not runner.wrong_results(case, Idle())]
    assert [name for name in unseen if not re.search(r"arrier|\w\[1?\]", name)] == []


def drawn_cells(seed, count, rank=0, source=drawn):
    return [source.draw(seed, number, 3)(Scope(rank, 3, number)) for number in range(count)]


@pytest.mark.ranks(1)
@pytest.mark.parametrize("source", [drawn, drawn_adapter])
def test_draws_depend_on_the_seed_and_not_on_the_rank(source):
    def names(seed, rank):
        return [cell.name for cell in drawn_cells(seed, 40, rank, source)]

    assert names(5, 0) == names(5, 2) != names(6, 0)


@pytest.mark.ranks(1)
def test_draws_reach_every_call_that_communicates():
    statements = "\n".join(cell.ours.statement for cell in drawn_cells(0, 2000))
    public = {name for name in dir(pycoll.Communicator) if not name.startswith("_")}
    others = {"rank", "size", "mpi", "split", "dup", "close", "guard", "wtime", "iprobe"}
    others |= {"window", "on_task", "trace", "ghosts"}  # --layouts times the last
    others |= {"exchange", "exchange_object", "share", "sum"}  # `make patterns` times these
    others |= {"split_by_host", "isend_object", "irecv_object"}  # other spellings of drawn calls
    assert public - set(re.findall(r"comm\.(\w+)", statements)) <= others


@pytest.mark.ranks(1)
def test_draws_reach_every_collective_and_op_of_mpi4py():
    names = "\n".join(cell.name for cell in drawn_cells(0, 1000, source=drawn_adapter))
    words = [
        "barrier",
        "bcast",
        "gather",
        "scatter",
        "allgather",
        "alltoall",
        "reduce",
        "allreduce",
        "scan",
        "exscan",
    ]
    words += [word.capitalize() for word in words]
    words += ["Gatherv", "Scatterv", "Allgatherv", "Alltoallv", "Alltoallw"]
    words += ["Reduce_scatter", "Reduce_scatter_block", "IN_PLACE", "sendbuf", "sendobj", "root"]
    words += [
        "SUM",
        "PROD",
        "MIN",
        "MAX",
        "LAND",
        "LOR",
        "LXOR",
        "BAND",
        "BOR",
        "BXOR",
        "MINLOC",
        "MAXLOC",
        "user_op",
    ]
    words += ["bytearray", "array.array", "memoryview", "DLPack", "MPI.buffer", "np.float32"]
    assert set(words) - set(re.findall(r"\w+", names) + re.findall(r"\w+\.\w+", names)) == set()


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (1, 1.0),
        (True, 1),
        (np.float64(1), 1.0),
        (np.ones(2, "f4"), np.ones(2)),
        (np.ones((1, 2)), np.ones(2)),
        (np.array([1, 1 + 1e-9]), np.ones(2)),
        ((np.ones(2), None), (np.ones(2), np.ones(2))),
        ({"x": [1]}, {"x": [1, 2]}),
        (None, np.ones(2)),
    ],
)
def test_the_check_is_strict(found, expected):
    assert same(expected, expected) and not same(found, expected)


def test_the_tables_and_the_file(tmp_path):
    options = ["--draws", "0", "--seed", "4", "--json", "e.json"]
    job = launch(2, "-m", "pycoll.bench", *QUICK, *options, cwd=tmp_path, limit=180)
    assert (job.status, job.err, job.out.count("Apart from the mean")) == (0, "", 2)
    assert max(map(len, job.out.splitlines())) <= 80
    results = json.loads((tmp_path / "e.json").read_text())
    assert (results["format"], results["version"], results["seed"]) == (
        "pycoll-bench-everyday",
        1,
        4,
    )
    for row in results["rows"]:
        ours = row["seconds"].pop("pycoll")
        assert row["ratio"] == min(row["seconds"].values()) / ours
    means = [
        statistics.geometric_mean(row["ratio"] for row in results["rows"] if row["table"] == table)
        for table in ("native", "adapter")
    ]
    assert re.findall(r"Geometric mean ([\d.]+);", job.out) == [f"{mean:.2f}" for mean in means]


@pytest.mark.parametrize("cells", ["-k random", "--adapter -k #"])
def test_the_worst_random_spellings_are_listed(tmp_path, cells):
    options = ["--draws", "14", *cells.split(), "--json", "e.json"]
    job = launch(3, "-m", "pycoll.bench", *QUICK, *options, cwd=tmp_path, limit=180)
    assert (job.status, job.err) == (0, "")
    assert max(map(len, job.out.splitlines())) <= 80
    rows = sorted(json.loads((tmp_path / "e.json").read_text())["rows"], key=lambda r: r["ratio"])
    assert re.findall(r"s  (#\d+)", job.out) == [row["name"].split()[0] for row in rows[:10]]


def test_cells_are_chosen_by_name():
    job = launch(2, "-m", "pycoll.bench", "--everyday", "--list", "-k", "native: offset,: Gatherv")
    assert job.out.splitlines() == [
        "native: offset",
        "adapter: Gatherv float64[100]",
        "adapter: Gatherv float64[20000]",
    ]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--everyday -k nothing", "no cell has 'nothing' in its name"),
        ("--everyday --draws many", "'many' is not a whole number"),
        ("--everyday --isolated", "--isolated does not go with --everyday"),
        ("--everyday -t shm,mpi", "takes one transport"),
        ("--everyday --json no/folder.json", "no folder"),
        ("--adapter", "--adapter needs --everyday"),
        ("--seed 3", "--seed needs --everyday"),
    ],
)
def test_mistakes(options, shown):
    job = launch(2, "-m", "pycoll.bench", *options.split())
    assert (job.status, job.err.count(shown)) == (2, 1), job.err


def test_a_result_that_is_wrong_on_one_rank_is_not_timed(tmp_path):
    text = """
        from pycoll.bench import cli

        class Miscounting(pycoll.Communicator):
            def __getattribute__(self, name):
                if name == "offset" and self.rank == 1:
                    return lambda n: (0, 0)
                if name == "offset":
                    return lambda n: (0, 2 * n + 7)
                return super().__getattribute__(name)

        pycoll.Communicator = Miscounting
        sys.exit(cli.main(["--everyday", "-k", "native: offset"]))
    """
    job = launch(2, script(tmp_path, text))
    assert job.status == 1 and "WRONG RESULT from pycoll: offset" in job.out
    assert "Geometric mean" not in job.out
