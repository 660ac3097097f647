"""Communicators that come from an `MPI.Session`."""

import pytest

from tests.support import launch, script

PROGRAM = """
import mpi4py
mpi4py.rc.initialize = sys.argv[1] == "with"
from mpi4py import MPI
session = MPI.Session.Init()
everyone = session.Create_group("mpi://WORLD")
backwards = everyone.Incl([1, 0])
theirs = MPI.Intracomm.Create_from_group(backwards, "test")
for transport in ("shm", "mpi"):
    comm = pycoll.Communicator(theirs, transport=transport, timeout=30)  # the exit closes it
    time.sleep(0.05 * comm.rank)  # so that a wait polls MPI
    assert comm.allgather_object(everyone.rank) == [1, 0]
    assert (comm.split(0).allreduce(np.ones(100_000)) == 2).all()
strided, x = MPI.DOUBLE.Create_vector(2, 1, 2).Commit(), np.full(3, float(theirs.rank))
pycoll.accelerate(theirs).Bcast([x, 1, strided], root=1)
assert list(x) == [1, theirs.rank, 1]
for handle in (strided, theirs, backwards, everyone):
    handle.Free()
session.Finalize()
say("done")
"""


@pytest.mark.parametrize("world", ["with", "without"], ids="{}_MPI_Init".format)
def test_a_sessions_communicator_works(tmp_path, world):
    job = launch(2, script(tmp_path, PROGRAM), world)
    assert job[:2] == (0, "done\n" * 2), job.err
