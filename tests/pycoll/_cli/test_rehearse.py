import json
import shlex
import shutil
import sys

import pytest

from pycoll import Timing
from pycoll._cli import main
from pycoll._trace import reading
from tests.support import run, script

PROGRAM = """
    from mpi4py import MPI
    comm, x = MPI.COMM_WORLD, np.ones(123)
    request = comm.Iallreduce(x, np.empty_like(x))
    comm.Sendrecv_replace(x, (comm.rank + 1) % comm.size)
    request.Wait()
    pycoll.world().barrier()
    if comm.rank == 0:
        say("ran on", comm.size, *sys.argv[1:])
    sys.exit(3 * (comm.size == 3))
"""
TIMING = "latency:1s bandwidth:1GBps cpu-factor:0"


def rehearse(folder, *words):
    path = script(folder, PROGRAM)
    return run([sys.executable, "-m", "pycoll", "rehearse", *words, path, "-n", "x"], cwd=folder)


def test_a_rehearsal_gives_its_figures_and_files(tmp_path):
    files = shlex.split("--json r.json --plot r.png --trace t.json --simgrid replay")
    private = [tmp_path / name for name in ("r.json", "r.png", "t.json")]
    for path in private:
        path.touch(0o600)
    job = rehearse(tmp_path, "-n", "4,2", "--timing", TIMING, *files)
    assert (job.status, job.err) == (0, "")
    assert {path.stat().st_mode & 0o777 for path in private} == {0o600}
    assert "ran on 2 -n x\nran on 4 -n x\n" in job.out
    assert ["4", "4", "s", "0.50", "25%", "0%", "100%", "0%"] in map(str.split, job.out.split("\n"))
    runs = json.loads((tmp_path / "r.json").read_text())["runs"]
    figures = [run[key] for run in runs for key in ("ranks", "seconds", "speedup", "efficiency")]
    assert figures == pytest.approx([2, 2, 1, 1, 4, 4, 0.5, 0.25], rel=1e-4)
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    assert reading.load(tmp_path / "t.json").seconds == pytest.approx(4, rel=1e-4)
    exported = Timing.load(tmp_path / "replay/platform.xml")
    assert exported == Timing.parse(f"{TIMING} clock:virtual lat-factor:1 bw-factor:1")
    verbs = [line.split()[1] for line in (tmp_path / "replay/rank-3.txt").read_text().splitlines()]
    assert [verbs.count(verb) for verb in ("isend", "irecv", "wait")] == [5, 5, 10]
    if shutil.which("smpirun"):
        command = shlex.split(job.out.partition("&& ")[2])
        assert "Simulation time 4.0000" in run(command, cwd=tmp_path / "replay").err


def test_a_failing_program_keeps_the_earlier_figures_and_its_status(tmp_path):
    job = rehearse(tmp_path, "-n", "1,3", "--timing", TIMING)
    assert job.status == 3 and "the program failed on 3 ranks" in job.err
    assert "against 1 rank." in job.out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("-n 2 SCRIPT", "give --timing"),
        ("-n 2 --timing ethernet-1g", "give a script"),
        ("-n 2 --timing ethernet-1g nowhere.py", "there is no script"),
        ("-n 2,8 --timing straggler:3:1s SCRIPT", "straggler 3 is out of range on 2 ranks"),
        ("-n 10000000 --timing ethernet-1g SCRIPT", "more than this machine's"),
        ("-n 2 --timing ethernet-1g --json no/where.json SCRIPT", "no folder"),
        ("-n 2 --timing latency:1s --simgrid out SCRIPT", "`bandwidth`"),
    ],
)
def test_mistakes_are_named_before_anything_runs(capsys, words, complaint):
    assert main.main(["rehearse", *words.replace("SCRIPT", __file__).split()]) == 2
    assert complaint in capsys.readouterr().err
