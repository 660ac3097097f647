import json
import os
import signal
import subprocess
import sys

import pytest

from pycoll import Timing
from pycoll._cli.main import main
from pycoll.launch import launcher
from tests.support import launch, run, script

PYCOLL = [sys.executable, "-m", "pycoll"]


def test_run_passes_on_arguments_and_settings(tmp_path):
    path = script(
        tmp_path,
        "c = pycoll.world(); say(c.size, c._engine.settings.timeout, __name__, sys.argv[1:])",
    )
    arguments = ["-n", "a b", ":", "$HOME", "-m"]
    for program in ([path], ["-m", "job"]):
        job = run([*PYCOLL, "run", "-n", "4", "--timeout", "9", *program, *arguments], cwd=tmp_path)
        assert job[:3] == (0, f"4 9.0 __main__ {arguments}\n" * 4, "")


def test_run_ends_a_job_that_one_rank_leaves(tmp_path):
    path = script(
        tmp_path, "from mpi4py.MPI import COMM_WORLD as c; sys.exit(7) if c.rank else c.Barrier()"
    )
    assert run([*PYCOLL, "run", "-n", "2", path]).status == 7


def test_run_passes_on_signals(tmp_path):
    path = script(tmp_path, "pycoll.world().barrier(); say('up'); time.sleep(60)")
    with subprocess.Popen([*PYCOLL, "run", "-n", "2", path], stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"up\n"
            job.send_signal(signal.SIGTERM)
            assert job.wait(30) != 0
        finally:
            launcher.stop(job)


def test_an_unchanged_program_is_accelerated(tmp_path):
    text = """
        import mpi4py
        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
        say(MPI.COMM_WORLD.allreduce(1), MPI.COMM_WORLD.stats()["accelerated"], MPI.Query_thread())
    """
    path = script(tmp_path, text)
    assert run([*PYCOLL, "run", "-n", "2", "--accelerate", path])[:2] == (0, "2 1 1\n" * 2)
    assert launch(2, "-m", "pycoll", "run", "--accelerate", path)[:2] == (0, "2 1 1\n" * 2)


def test_doctor():
    job = run([*PYCOLL, "doctor"])
    assert "ok    shared memory" in job.out and "ok    launcher" in job.out
    job = run([*PYCOLL, "doctor"], os.environ | {"MPI4PY_LIBMPI": "/no/libmpi.so"})
    assert job.status == 1 and "pip install mpich" in job.out


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "belongs to another MPI"),
        ({"MPI4PY_LIBMPI": "/no"}, "pip install mpich"),
    ],
)
def test_a_broken_installation_is_explained(variables, advice):
    job = run([sys.executable, "-c", "import pycoll; pycoll.world()"], os.environ | variables)
    assert job.status == 1 and advice in job.err


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("explain scan -n 8 --bytes 1M", "read_reduce rank 6 . input[0] -> output[0]"),
        ("explain allreduce -n 4 --hosts 2,2 --bytes 16M", "algorithm  hierarchical_striped"),
        (
            "simulate alltoall -n 4,64 --timing ethernet-1g --budget 999 --plot {}/p.png",
            "flat on 64 ranks",
        ),
        ("simulate scan -n 3 --timing ethernet-1g --simgrid {}/out", "smpirun -np 3"),
        ("simulate scan -n 3 --timing latency:x", "error: latency: 'x'"),
        ("explain scan -n 2 --algorithm ring", "unknown scan algorithm 'ring'"),
        ("tune --show {}/none", "No such file"),
        ("benhc", "did you mean 'bench'"),
    ],
)
def test_commands_without_a_launcher(tmp_path, capsys, arguments, shown):
    main(arguments.format(tmp_path).split())
    assert shown in "".join(capsys.readouterr())


def test_tune_then_show_and_explain(tmp_path, capsys):
    path = str(tmp_path / "t.bin")
    job = launch(
        3,
        "-m",
        "pycoll",
        "tune",
        "--output",
        path,
        "--seconds",
        "8",
        "--collectives",
        "scan,gather,alltoall",
    )
    assert job.status == 0, job.err
    main(["tune", "--show", path, "--json"])
    assert {c["collective"] for c in json.loads(capsys.readouterr().out)["choices"]} == {
        "scan",
        "gather",
        "alltoall",
    }
    main(["explain", "scan", "-n", "3", "--tuning", path])
    assert "the tuning file says so" in capsys.readouterr().out


def test_calibrate(tmp_path):
    job = launch(
        2,
        "-m",
        "pycoll",
        "calibrate",
        "-e",
        "64K",
        "--output",
        "link.txt",
        "--plot",
        "fit.svg",
        cwd=tmp_path,
    )
    if "the run is disturbed" in job.err:
        pytest.skip("other work on this machine keeps the times from repeating")
    assert job.status == 0, job.err
    assert Timing.load(tmp_path / "link.txt").transfer_time(8) > 0
    assert "<svg" in (tmp_path / "fit.svg").read_text()
