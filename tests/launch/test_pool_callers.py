"""A pool under each kind of caller: a script, a rank, another host and a notebook's kernel."""

import os
import signal
import subprocess
import sys
import time

import nbformat
import pytest
from nbclient import NotebookClient

from pycoll._system import procfs
from pycoll.launch import launcher
from tests.support import ROOT, launch, run, script

pytestmark = pytest.mark.timeout(120)


def await_end(pids):
    def is_running(pid):
        try:
            return not procfs.stat(pid).ended
        except OSError:
            return False

    deadline = time.monotonic() + 30
    while left := list(filter(is_running, pids)):
        assert time.monotonic() < deadline, left
        time.sleep(0.02)


def test_a_script_with_no_guard_that_never_closes_its_pool(tmp_path):
    text = """
        import atexit
        scale = 2
        class Scaled:
            def of(self, n):
                return scale * n
        pool = pycoll.Pool(2)
        pool.run(lambda comm: atexit.register(print, "bye") and None)
        results = pool.run(lambda comm: (Scaled(), Scaled().of(comm.allreduce(comm.rank + 1))))
        scale = 5
        say(results[1][0].of(1), results[1][1], "mpi4py.MPI" in sys.modules)
        """
    (temporary := tmp_path / "tmp").mkdir()
    job = run([sys.executable, script(tmp_path, text)], os.environ | {"TMPDIR": str(temporary)})
    assert (job.status, job.out, job.err) == (0, "5 6 False\nbye\nbye\n", "")
    assert not list(temporary.iterdir())


def test_ranks_pass_a_scripts_definitions_to_each_other_and_let_its_variables_go(tmp_path):
    text = """
        import dataclasses, enum, gc, weakref
        class Kind(enum.Enum):
            ION = 1
        def double(x):
            return 2 * x
        def trade(comm):
            assert comm.mpi.bcast(double)(2) == 4
            return comm.allgather_object(Particle(Kind.ION, comm.rank))
        def use_table(comm):
            gc.disable()
            comm.table = weakref.ref(table)
            return double(1)
        table = np.zeros(65 << 20, np.uint8)
        with pycoll.Pool(2) as pool:
            for _ in "defined", "defined again":
                @dataclasses.dataclass
                class Particle:
                    kind: Kind
                    rank: int
                say(pool.run(trade)[1] == [Particle(Kind.ION, 0), Particle(Kind.ION, 1)])
            pool.run(use_table)
            say(pool.run(lambda comm: comm.table()))
        """
    job = run([sys.executable, script(tmp_path, text)], os.environ)
    assert (job.status, job.out) == (0, "True\nTrue\n[None, None]\n"), job.err


def test_a_caller_that_is_a_rank_of_another_job(tmp_path):
    text = """
        comm = pycoll.world()
        if comm.rank == 1:
            os.environ.update(WORLD_SIZE="4", RANK="3")
            with pycoll.Pool(3) as pool:
                say(pool.run(lambda comm: int(comm.scan(comm.rank + 1))))
        comm.barrier()
        """
    job = launch(2, script(tmp_path, text))
    assert (job.status, job.out) == (0, "[1, 3, 6]\n"), job.err


def test_nothing_outlives_a_killed_caller(tmp_path):
    text = """
        import ctypes, subprocess
        def hold_the_gil(comm):
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            comm.barrier()
            print("busy")
            ctypes.PyDLL(None).sleep(600)
        pool = pycoll.Pool(2)
        if not (child := ctypes.PyDLL(None).fork()):
            ctypes.PyDLL(None).sleep(600)
        say(child)
        pool.run(hold_the_gil)
        """
    (temporary := tmp_path / "tmp").mkdir()
    command, variables = [sys.executable, script(tmp_path, text)], {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables) as caller:
        child = int(caller.stdout.readline())
        try:
            assert caller.stdout.readline() == b"busy\n"
            processes = set(launcher.descendants(caller.pid)) - {child}
            caller.kill()
            assert len(processes) >= 8
            await_end(processes)
        finally:
            caller.kill()
            os.kill(child, signal.SIGKILL)
    assert not list(temporary.iterdir())


def test_two_hosts(hosts, tmp_path):
    a, b = hosts.names.values()
    text = f"""
        import ctypes, socket
        def work(comm, x):
            print("on", socket.gethostname())
            return comm.allreduce(x * comm.rank)
        with pycoll.Pool(3, hosts="{a}:1,{b}:2") as pool:
            x = np.arange(500_000)
            assert all((total == 3 * x).all() for total in pool.run(work, x))
            try:
                pool.run(lambda comm: comm.rank == 2 and ctypes.string_at(0))
            except pycoll.PeerError as error:
                say("crashed", error.rank, "string_at" in str(error))
        """
    variables = {"HYDRA_LAUNCHER": "ssh", "UCX_TLS": "tcp,self"}
    variables |= dict.fromkeys(["HYDRA_LAUNCHER_EXEC", "PRTE_MCA_plm_ssh_agent"], str(hosts.agent))
    job = run([hosts.agent, a, sys.executable, script(tmp_path, text)], os.environ | variables)
    expected = ["crashed 2 True", f"on {a}", f"on {b}", f"on {b}"]
    assert (job.status, sorted(job.out.splitlines())) == (0, expected), job.err


# As Jupyter interrupts a kernel: by a signal to its process group.
INTERRUPTED = """
import os, signal, time
kernel, before = os.getpgid(0), pool.run(lambda comm: os.getpid())
pool.run(lambda comm: (comm.rank or os.killpg(kernel, signal.SIGINT), time.sleep(600)))
"""
AFTERWARDS = "print(set(before) & set(pool.run(lambda comm: comm.barrier() or os.getpid())))"


def test_the_notebook_and_an_interrupt_of_its_kernel(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/pool.ipynb", 4)
    notebook.cells[-1:-1] = [
        nbformat.v4.new_code_cell(INTERRUPTED, metadata={"tags": ["raises-exception"]}),
        nbformat.v4.new_code_cell(AFTERWARDS),
    ]
    NotebookClient(notebook, timeout=60).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    _, drawn, _, failed, mismatched, _, afterwards, _ = (
        "".join(output.get("text", "") for output in each) for each in outputs
    )
    assert sorted(drawn.splitlines()) == [f"rank {r} has drawn 100000 samples" for r in range(3)]
    assert 'File "Cell In[4]", line 2, in mean\n    weight = 1 / (comm.rank - 1)' in failed
    assert "rank 2: allreduce(float64[12], op=sum) at Cell In[5]:2" in mismatched
    assert outputs[5][0].ename == "KeyboardInterrupt" and afterwards == "set()\n"
