"""Native communicators among processes that torch has started."""

import pytest

from tests.pycoll._adapters.with_torch.starting import all_succeed, torchrun
from tests.support import script

UNDER_TORCHRUN = """
import subprocess
CHILD = "import pycoll; comm = pycoll.world(); print(comm.size, flush=True); comm.barrier()"
child = subprocess.run([sys.executable, "-c", CHILD], capture_output=True, text=True)
assert child.stdout == "3\\n" and "not their children" in child.stderr, child
comm = pycoll.world()
assert (comm.rank, comm.size) == (int(os.environ["RANK"]), 3)
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(x := torch.tensor([comm.rank + 1]))
with pycoll.Communicator(check="strict") as other:
    say(comm.allreduce(comm.rank + 1), other.allreduce(1), x.item())
"""


def test_under_torchrun_it_joins_the_ranks_and_needs_no_mpi(tmp_path):
    job = torchrun(3, script(tmp_path, UNDER_TORCHRUN), MPI4PY_LIBMPI="/no")
    assert (job.status, job.out) == (0, "6 3 6\n" * 3), job.err


@pytest.mark.parametrize("hosts", ["0", "0,1,1"])
def test_a_process_group_gives_a_communicator(tmp_path, hosts):
    body = """
    import numpy as np
    join(backend="gloo")
    with pytest.raises(pycoll.Error, match="one of the 3 processes of torch.distributed"):
        pycoll.world()
    ends = dist.new_group([0, 2], backend="pycoll")
    if rank != 1:
        with pycoll.Communicator(ends) as pair:
            assert pair.allgather_object(rank) == [0, 2]
    comm = pycoll.Communicator(dist.group.WORLD, timeout=30)
    for turn in range(3):
        with comm.split(rank == turn, -rank) as part, comm.dup() as twin:
            members = [peer for peer in (2, 1, 0) if (peer == turn) == (rank == turn)]
            request = twin.iallreduce(np.full(3 << 20, rank + 1.0))
            assert part.allgather(rank).tolist() == members
            after, before = (part.rank + 1) % part.size, (part.rank - 1) % part.size
            assert part.sendrecv(rank, after, before) == members[before]
            assert (request.wait() == 6).all()
    with pytest.raises(KeyError if rank == 1 else pycoll.PeerError), comm.guard():
        comm.allreduce({0: 1, 2: 1}[rank])
    assert comm.scan(rank + 1) == [1, 3, 6][rank]
    """
    variables = {"PYCOLL_PRETEND_HOSTS": hosts, "_PYCOLL_RANK": ""}  # as if pytest had no world
    assert not all_succeed(3, tmp_path, body, **variables).err
