"""Whole programs, which must do under `pycoll run --accelerate` what they do without it."""

import pytest

from tests.support import launch, script


def said(folder, text, ranks=2):
    """The lines that the ranks wrote, in order of their text."""
    job = launch(ranks, "-m", "pycoll", "run", "--accelerate", script(folder, text), limit=30)
    assert job.status == 0 and "Traceback" not in job.err, job.err
    return sorted(job.out.splitlines())


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("MPI.Init()", "MPI.Finalize()"),
        ("MPI.Init_thread(MPI.THREAD_FUNNELED)", "atexit.register(MPI.Finalize)"),
    ],
)
def test_a_program_may_start_and_end_mpi_itself(tmp_path, start, end):
    text = f"""
        import atexit, mpi4py
        mpi4py.rc.initialize = mpi4py.rc.finalize = False
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        assert not MPI.Is_initialized() and isinstance(world, MPI.Intracomm) and world
        {start}
        never_freed = world.Dup()
        say(world.allreduce(world.rank + 1), never_freed.allreduce(1))
        say(world.stats()["accelerated"])
        {end}
        if MPI.Is_finalized():
            never_freed.free()
    """
    assert said(tmp_path, text) == ["1", "1", "3 2", "3 2"]


@pytest.mark.parametrize("calls", [0, 2000])
def test_exit_handlers_may_make_collectives(tmp_path, calls):
    text = f"""
        import atexit, weakref
        def report(when):
            x = np.full(2, MPI.COMM_WORLD.rank + 1.0)
            MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, x)
            child = MPI.COMM_WORLD.Dup()
            say(when, x[0], child.allgather(1), old.bcast(old.rank, 1))
            child.Free()
        atexit.register(report, "before the import")
        from mpi4py import MPI
        old = MPI.COMM_WORLD.Dup()
        atexit.register(report, "before the calls")
        weakref.finalize(report, report, "finalizer")
        for _ in range({calls}):
            old.Barrier()
            MPI.COMM_WORLD.Barrier()
        atexit.register(report, "last")
    """
    times = ["before the calls", "before the import", "finalizer", "last"]
    assert said(tmp_path, text) == sorted([f"{when} 3.0 [1, 1] 1" for when in times] * 2)


