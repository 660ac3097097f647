"""A destructor may be collective, though only some ranks keep its object until they shut down."""

import textwrap

import pytest

from tests.support import launch

RUN = ("-m", "pycoll", "run")
LIBRARY = """
from mpi4py import MPI
class Output:
    def __init__(self, meet):
        self.meet, self.file = meet, open(f"text{MPI.COMM_WORLD.rank}", "w")
    def __del__(self):
        self.meet()
        self.file.write("kept")
"""
PROGRAM = """
import atexit, signal, sys
from mpi4py import MPI
import pycoll
from own import Output
rank, meet = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.Barrier
"""
KEEP = "\noutput = Output(meet)\nif rank: del output"
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"
CASES = {
    "only mpi4py": (RUN, KEEP),
    "accelerated": ((*RUN, "--accelerate"), KEEP),
    "an open world": ((), "pycoll.world().allreduce(1)" + KEEP),
    "a call of pycoll's": ((), "comm = pycoll.world().dup(); meet = comm.barrier" + KEEP),
    "an open window": ((), "window = pycoll.world().dup().window(4)" + KEEP),
    "an exit handler": (RUN, "atexit.register(lambda: output if rank == 0 else 0)" + KEEP),
    "a signal handler": (RUN, HANDLER + "\ndef use(): output" + KEEP),
    "a library's class": (RUN, HANDLER + "\nfrom installed import Output" + KEEP),
    "another module": (RUN, "import own\nown.output = Output(meet)\nif rank: del own.output"),
}


def started(folder, starter, text):
    (library := folder / "site-packages").mkdir()
    for path in (folder / "own.py", library / "installed.py"):
        path.write_text(LIBRARY)
    (folder / "job.py").write_text(PROGRAM + textwrap.dedent(text))
    job = launch(2, *starter, "job.py", cwd=folder, limit=30, PYTHONPATH=str(library))
    assert [(folder / f"text{rank}").read_text() for rank in (0, 1)] == ["kept"] * 2, job.err
    return job


@pytest.mark.parametrize("case", CASES)
def test_a_collective_destructor_runs_before_the_wait_at_exit(tmp_path, case):
    assert started(tmp_path, *CASES[case])[:3] == (0, "", "")


def test_so_does_one_that_a_traceback_holds(tmp_path):
    text = """
        from installed import Output
        def main():
            output = Output(meet)
            assert rank
        main()
    """
    job = started(tmp_path, RUN, text)
    assert job.status == 1 and "ends the job" not in job.err


def test_a_daemon_thread_keeps_its_variables(tmp_path):
    text = """
        import threading, time
        class Beat:
            def __del__(self):
                self.is_gone = True
        def work():
            while not hasattr(beat, "is_gone"):
                time.sleep(0.001)
            print("gone", flush=True)
        beat = Beat()
        threading.Thread(target=work, daemon=True).start()
        Output(meet)
        time.sleep(0.5 * rank)
    """
    assert started(tmp_path, RUN, text)[:3] == (0, "", "")
