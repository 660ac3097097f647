"""Every call and some models give Gloo's results, however the ranks are started and placed."""

import concurrent.futures
import os
import shlex
import sys

import pytest

from tests.pycoll._adapters.with_torch.starting import TORCHRUN, VARIABLES, all_succeed, torchrun
from tests.support import ROOT, run

JOB = ["-m", "tests.pycoll._adapters.with_torch.job"]
MEETING = ["--master-addr", "10.77.0.1", "--master-port", "29500"]


@pytest.mark.parametrize("ranks", [2, 3])
def test_calls_and_models_on_one_host(ranks):
    job = torchrun(ranks, *JOB, 12, "models")
    assert (job.status, job.out) == (0, "agrees over shm, MPI loaded: False\n" * ranks), job.err


@pytest.mark.parametrize(
    "variables",
    [{"PYCOLL_PROGRESS": "calls"}, {"PYCOLL_CHECK": "strict"}, {"PYCOLL_TIMING": "ethernet-10g"}],
    ids=["no thread", "strict", "timed"],
)
def test_calls_under_other_settings(tmp_path, variables):
    body = """
    from tests.pycoll._adapters.with_torch import every_call
    join()
    every_call.compare(dist.group.WORLD, dist.new_group(backend="gloo"), 3)
    """
    all_succeed(3, tmp_path, body, **variables)


def test_two_hosts_without_mpi(hosts):
    def on(host, node, ranks):
        words = [*TORCHRUN, "--nnodes", 2, "--node-rank", node, "--nproc-per-node", ranks]
        command = f"cd {shlex.quote(str(ROOT))}; exec " + shlex.join(
            map(str, [*words, *MEETING, *JOB, 4])
        )
        return run([hosts.agent, hosts.names[host], command], os.environ | VARIABLES, 300)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = list(pool.map(on, "ab", (0, 1), (1, 2)))
    for job, ranks in zip(jobs, (1, 2), strict=True):
        assert (job.status, job.out) == (0, "agrees over Gloo, MPI loaded: False\n" * ranks), (
            job.err
        )


def test_two_hosts_under_mpirun(hosts):
    variables = VARIABLES | {"MASTER_ADDR": MEETING[1], "MASTER_PORT": MEETING[3]}
    program = ["env", *map("=".join, variables.items()), sys.executable, *JOB, 4]
    job = run(hosts.command("a:1,b:2", program), limit=300, cwd=ROOT)
    assert (job.status, job.out) == (0, "agrees over mpi, MPI loaded: True\n" * 3), job.err


def test_the_example_finds_its_line():
    job = torchrun(3, "examples/ddp_regression.py")
    assert (job.status, job.out) == (0, "y = 2.00 x0 -3.00 x1 +0.50\n"), job.err
