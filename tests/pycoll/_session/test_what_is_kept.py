"""However a job ends, it keeps what it would under plain Python and mpiexec, which is the oracle.

The jobs mostly sleep, so they run side by side.
"""

import gzip
import itertools
import random
import sys
import textwrap
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from tests.support import WAYS, launch, run

PROGRAM = """
import atexit, gzip, os, sys, time
from mpi4py import MPI
rank, library = MPI.COMM_WORLD.rank, sys.argv[1]
def note(name, seconds=0):
    time.sleep(seconds)
    with open(f"{{name}}{{rank}}", "w") as file:
        file.write(name)
class Saver:
    def __del__(self, open=open):
        with open(self.path, "w") as file:
            file.write("destructor")
saver = Saver()
saver.path = f"destructor{{rank}}"
atexit.register(note, "early handler")
if library == "pycoll":
    import pycoll
    comm = pycoll.world()
    comm.on_task(lambda task: None)
    assert comm.allreduce([1], lambda left, right: left + right) == comm.size
else:
    comm = MPI.COMM_WORLD
atexit.register(note, "late handler", {seconds} * (rank == {saver} and {saves_at_exit}))
text, packed = open(f"text{{rank}}", "w"), gzip.open(f"packed{{rank}}", "wt")
text.write("open"), packed.write("open")
try:
    if rank in {enders}:
        print(time.monotonic(), flush=True)
        {ending}
    else:
        {others}
finally:
    note("finally", {seconds} * (rank == {saver} and not {saves_at_exit}))
"""
ENDINGS = ("pass", "raise KeyError('the cause')", "sys.exit(0)", "sys.exit(3)")
RUN = ("-m", "pycoll", "run")
IN_PYCOLL, IN_MPI = "comm.barrier()", "MPI.COMM_WORLD.Barrier()"


class Case(NamedTuple):
    ending: str
    enders: tuple
    others: str = "pass"
    ranks: int = 2
    saver: int = 0
    seconds: float = 0
    saves_at_exit: bool = False
    way: str = "shm"
    starter: tuple = RUN
    library: str = "pycoll"

    def __str__(self):
        return f"{self.ending} on {len(self.enders)} of {self.ranks}, {self.others}, {self.library}"


def drawn():
    dice = random.Random(1)
    kinds = [
        *itertools.product(ENDINGS, [None, "pass", IN_PYCOLL]),
        *itertools.product(ENDINGS[1::2], [IN_MPI]),
    ]
    for ending, others in kinds:
        ranks = dice.choice([2, 3])
        enders = (dice.randrange(ranks),) if others else tuple(range(ranks))
        # Only `pycoll run` sees the status of a sys.exit.
        starter = RUN if "3" in ending and others != "pass" else dice.choice([(), RUN])
        saving = (dice.randrange(ranks), 2, dice.random() < 0.5)
        yield Case(ending, enders, others or "pass", ranks, *saving, dice.choice([*WAYS]), starter)


CASES = [
    # These save for longer than any grace that pycoll gives.
    Case("sys.exit(3)", (1,), seconds=12),
    Case(ENDINGS[1], (1,), IN_MPI, saver=1, seconds=12, saves_at_exit=True, starter=()),
    Case(ENDINGS[1], (1,), seconds=12, library="mpi4py"),
    Case(ENDINGS[1], (1,), f"rank and {IN_MPI}", 3, library="mpi4py"),
    *drawn(),
]


def end(folder, case, plain):
    folder.mkdir()
    path = folder.with_suffix(".py")
    path.write_text(PROGRAM.format(**case._asdict()))
    words = [path, "mpi4py"] if plain else [*case.starter, path, case.library]
    job = launch(case.ranks, *words, cwd=folder, **WAYS[case.way])
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    unpacked = {k: zlib.decompressobj(31).decompress(v) for k, v in files.items() if "packed" in k}
    return job, files | unpacked


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    def both(case, folder):
        # Where plain would hang, the ranks that end keep what they do if the others do not wait.
        plain = end(folder / "plain", case._replace(others="pass", seconds=0), True)
        return plain, end(folder / "ours", case, False)

    with ThreadPoolExecutor(4) as pool:
        yield {case: pool.submit(both, case, tmp_path_factory.mktemp("job")) for case in CASES}