def test_a_callback_of_mpis_finalize_may_make_collectives(tmp_path):
    """It is how PETSc and HDF5 clean up."""
    text = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        def report(*_):
            world.Allreduce(MPI.IN_PLACE, x := np.ones(1))
            say(x[0])
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=report), None)
        world.Barrier()
        MPI.Finalize()
    """
    assert said(tmp_path, text) == ["2.0"] * 2


# One job answers all of these, each on its own.
FACTS = {
    "the world is pickled by name": "pickle.loads(pickle.dumps(world)) is world",
    "in every protocol": "all(pickle.loads(pickle.dumps(world, n)) is world for n in range(6))",
    "an object that holds it is pickled": "pickle.loads(pickle.dumps(Holder(world))).comm is world",
    "and sent": "[holder.comm for holder in world.allgather(Holder(world))] == [world] * 2",
    "and works on arrival": "world.bcast(Holder(world)).comm.allreduce(1) == 2",
    "and is copied": "copy.deepcopy(Holder(world)).comm is copy.copy(world) is world",
    "its pickle needs no pycoll": "b'pycoll' not in pickle.dumps(world)",
    "another object for it is pickled": "copy.deepcopy(type(world)(world)).allreduce(1) == 2",
    "a plain object for it is pickled": "copy.deepcopy(MPI.Intracomm(world)) == world",
    "the other constants are pickled": "copy.deepcopy(MPI.COMM_SELF) is MPI.COMM_SELF",
    "a null offspring is pickled": "copy.deepcopy(world.Split(MPI.UNDEFINED)) == MPI.COMM_NULL",
    "offspring are not pickled": "{raised(pickle.dumps, c) for c in offspring} == {ValueError}",
    "the class leads to mpi4py's module": (
        "all(getattr(sys.modules[type(comm).__module__], name) is getattr(MPI, name)"
        " for comm in (world, *offspring)"
        " for name in ('IN_PLACE', 'SUM', 'DOUBLE', 'Request', 'Wtime', 'COMM_WORLD'))"
    ),
    "the class has mpi4py's name": (
        "[type(comm).__name__ for comm in (world, *offspring)] == ['Intracomm'] * 3 + ['Cartcomm']"
    ),
    "a subclass takes the world": "Subclass(world).allreduce(1) == 2",
    "a subclass of its class overrides": "Doubling(world).allreduce(1) == 4",
    "methods may be called on the class": "MPI.Comm.allreduce(world, 1) == 2",
    "methods may be kept": "list(map(world.allreduce, [1, 2])) == [2, 4]",
    "it is known by its handle": "MPI.Comm.f2py(world.py2f()) == world",
    "it keeps its name": "world.name == 'MPI_COMM_WORLD'",
    "it has weak references": "weakref.ref(world)() is world",
    "it cannot be freed": "raised(world.Free) is MPI.Exception and world.allreduce(1) == 2",
    "free passes over it": "world.free() is None and world.allreduce(1) == 2",
    "an op runs once for all ranks": (
        "len(set(world.allgather(world.allreduce(1, lambda a, b: os.urandom(8))))) == 1"
    ),
    "a graph keeps its methods": (
        "pycoll.accelerate(world.Create_dist_graph_adjacent(*[[1 - world.rank]] * 2))"
        ".neighbor_allgather(world.rank) == [1 - world.rank]"
    ),
    "pkl5 wraps it": "pkl5.Intracomm(world).bcast(world.rank, 1) == 1",
}


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    text = f"""
        import copy, pickle, weakref
        from mpi4py import MPI
        from mpi4py.util import pkl5
        world = MPI.COMM_WORLD
        world.Barrier()
        offspring = world.Dup(), world.Split(0), world.Create_cart([2])
        class Holder:
            def __init__(self, comm):
                self.comm = comm
        class Subclass(MPI.Intracomm):
            pass
        class Doubling(type(world)):
            def allreduce(self, x):
                return 2 * super().allreduce(x)
        def raised(function, *arguments):
            try:
                function(*arguments)
            except Exception as error:
                return type(error)
        for name, fact in {FACTS!r}.items():
            try:
                say(name + ":", bool(eval(fact)))
            except Exception as error:
                say(name + ":", repr(error))
    """
    return said(tmp_path_factory.mktemp("facts"), text)


@pytest.mark.parametrize("name", FACTS)
def test_the_world_is_still_mpi4pys(facts, name):
    assert [line for line in facts if line.startswith(f"{name}:")] == [f"{name}: True"] * 2


@pytest.mark.parametrize("end", ["pass", "sys.exit()"])
def test_a_program_may_look_for_mpi_and_pickle_its_own_classes_at_exit(tmp_path, end):
    text = f"""
        import atexit, importlib.util
        assert importlib.util.find_spec("mpi4py.MPI")
        from mpi4py import MPI
        class Result:
            pass
        say(MPI.COMM_WORLD.stats()["accelerated"])
        atexit.register(lambda: say(len(MPI.COMM_WORLD.allgather(Result()))))
        {end}
    """
    assert said(tmp_path, text) == ["0", "0", "2", "2"]


def test_ranks_may_free_in_any_order_or_not_at_all(tmp_path):
    text = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        comms = [pycoll.accelerate(world.Dup()) for _ in range(3)]
        total = sum(comm.allreduce(1) for comm in comms)
        for comm in comms[::-1] if world.rank else comms[:2]:
            comm.Free()
        say(total, world.allreduce(1))
    """
    assert said(tmp_path, text) == ["6 2"] * 2


