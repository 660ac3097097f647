"""`pycoll.world()` among processes that torch has started."""

from tests.pycoll._adapters.with_torch.starting import all_succeed, torchrun
from tests.support import script

REFUSED = """
try:
    say(pycoll.world().allreduce(1))
except pycoll.Error as error:
    say(error)
"""


def test_under_torchrun_it_is_refused_before_mpi_is_needed(tmp_path):
    job = torchrun(2, script(tmp_path, REFUSED), MPI4PY_LIBMPI="/no")
    assert job.out.count("one of the 2 processes of torchrun") == 2, job


def test_in_a_process_group_it_is_refused_and_the_group_works(tmp_path):
    body = f"join(){REFUSED}dist.all_reduce(x := torch.ones(1)); assert x == 2"
    job = all_succeed(2, tmp_path, body, _PYCOLL_RANK="")  # as if pytest had made no world
    assert job.out.count("one of the 2 processes of torch.distributed") == 2, job
