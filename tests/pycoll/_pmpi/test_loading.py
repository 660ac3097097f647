"""The layer knows its MPI's constants, is there only when asked for, and refuses other MPIs."""

import ctypes
import os
import sys

import pytest

from pycoll._pmpi import abi
from pycoll.launch import launcher
from pycoll.transport.mpi.library import MPI
from tests.pycoll._pmpi.running import program, pycoll
from tests.support import launch, run, script


@pytest.mark.ranks(1)
def test_the_constants_are_those_of_mpi4py():
    found = abi.constants_of(ctypes.CDLL(str(launcher.library().path)))
    handles = {
        "world": MPI.COMM_WORLD,
        "self": MPI.COMM_SELF,
        "null_comm": MPI.COMM_NULL,
        "null_request": MPI.REQUEST_NULL,
        "null_type": MPI.DATATYPE_NULL,
        "null_op": MPI.OP_NULL,
        "null_info": MPI.INFO_NULL,
        "byte": MPI.BYTE,
        "uint64": MPI.UINT64_T,
        "sum": MPI.SUM,
    }
    status = MPI.Status()
    status.source, status.tag = 1234, 5678
    fields = memoryview(ctypes.string_at(MPI._addressof(status), MPI._sizeof(status))).cast("i")
    expected = {name: handle.handle for name, handle in handles.items()} | {
        "handle_nbytes": MPI._sizeof(MPI.Comm),
        "status_nbytes": MPI._sizeof(MPI.Status),
        "source_at": 4 * list(fields).index(1234),
        "tag_at": 4 * list(fields).index(5678),
        "in_place": int(MPI.IN_PLACE),
        "any_source": MPI.ANY_SOURCE,
        "any_tag": MPI.ANY_TAG,
        "no_rank": MPI.PROC_NULL,
        "root": MPI.ROOT,
        "shared_type": MPI.COMM_TYPE_SHARED,
        "graph": MPI.GRAPH,
        "cartesian": MPI.CART,
        "distributed_graph": MPI.DIST_GRAPH,
        "ops": [getattr(MPI, name.upper()).handle for name in abi.OPS],
    }
    assert {name: found[name] for name in expected} == expected
    assert (MPI.UNDEFINED, MPI.THREAD_MULTIPLE) == (-32766, 3)


def test_it_is_loaded_only_when_asked_for(tmp_path):
    path = program(tmp_path, "pycoll.world(); say('_pmpi/layer' in open('/proc/self/maps').read())")
    assert pycoll("run", "-n", 1, "--timeout", 60, path).out == "False\n"
    assert pycoll("run", "-n", 1, "--check", path).out == "True\n"


def test_an_unknown_mpi_is_refused_and_the_native_calls_still_work(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from pycoll._pmpi import abi\nabi.version_of = lambda library: 'Other MPI 1.0'\n"
        "from pycoll.transport.mpi import children\nchildren.withdraw_claim()"
    )
    options = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    path = program(tmp_path, "say(pycoll.world().allreduce(1), world.allreduce(1))")
    refused = run([sys.executable, "-m", "pycoll", "run", "-n", 2, "--check", path], **options)
    assert refused.status and not refused.out.count("2 2")
    assert refused.err.count('the MPI "Other MPI 1.0" is not known') == 1
    job = pycoll("run", "-n", 2, "--accelerate", path, **options)
    assert job.out == "2 2\n" * 2 and job.err.count("are not checked") == 1


def test_accelerate_under_timing_says_how_to_start_the_program(tmp_path):
    job = launch(2, program(tmp_path, "pycoll.accelerate(world)"), PYCOLL_TIMING="latency:1ms")
    assert job.status == 1 and "use `pycoll run -n RANKS --timing" in job.err


def test_a_program_that_never_starts_mpi_is_told(tmp_path):
    job = pycoll("run", "-n", 2, "--timing", "latency:1s", script(tmp_path, "pass"))
    assert job.err.count("MPI_Init was never called") == 1