def test_a_job_keeps_its_files_its_exit_handlers_and_its_status(jobs, subtests):
    for case in CASES:
        with subtests.test(str(case)):
            (plain, expected), (job, files) = jobs[case].result()
            assert len(expected) == 6 * case.ranks
            for rank in range(case.ranks):
                if rank not in case.enders and case.others in (
                    IN_MPI,
                    rank and f"rank and {IN_MPI}",
                ):
                    expected = {k: v for k, v in expected.items() if not k.endswith(str(rank))}
            kept = {name for name in expected if files.get(name) == expected[name]}
            assert {name for name in expected if expected[name]} - kept == set(), job.err
            assert job.status == (plain.status or int(case.others != "pass")), job.err
            if "raise" in case.ending:
                assert job.err.count("Traceback") == len(case.enders), job.err
            if case.others != "pass":
                assert job.ended - float(job.out.split()[0]) < 15 + case.seconds


def started(tmp_path, text, ranks=2, **variables):
    (tmp_path / "job.py").write_text(textwrap.dedent(text))
    return launch(ranks, "job.py", cwd=tmp_path, **variables)


HASTY = """
        import atexit, os, signal, sys, time
        from mpi4py import MPI
        import pycoll
        from pycoll.transport.mpi import abort, rollcall
        rollcall.PAUSE_SECONDS, abort.GRACE_SECONDS, abort._SHUTDOWN_SECONDS = 0.3, 1, 1
        rank = MPI.COMM_WORLD.rank
"""


@pytest.mark.parametrize(
    "trap",
    [
        "atexit.register(MPI.COMM_WORLD.Barrier)",
        "atexit.register(comm.barrier)",
        "trap = type('Trap', (), {'__del__': lambda _, meet=MPI.COMM_WORLD.Barrier: meet()})()",
    ],
    ids=["a handler in MPI", "a handler in pycoll", "a destructor in MPI"],
)
def test_a_failed_rank_whose_shutdown_waits_for_its_peer_ends_the_job(tmp_path, trap):
    text = f"""
        comm = pycoll.world()
        {trap}
        file = open(f"text{{rank}}", "w")
        file.write("open")
        assert rank == 0
        MPI.COMM_WORLD.recv()
    """
    assert started(tmp_path, HASTY + text).status == 1
    assert (tmp_path / "text1").read_text() == "open"


def test_watching_a_failed_ranks_destructor_loses_none_of_its_files(tmp_path):
    text = """
        import gzip
        from pycoll.transport.mpi import activity
        abort._POLL_SECONDS = 0
        activity._calls_mpi = eval("lambda frame: sleep(0.2)", {"sleep": time.sleep})
        class Saver:
            def __del__(self, now=time.monotonic):
                until = now() + 0.5
                while now() < until:
                    pass
        saver, packed = Saver(), gzip.open(f"packed{rank}", "wt")
        packed.write("open")
        pycoll.world()
        assert rank == 0
    """
    assert started(tmp_path, HASTY + text).status == 1
    assert gzip.decompress((tmp_path / "packed1").read_bytes()) == b"open"


def test_a_rank_that_raises_before_its_peers_have_a_communicator_ends_the_job(tmp_path):
    text = """
        file = open(f"text{rank}", "w")
        file.write("open")
        assert rank == 0
        pycoll.world()
    """
    assert started(tmp_path, HASTY + text).status != 0
    assert (tmp_path / "text1").read_text() == "open"


@pytest.mark.parametrize("way", WAYS, ids="over_{}".format)
def test_ranks_that_do_not_need_the_failed_one_finish_their_work(tmp_path, way):
    text = """
        pair = pycoll.world().split(rank == 0)
        assert rank != 0
        until = time.monotonic() + 3
        while pair.allreduce(time.monotonic() < until, "all"):
            time.sleep(0.002 * pair.rank)
        os.write(1, b"done")
    """
    job = started(tmp_path, HASTY + text, 3, **WAYS[way])
    assert job[:2] == (1, "donedone"), job.err


