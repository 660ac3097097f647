"""Slurm, without a cluster: the variables are those that Slurm 22.05 was seen to set."""

import os
import sys

import pytest

from pycoll._system import platform
from pycoll.errors import Error
from pycoll.launch import launcher
from tests.support import launch, run, script

PYCOLL = [sys.executable, "-m", "pycoll"]
BATCH = {"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_TASK_PID": "1"}
STEP = BATCH | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2"}
HYDRA = {"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALNRANKS": "4"}
UNEVEN = {"SLURM_STEP_NUM_TASKS": "9", "SLURM_STEP_TASKS_PER_NODE": "4(x2),1"}
ALONE = (None, None, None)


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        pytest.param(BATCH, ALONE, id="batch script"),
        pytest.param(BATCH | {"SLURM_STEP_NUM_TASKS": "1"}, ALONE, id="salloc's shell"),
        pytest.param(STEP | {"SLURM_PTY_PORT": "4"}, ALONE, id="typed at srun --pty"),
        pytest.param(STEP | {"PMIX_RANK": "1", "SLURM_PROCID": "1"}, (1, 2, 2), id="pmix"),
        pytest.param(UNEVEN | {"SLURM_PROCID": "7", "SLURM_NODEID": "1"}, (7, 9, 4), id="host 1"),
        pytest.param(UNEVEN | {"SLURM_PROCID": "8", "SLURM_NODEID": "2"}, (8, 9, 1), id="host 2"),
        pytest.param(STEP | HYDRA, (5, 8, 4), id="mpiexec in an allocation"),
    ],
)
def test_a_process_knows_its_place(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", variables)
    assert (
        platform.launched_rank(),
        platform.launched_size(),
        platform.launched_on_host(),
    ) == place


@pytest.mark.parametrize(
    "arguments",
    [
        "world.py",
        "-m pycoll run --accelerate plain.py",
        "-m pycoll.bench",
        "-m pycoll doctor",
    ],
)
def test_tasks_that_are_alone_are_told_about_the_mpi_flag(tmp_path, arguments):
    script(tmp_path, "pycoll.world()", "world.py")
    script(tmp_path, "from mpi4py import MPI; MPI.COMM_WORLD.allreduce(1)", "plain.py")
    job = run([sys.executable, *arguments.split()], os.environ | STEP, cwd=tmp_path)
    assert job.status != 0 and "srun --mpi=pmi" in job.out + job.err


def test_a_batch_script_may_run_alone_or_launch(tmp_path):
    path = script(tmp_path, "say(pycoll.world().size)")
    assert run([sys.executable, path], os.environ | BATCH)[:2] == (0, "1\n")
    assert launch(1, path, **STEP)[:2] == (0, "1\n")  # with a daemon on each of two hosts


def test_a_task_does_not_launch_again(tmp_path):
    job = run([*PYCOLL, "run", "-n", "2", script(tmp_path, "")], os.environ | STEP)
    assert job.status == 2 and "already a rank" in job.err


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Makes an srun that prints its arguments, and an scontrol that prints this."""
    monkeypatch.delenv("SLURM_MPI_TYPE", raising=False)

    def site(config):
        for name, line in {"srun": 'echo "$@"', "scontrol": f"echo '{config}'"}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
            (tmp_path / name).chmod(0o755)
        return str(tmp_path / "srun")

    return site


@pytest.mark.parametrize(
    ("family", "default", "variable", "plugin"),
    [
        (launcher.OPEN_MPI, "none", "", "pmix"),
        (launcher.MPICH, "(null)", "", "pmi2"),
        (launcher.INTEL_MPI, "none", "none", "pmi2"),
        (launcher.MPICH, "cray_shasta", "", "cray_shasta"),
        (launcher.OPEN_MPI, "pmix", "pmi2", "pmi2"),
    ],
)
def test_srun_gets_its_own_flags(site, monkeypatch, family, default, variable, plugin):
    srun = site(f"MpiDefault              = {default}")
    monkeypatch.setenv("SLURM_MPI_TYPE", variable)
    command = launcher.Launcher(srun, family).command(2, ["job"], forward=["PYCOLL_TRACE"])
    flags = [f"--mpi={plugin}", "--export=ALL", "--kill-on-bad-exit"]
    assert command == [srun, "-n", "2", *flags, "job"]


def test_a_site_that_does_not_answer(site):
    with pytest.raises(Error, match="set SLURM_MPI_TYPE"):
        launcher.Launcher(site(""), launcher.MPICH).command(2, ["job"])


def test_the_doctor_warns_of_the_default(site, tmp_path):
    site("MpiDefault = none")
    job = run([*PYCOLL, "doctor"], os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert "note  srun on PATH" in job.out and "Use `srun --mpi=pmi" in job.out
