"""`pycoll run --check`: mismatches and deadlocks end the job, and nothing else does."""

import re
import sys

import pytest

from tests.pycoll._pmpi.running import program, pycoll
from tests.support import run, script

LONG = "np.ones(40 << 20, 'u1')"  # which no MPI buffers
MISMATCHES = {
    "type": (
        "world.Allreduce(MPI.IN_PLACE, x.view('i8') if rank == 1 else x)",
        r'call 1 on communicator "world"\n.*Allreduce\(float64\[10\], op=sum\)\n'
        r"  rank 1: +Allreduce\(int64\[10\], op=sum\)|rank 1: +Allreduce\(int64",
    ),
    "call": (
        "world.Barrier() if rank else world.Bcast(x)",
        r"rank 0: +Bcast\(float64\[10\], root=0\) at job.py:11",
    ),
    "op": ("world.Scan(x, x.copy(), MPI.MAX if rank else MPI.MIN)", r"rank 0: +Scan\(.*op=min\)"),
    "root": ("world.Ibcast(x, rank % 2).Wait()", r"(?s)non-blocking call 1 .*root=0.*root=1"),
    "size, after many calls on a child": (
        "cart = world.Create_cart([size]); cart.Set_name('grid')\n"
        "for turn in range(3000): cart.Bcast(x[: 10 - (turn == 2500 and rank == 2)])",
        r'(?s)call 2501 on communicator "grid".*rank 2: +Bcast\(float64\[9\]',
    ),
    "one part's size": (
        "world.Gatherv(x[: 3 - (rank == 2)], [x.copy(), [3] * size])",
        r"rank 2: +Gatherv\(sends float64\[2\], root=0\)",
    ),
    "a neighbour's size": (
        "world.Create_cart([size], [True]).Neighbor_allgather(x[: 2 - rank % 2], np.ones(4))",
        r"rank 1: +Neighbor_allgather\(sends bytes\[16\], expects bytes\[32\]\)",
    ),
    "a type, where no rank sends to itself": (
        "counts = [int(peer != rank) for peer in range(size)]\n"
        "y = x.view('f8' if rank else 'i8'); world.Alltoallv([y, counts], [y.copy(), counts])",
        r"rank 0: +Alltoallv\(sends int64\[2\]",
    ),
    "a call that one rank alone makes": ("rank or world.Bcast(x)", r"ranks 1-2: +Finalize\(\)"),
    "window": (
        "window = MPI.Win.Allocate(8, comm=world); window.Fence() if rank else window.Free()",
        r"rank 0: +Win.Free\(\)",
    ),
}
DEADLOCKS = {
    "receives": (
        "world.Recv(x, right, 4)",
        r'1 -> 2 -> 0\n.*Recv\(source=[120/]+, tag=4\) on "world" at job.py:1\d',
    ),
    "sends": (
        f"world.Ssend(x, right); world.Send({LONG}, right)",
        r"ranks 0-2: Ssend\(dest=1/2/0, tag=0",
    ),
    "tags": (
        "world.Isend(x, right, 1); MPI.Request.Waitall([world.Irecv(x.copy(), left, 62)])",
        r"ranks 0-2: Waitall for Irecv\(source=2/0/1, tag=62\)",
    ),
    "communicators": (
        "other = world.Dup(); other.send(0, right); world.recv()",
        r"ranks 0-2: Mprobe\(source=any, tag=any\)",
    ),
    "a collective and a receive": (
        "world.Barrier() if rank else world.Recv(x, 1)",
        r"ranks 1-2: Barrier\(\) on",
    ),
    "the order of two communicators": (
        "for comm in [world.Dup(), world][:: 1 if rank else -1]: comm.Barrier()",
        r'ranks 0-2: Barrier\(\) on "world"/"world.Dup1"/"world.Dup1"',
    ),
    "a rank that has ended": ("rank and world.Probe(0)", r"rank 0: +has ended"),
    "a rank that finalizes": ("rank and world.Recv(x, 0); MPI.Finalize()", r"rank 0: +has ended"),
    "a communicator that has been freed": (
        "other = world.Dup(); other.Recv(x, 0) if rank else other.Free()",
        r'ranks 1-2: Recv\(source=0, tag=any\) on "world.Dup1"',
    ),
    "beside a thread that waits for the main one": (
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "world.Recv(x, right)",
        r"each rank waits for the next in 0 -> 1 -> 2 -> 0",
    ),
    "with work left open in pycoll": (
        "comm = pycoll.world()\nrequest = comm.irecv()\nrank and world.Recv(x, 0)\ncomm.barrier()",
        r"0 -> 1 -> 0\n  rank 0: +barrier",
    ),
    "a call of pycoll's and one of MPI's": (
        "comm = pycoll.world()\nrank == 2 and world.Recv(x, 0)\ncomm.allreduce(x)",
        r"0 -> 2 -> 0\n  ranks 0-1: allreduce.* at job.py:1\d\n.* Recv.* at job.py:1\d",
    ),
}


