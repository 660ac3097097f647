"""Which of the processes below a launcher are ranks, and that none of several computes alone."""

import os
import shlex
import shutil
import sys

import pytest

from pycoll.launch import launcher
from tests.support import launch, run, script

CHILD = """
def child(*_):
    import pycoll
    comm = pycoll.world()
    try:
        return comm.allreduce(1)
    except pycoll.Error as error:
        return f"{comm.rank} of {comm.size}" if "belongs to" in str(error) else str(error)
"""
PARENT = """
import multiprocessing, os, subprocess, sys
from child import child

def children():
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            yield pool.apply(child)
    command = [sys.executable, "-c", "import child; print(child.child(), end='')"]
    yield subprocess.check_output(command, text=True)
    shell = ["sh", "-c", '"$@"; true', "", *command]
    yield subprocess.check_output(shell, text=True, close_fds=False)

if __name__ == "__main__":
    exec(sys.argv[1])
    found = set(children())
    import pycoll
    comm = pycoll.world()
    assert found == {f"{comm.rank} of 2"}, found
    os.write(1, b"%d" % comm.allreduce(1))
"""


@pytest.mark.parametrize(
    "before", ["import pycoll", "import mpi4py.MPI", "import pycoll; pycoll.world()"]
)
def test_a_ranks_children_have_its_place_and_cannot_communicate(tmp_path, before):
    (tmp_path / "child.py").write_text(CHILD)
    (tmp_path / "parent.py").write_text(PARENT)
    job = launch(2, "parent.py", before, cwd=tmp_path)
    assert job[:2] == (0, "22"), job.err


def test_a_child_that_outlives_its_parent_is_no_rank(tmp_path):
    (tmp_path / "child.py").write_text(CHILD)
    path = script(
        tmp_path,
        """
        import subprocess
        code = "import time, child; time.sleep(0.2); print(child.child())"
        command = ["sh", "-c", '"$@" &', "", sys.executable, "-c", code]
        say(subprocess.check_output(command, text=True, close_fds=False).strip())
        """,
    )
    assert launch(1, path, cwd=tmp_path)[:2] == (0, "0 of 1\n")


SUM = "import os, pycoll; os.write(1, b'<%d>' % pycoll.world().allreduce(1))"
CALL = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], close_fds=False))"
WRAPPERS = {
    "a shell and env": ["sh", "-c", 'env A=1 "$@"; exit $?', "", "timeout", "60"],
    "gdb": ["gdb", "-batch", "-nx", "--readnever", "-return-child-result", "-ex", "run", "--args"],
    "Python": [sys.executable, "-c", CALL],
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_leaves_its_child_the_rank(tmp_path, wrapper):
    if not shutil.which(WRAPPERS[wrapper][0]):
        pytest.skip(f"needs {wrapper}")
    starter = launcher.find()
    program = [sys.executable, "-m", "pycoll", "run", str(script(tmp_path, SUM))]
    job = run(starter.command(2, [*WRAPPERS[wrapper], *program]), starter.environment(2))
    assert (job.status, job.out.count("<2>")) == (0, 2), job


def pycoll_run(form, *program, cwd=None):
    words = [sys.executable, "-m", "pycoll", "run"]
    if form == "in place":
        return launch(2, *words[1:], *program, cwd=cwd)
    return run([*words, "-n", "2", *program], cwd=cwd)


@pytest.mark.parametrize("form", ["launching", "in place"])
def test_pycoll_runs_program_may_be_a_wrapper(tmp_path, form):
    asks = "import importlib.util; assert importlib.util.find_spec('pycoll').origin"
    (tmp_path / "wrapper.py").write_text(f"{asks}; {CALL}")
    job = pycoll_run(form, tmp_path / "wrapper.py", sys.executable, "-c", SUM)
    assert job[:2] == (0, "<2><2>"), job.err


@pytest.mark.parametrize(
    "before", ["import pycoll", "from pycoll.errors import Error", "import mpi4py.MPI"]
)
def test_pycoll_runs_program_is_the_rank_once_it_imports_pycoll_or_mpi(tmp_path, before):
    (tmp_path / "child.py").write_text(CHILD)
    (tmp_path / "parent.py").write_text(PARENT)
    job = pycoll_run("launching", "parent.py", before, cwd=tmp_path)
    assert job[:2] == (0, "22"), job.err


def test_a_rank_may_launch_a_job_of_its_own(tmp_path):
    """Of the same size, so that Hydra gives the inner rank 0 the variables of the outer one."""
    inner = shlex.join(launcher.find().command(2, [sys.executable, "-c", SUM]))
    path = script(
        tmp_path,
        f"""
        import subprocess
        comm = pycoll.world()
        # Open MPI refuses to start where it finds its own variables.
        kept = {{k: v for k, v in os.environ.items() if not k.startswith(("OMPI", "PMIX", "PRTE"))}}
        if comm.rank == 0:
            subprocess.run({inner!r}, shell=True, env=kept, stdin=subprocess.DEVNULL, check=True)
        comm.barrier()
        """,
    )
    job = launch(2, path)
    assert job[:2] == (0, "<2><2>"), job.err


def test_a_program_that_runs_alone_may_run_others_alone(tmp_path):
    text = f"pycoll.world(); os.spawnl(os.P_WAIT, sys.executable, sys.executable, '-c', {SUM!r})"
    assert run([sys.executable, script(tmp_path, text)])[:2] == (0, "<1>")


ALONE = """
from mpi4py import MPI
for make in (pycoll.world, lambda: pycoll.Communicator(MPI.COMM_WORLD.Dup())):
    try:
        say(make().allreduce(1))
    except pycoll.Error as error:
        say(error)
say("on purpose", pycoll.Communicator(MPI.COMM_SELF).allreduce(1))
"""


@pytest.mark.parametrize(
    ("size", "rank"),
    [
        ("WORLD_SIZE", "RANK"),
        ("WORLD_SIZE", "LOCAL_RANK"),
        ("HOROVOD_SIZE", "HOROVOD_RANK"),
        ("FLUX_JOB_SIZE", "FLUX_TASK_RANK"),
        ("JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_RANK"),
    ],
)
def test_one_of_several_does_not_compute_alone(tmp_path, size, rank):
    job = run([sys.executable, script(tmp_path, ALONE)], os.environ | {size: "3", rank: "0"})
    assert job.out.count(f"one of the 3 processes of the launcher that set {size}") == 2, job
    assert job.out.endswith("on purpose 1\n")


@pytest.mark.parametrize("ranks", [1, 2])
def test_mpis_ranks_may_have_torchs_variables_too(ranks):
    job = launch(ranks, "-c", SUM, WORLD_SIZE="2", RANK="0")
    assert job[:2] == (0, f"<{ranks}>" * ranks), job.err
