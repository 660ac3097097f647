import math
import os
import sys

import pytest

import pycoll
from pycoll._runtime.settings import Settings
from pycoll._session.config import read_settings
from pycoll.transport.mpi.library import MPI
from tests.support import run


def test_importing_starts_nothing():
    code = "from pycoll import *; import sys; print({'mpi4py.MPI', 'rich'} & {*sys.modules})"
    assert run([sys.executable, "-c", code]).out == "set()\n"


def test_without_a_launcher_the_world_has_one_rank():
    code = "import pycoll; c = pycoll.world(); print(c.size, c is pycoll.world(), c.scan([4, 2]))"
    job = run([sys.executable, "-c", code])
    assert (job.status, job.out, job.err) == (0, "1 True [4 2]\n", "")


def test_a_misspelt_variable_is_named_once():
    code = "import pycoll; pycoll.world().dup().barrier(); pycoll.Communicator().barrier()"
    variables = {"PYCOLL_TIMOUT": "3", "PYCOLL_CHECK": "fast", "PYCOLL_MY_OWN": "1"}
    job = run([sys.executable, "-c", code], os.environ | variables)
    assert job.err == "pycoll: PYCOLL_TIMOUT has no effect; did you mean PYCOLL_TIMEOUT?\n"


def test_keywords_beat_the_environment(monkeypatch):
    assert read_settings({}).timeout == math.inf
    monkeypatch.setenv("PYCOLL_TIMEOUT", " 2.5 ")
    monkeypatch.setenv("PYCOLL_ORDERED", "Yes")
    monkeypatch.setenv("PYCOLL_TRANSPORT", "")
    monkeypatch.setenv("PYCOLL_ALGORITHMS", " scan = chain, allreduce=star,")
    assert read_settings({"ordered": False}) == Settings(
        timeout=2.5, algorithms={"scan": "chain", "allreduce": "star"}
    )
    monkeypatch.setenv("PYCOLL_CHECK", "strikt")
    with pytest.raises(pycoll.ConfigError, match=r"PYCOLL_CHECK: .*did you mean 'strict'"):
        read_settings({})


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"transport": "tcp"}, "transport: unknown value 'tcp'"),
        ({"progress": "threads"}, "progress: .*did you mean 'thread'"),
        ({"timeout": 0}, "0 is not a positive"),
        ({"timeout": math.nan}, "nan is not a positive"),
        ({"ordered": "maybe"}, "neither true nor false"),
        ({"algorithms": "scan=chian"}, "did you mean 'chain'"),
        ({"algorithms": "skan=chain"}, "unknown collective 'skan'"),
        ({"algorithms": "chain"}, "collective=algorithm"),
        ({"algorithms": "scan=chain,scan=flat"}, "both chain and flat"),
        ({"algorithms": "allreduce=ring", "ordered": True}, "ring does not suit ordered=True"),
    ],
)
def test_bad_settings_are_named(keywords, complaint):
    with pytest.raises(pycoll.ConfigError, match=complaint):
        read_settings(keywords)


@pytest.mark.ranks(3)
def test_ranks_compare_their_settings():
    odd = MPI.COMM_WORLD.rank == 2
    with pytest.raises(
        pycoll.MismatchError,
        match=r"ranks 0-1: +ordered=False at test_settings.py:\d+\n +rank 2: +ordered=True",
    ):
        pycoll.Communicator(ordered=odd)
    with pytest.raises(pycoll.ConfigError, match="rank 2: transport: unknown value 'x'"):
        pycoll.Communicator(transport="x" if odd else "mpi")


@pytest.mark.ranks(3)
def test_a_whole_job_trace_needs_every_rank(monkeypatch, tmp_path):
    if MPI.COMM_WORLD.rank == 2:
        monkeypatch.setenv("PYCOLL_TRACE", str(tmp_path / "run.json"))
    with pytest.raises(pycoll.MismatchError, match=r"0-1: +trace=off at .*\n +rank 2: +trace=on"):
        pycoll.Communicator()