def complaint_of(job):
    assert job.status != 0 and job.err.count("pycoll: ") == 1, job.err
    return job.err


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_mismatch_ends_the_job(tmp_path, name):
    text, expected = MISMATCHES[name]
    said = complaint_of(pycoll("run", "-n", 3, "--check", program(tmp_path, text), status=1))
    assert "MismatchError: ranks disagree about" in said and re.search(expected, said), said


@pytest.mark.parametrize("name", DEADLOCKS)
def test_a_deadlock_ends_the_job_and_loses_no_output(tmp_path, name):
    text, expected = DEADLOCKS[name]
    opening = f"file = open(f'{tmp_path}/{{rank}}.txt', 'w'); file.write('so far')"
    path = program(tmp_path, opening, text)
    said = complaint_of(pycoll("run", "-n", 3, "--check", path, status=1))
    assert "deadlock" in said and re.search(expected, said), said
    assert [(tmp_path / f"{rank}.txt").read_text() for rank in range(3)] == ["so far"] * 3


@pytest.mark.parametrize("layout", ["a:1,b:2"])
@pytest.mark.parametrize(
    "name",
    [
        "type",
        "op",
        "size, after many calls on a child",
        "receives",
        "a call of pycoll's and one of MPI's",
    ],
)
def test_across_two_hosts(hosts, layout, tmp_path, name):
    text, expected = (MISMATCHES | DEADLOCKS)[name]
    path = program(tmp_path, text.replace("rank == 1", "rank").replace("rank == 2)", "rank > 0)"))
    job = run(hosts.command(layout, [sys.executable, "-m", "pycoll", "run", "--check", path]))
    assert re.search(re.sub(r"rank \d: \+", "", expected), complaint_of(job)), job.err


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("mismatch", r"rank 1: Allreduce\(float64\[3\], op=sum\)"),
        ("deadlock", r"ranks 0-1: Wait for Recv_init\(source=1/0, tag=3\) .* at job.py:\d"),
    ],
)
def test_a_library_that_holds_the_gil_and_starts_mpi_itself(tmp_path, solver, call, expected):
    path = script(tmp_path, f"{solver}\nsolver.{call}()\nsolver.finish()")
    said = complaint_of(pycoll("run", "-n", 2, "--check", path, status=1))
    assert re.search(expected, said), said


def test_two_ranks_are_found_stuck_while_a_third_computes(tmp_path):
    text = "world.Recv(x, 3 - rank) if rank else time.sleep(80)"
    said = pycoll("run", "-n", 3, "--accelerate", program(tmp_path, text), status=1, limit=60).err
    assert "deadlock: each rank waits for the next in 1 -> 2 -> 1" in said


@pytest.mark.parametrize("layout", ["a:2", "a:1,b:1"])
def test_a_timeout_covers_every_call_and_shows_who_is_away(request, tmp_path, layout):
    text = (
        "import ctypes\ndef load(): ctypes.PyDLL(None).sleep(80)\nworld.recv() if rank else load()"
    )
    words = [
        "run",
        "--check" if "b" in layout else "--accelerate",
        "--timeout",
        1,
        program(tmp_path, text),
    ]
    if "b" in layout:
        command = request.getfixturevalue("hosts").command(
            layout, [sys.executable, "-m", "pycoll", *words]
        )
        said = run(command).err
    else:
        said = pycoll(words[0], "-n", 2, *words[1:], status=1, limit=60).err
    assert "CollectiveTimeoutError: rank 1 waited 1 s in an MPI call" in said
    assert "rank 0: not waiting in MPI at job.py:12" in said and "rank 1: Mprobe(source=any" in said
    assert (
        "of rank 0 (most recent call last):\n  job.py:13 in <module>\n  job.py:12 in load" in said
    )


@pytest.mark.parametrize("way", ["shm", "mpi"], ids="over_{}".format)
def test_a_rank_in_mpi_may_have_done_its_part_of_a_call_of_pycolls(tmp_path, way):
    """In each third of the ranks, one is slow, and the last goes on to wait in MPI."""
    text = f"""
        everyone = pycoll.Communicator(transport={way!r})
        case, plain = rank // 3, world.Split(rank // 3)
        comm = everyone.split(case)
        comm.rank == (case == 2) and time.sleep(6)
        request = [comm.ibarrier, comm.barrier, lambda: comm.gather(x)][case]()
        comm.rank == 2 and plain.Recv(x, 0)
        case or request.wait()
        comm.rank == 0 and plain.Send(x, 2)
        plain.Barrier()
    """
    assert pycoll("run", "-n", 9, "--check", program(tmp_path, text)).err == ""


def test_a_deadlock_of_pycolls_own_calls_is_left_to_raise(tmp_path):
    text = """
        comm = pycoll.world().split(rank > 0)
        try:
            rank and comm.recv()
        except pycoll.DeadlockError:
            say("raised")
        world.Ssend(x, 0) if rank else [world.Recv(x) for _ in range(2)]
    """
    assert pycoll("run", "-n", 3, "--check", program(tmp_path, text)).out == "raised\n" * 2