def test_a_rank_that_waits_at_exit_has_saved_before_the_job_is_killed(tmp_path):
    text = """
        import atexit, os, signal, time
        atexit.register(lambda: open("handler", "w").close())
        import pycoll
        if pycoll.world().rank:
            time.sleep(1.5)
            os.kill(os.getpid(), signal.SIGKILL)
        file = open("text", "w")
        file.write("open")
    """
    assert started(tmp_path, text).status != 0
    assert (tmp_path / "text").read_text() == "open" and (tmp_path / "handler").exists()


def test_being_installed_changes_no_program_that_imports_torch(tmp_path):
    pytest.importorskip("torch")
    text = """
        import sys, time
        import torch
        from mpi4py import MPI
        assert sys.excepthook is sys.__excepthook__ and "pycoll" in sys.modules
        __import__("importlib").import_module("pycoll.transport.mpi.abort").GRACE_SECONDS = 0
        file = open(f"text{MPI.COMM_WORLD.rank}", "w")
        time.sleep(3 * MPI.COMM_WORLD.rank)
        file.write("open")
        raise KeyError
    """
    job = started(tmp_path, text)
    assert (job.status, job.err.count("KeyError\n") >= 2) == (1, True), job.err
    assert [(tmp_path / f"text{rank}").read_text() for rank in (0, 1)] == ["open", "open"]


SHOWN = "import sys; print(sys.path, sys.argv, __file__, __spec__ and __spec__.name, sys.flags)"


@pytest.mark.parametrize("safe_path", ["", "1"])
@pytest.mark.parametrize("program", ["elsewhere/job.py", "elsewhere", "-m job"])
def test_pycoll_run_imports_what_python_would(tmp_path, monkeypatch, program, safe_path):
    for folder in ("elsewhere", "library"):
        (tmp_path / folder).mkdir()
    for name in ("elsewhere/job.py", "elsewhere/__main__.py", "library/job.py"):
        (tmp_path / name).write_text(SHOWN)
    (tmp_path / "json.py").write_text("raise SystemExit('this was imported')")
    monkeypatch.setenv("PYTHONSAFEPATH", safe_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    command = sys.executable.rpartition("/")[0] + "/pycoll"
    plain = run([sys.executable, *program.split(), "x"], cwd=tmp_path)
    assert plain.status == 0
    assert run([command, "run", "-n", "1", *program.split(), "x"], cwd=tmp_path)[:3] == plain[:3]


SHADOWING = """
import sys, json, signal, random, token, tempfile, runpy, os
print([hasattr(each, "MINE") for each in (json, signal, random, token, tempfile, runpy, os)])
print("json.decoder" in sys.modules)
"""


@pytest.mark.parametrize("options", ["", "-n 1"])
@pytest.mark.parametrize("program", ["own/job.py", "own", "-m job"])
def test_a_programs_own_modules_hide_the_standard_ones(tmp_path, program, options):
    own = tmp_path / "own"
    (own / "tempfile").mkdir(parents=True)  # no package, so it hides nothing
    for name in ("json", "signal", "token", "runpy", "os"):
        (own / f"{name}.py").write_text("MINE = 1")
    (own / "random").mkdir()
    (own / "random/__init__.py").write_text("MINE = Random = 1")
    for name in ("job.py", "__main__.py"):
        (own / name).write_text(SHADOWING)
    command, cwd = (
        sys.executable.rpartition("/")[0] + "/pycoll",
        own if " " in program else tmp_path,
    )
    plain = run([sys.executable, *program.split()], cwd=cwd)
    assert plain.out.startswith("[True, True, True, True, False"), plain
    assert run([command, "run", *options.split(), *program.split()], cwd=cwd)[:3] == plain[:3]