def test_a_datatype_that_is_kept_on_mpis_module_can_be_freed(tmp_path):
    text = """
        from mpi4py import MPI
        MPI.PAIR = MPI.INT.Create_contiguous(2).Commit()
        comm = pycoll.accelerate(MPI.COMM_WORLD)
        buffers = [[np.ones(2 * n, "i"), 1, MPI.PAIR] for n in (1, 2)]
        comm.Allgather(*buffers)
        MPI.PAIR.Free()
        try:
            comm.Allgather(*buffers)
        except MPI.Exception as error:
            say(error.error_class == MPI.ERR_TYPE)
    """
    job = launch(2, script(tmp_path, text))  # so that the adapter is imported after that
    assert (job.status, job.out.split()) == (0, ["True"] * 2), job.err


def test_the_adapter_works_without_the_compiled_core(tmp_path, plain_path):
    text = """
        from mpi4py import MPI
        world, x = MPI.COMM_WORLD, np.ones(3)
        world.Allreduce(MPI.IN_PLACE, x)
        world.Allgatherv(x[: world.rank + 1], [out := np.zeros(3), [1, 2]])
        say(out.sum(), world.allreduce(0.5), world.bcast(x)[0], world.stats()["accelerated"])
    """
    command = ["-P", "-m", "pycoll", "run", "--accelerate", script(tmp_path, text)]
    job = launch(2, *command, PYTHONPATH=plain_path)
    assert job.out.splitlines() == ["6.0 1.0 2.0 4"] * 2, job.err


def test_a_setting_on_one_rank_alone_is_an_error_and_no_hang(tmp_path):
    text = """
        if pycoll._system.platform.launched_rank() == 0:
            os.environ["PYCOLL_ORDERED"] = "1"
        from mpi4py import MPI
    """
    job = launch(2, "-m", "pycoll", "run", "--accelerate", script(tmp_path, text), limit=30)
    assert job.status == 1 and "MismatchError" in job.err and "rank 0: ordered=True" in job.err


def test_stats_bears_odd_calls_and_a_rank_that_makes_none(tmp_path):
    text = """
        from mpi4py import MPI
        alone, x = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank), np.ones(2)
        if MPI.COMM_WORLD.rank == 0:
            alone.Alltoallv([x, [2], [0], MPI.DOUBLE], [x.copy(), [2], [0], MPI.DOUBLE])
            alone.alltoall(n for n in [1])
        MPI.Finalize()
    """
    job = launch(2, "-m", "pycoll", "run", "--stats", script(tmp_path, text), limit=30)
    rows = {tuple(line.split()[:4]) for line in job.err.partition("\n\n")[0].splitlines()[1:]}
    assert rows == {
        ("Split", "MPI", "2", "0"),
        ("Alltoallv", "pycoll", "1", "16"),
        ("alltoall", "pycoll", "1", "5"),
    }


def test_the_serializer_may_be_set_before_the_first_call(tmp_path):
    text = """
        import marshal
        from mpi4py import MPI
        MPI.pickle.__init__(marshal.dumps, marshal.loads)
        world = MPI.COMM_WORLD
        child = world.Split(0)
        total = sum(child.allreduce(1) for _ in range(2000))
        say(world.allgather({"rank": world.rank}), total)
    """
    assert said(tmp_path, text) == ["[{'rank': 0}, {'rank': 1}] 4000"] * 2


def test_communicators_that_are_used_once_and_never_freed_take_no_descriptor(tmp_path):
    text = """
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        def held():
            return len(os.listdir("/proc/self/fd"))
        def use(comm):
            comm.Allreduce(MPI.IN_PLACE, x := np.ones(100))
            assert x[0] == 2
            return comm
        ways = [world.Dup, lambda: world.Split(0), lambda: world.Create_cart([2])]
        kept = [use(world), *(use(way()) for way in ways)]
        before = held()
        kept += [use(ways[index % 3]()) for index in range(600)]
        say(held() - before)
    """
    lines = said(tmp_path, text)
    assert len(lines) == 2 and all(int(more) < 30 for more in lines), lines