def test_a_rank_that_fails_keeps_its_status_and_is_no_mismatch(tmp_path):
    path = program(tmp_path, "world.Bcast(x) if rank == 0 else sys.exit(3)")
    assert "pycoll" not in pycoll("run", "-n", 2, "--check", path, status=3).err


ALLOWED = """
    as_bytes = [x, MPI.BYTE]
    world.Bcast(as_bytes if rank else x)
    five = MPI.DOUBLE.Create_contiguous(5).Commit()
    world.Bcast([x, 2, five] if rank == 1 else x)
    named = MPI.DOUBLE.Create_contiguous(2).Commit()
    named.Set_name("MPI_POINT")
    world.Bcast([x, 5, named] if rank == 1 else x)
    world.Bcast([x.view("i8"), MPI.LONG_LONG if rank else MPI.INT64_T])
    world.Gather(x.view("f8" if rank % 2 else "i8"), [np.ones(10 * size), MPI.BYTE])
    world.Scatterv([x, [4, 0, 6]] if rank == 0 else None, x[: [4, 0, 6][rank]].copy())
    world.Alltoallv([x, [rank] * size], [x.copy(), list(range(size))])
    world.Allreduce(MPI.IN_PLACE, x, MPI.Op.Create(lambda *_: None, commute=True))

    # A root runs far ahead, and communicators are freed in any order.
    children = [world.Dup() for _ in range(2)]
    time.sleep(0.2 * rank)
    for _ in range(200):
        children[0].Bcast(x[:1])
    for child in children[:: 1 if rank else -1]:
        child.Free()

    # Every MPI keeps non-blocking collectives apart from the others.
    for _ in range(70):
        rank and world.Barrier()
        request = world.Iallreduce(x[:1], total := np.zeros(1))
        rank or world.Barrier()
        request.Wait()
        assert total == size * x[0]
    for end in (MPI.Comm.Free, MPI.Comm.Disconnect):
        child, request = world.Idup()
        world.Barrier(), request.Wait(), child.Barrier(), end(child)
    parent = world.Dup()
    key = MPI.Comm.Create_keyval(lambda old, *_: (old.Barrier(), old.Split())[1])
    parent.Set_attr(key, None)
    for _ in range(22):
        copy = parent.Dup()
        copy.Bcast(x[:1]), copy.Get_attr(key).Barrier()
    half = world.Split(rank > 0)
    inter = half.Create_intercomm(0, world, int(rank == 0))
    for _ in range(70):
        inter.Allgather(x[: 1 + (rank > 0)], np.empty(4 if rank == 0 else 1))

    # Rank 1 seems to need rank 2, which waits for it. But its send has been buffered, its
    # collective needs only the root, and the root is just slow.
    if rank == 0:
        time.sleep(2.5)
        world.Send(x, 1)
    elif rank == 1:
        later = world.Recv_init(x.copy(), 2, 3)
        first = world.Irecv(x.copy(), 2, 3)
        later.Start()
        sends = [world.Issend(x, 2, 4), world.Isend(x[:1], 2, 4), world.Isend(x[:1], 2, 1)]
        MPI.Request.Waitall([*sends, first, world.Irecv(x.copy(), 0)])
        world.Send(x, 2, 2), later.Wait(), later.Free()
    else:
        world.Send(x, 1, 3), world.Recv(x, 1, 4), world.Recv(x, 1, 2)
        world.Recv(x, 1, 1), world.Recv(x, 1, 4), world.Send(x, 1, 3)
"""
THREADS = """
    solver.wait_for_threads()
    import multiprocessing, threading
    event = multiprocessing.get_context("fork").Event()
    if not (child := os.fork()):
        time.sleep(3), event.set(), os._exit(0)
    threading.Thread(target=lambda: (event.wait(), world.Send(x, right))).start()
    world.Recv(x.copy(), left)
    os.waitpid(child, 0)
"""


def test_what_mpi_allows_raises_no_alarm(tmp_path, solver):
    job = pycoll("run", "-n", 3, "--check", program(tmp_path, ALLOWED, solver, THREADS))
    assert "pycoll" not in job.err


@pytest.mark.parametrize("layout", ["a:1,b:2"])
def test_nor_does_it_across_two_hosts(hosts, layout, tmp_path):
    command = [sys.executable, "-m", "pycoll", "run", "--check", program(tmp_path, ALLOWED)]
    job = run(hosts.command(layout, command))
    assert job.status == 0 and "pycoll: " not in job.err, job.err


def test_the_program_gets_the_thread_level_that_it_asked_for(tmp_path):
    text = """
        import mpi4py
        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
        assert MPI.Query_thread() == MPI.THREAD_FUNNELED
        MPI.COMM_WORLD.recv()
    """
    assert "deadlock" in pycoll("run", "-n", 1, "--check", script(tmp_path, text), status=1).err
