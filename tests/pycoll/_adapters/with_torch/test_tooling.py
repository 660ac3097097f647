"""torch's compiler, tracers and profiler, and the switch that puts pycoll in Gloo's place."""

import os
import sys

import pytest

from tests.pycoll._adapters.with_torch.starting import all_succeed
from tests.support import run


@pytest.mark.parametrize("backend", ["pycoll", "gloo"])
def test_the_tools_see_what_they_see_on_gloo(tmp_path, backend):
    body = f"""
    join(60, backend="{backend}")
    tooling.check("{backend}")
    """
    imports = "from tests.pycoll._adapters.with_torch import tooling"
    all_succeed(3, tmp_path, body, imports=imports, PYCOLL_REPLACE_GLOO=str(backend == "gloo"))


def test_the_switch_serves_every_request_for_gloo(tmp_path):
    body = """
    join(backend=None)
    groups = [dist.group.WORLD, dist.new_group(backend="gloo"), dist.new_group(backend="cpu:gloo")]
    assert [dist.get_backend(group) for group in groups[1:]] == ["gloo", "cpu:gloo"]
    dist.monitored_barrier(groups[1])
    for group in groups:
        with pytest.raises(pycoll.MismatchError):
            dist.all_reduce(torch.ones(1 + rank), group=group)
    """
    all_succeed(2, tmp_path, body, PYCOLL_REPLACE_GLOO="1")


def test_without_the_switch_torch_is_left_as_it_is():
    code = """if True:
    import sys, torch, torch.distributed as dist
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    assert type(dist.group.WORLD._get_backend(torch.device("cpu"))) is dist.ProcessGroupGloo
    assert "pycoll._adapters.torch.order" not in sys.modules and "mpi4py" not in sys.modules
    assert "pycoll" in sys.modules and "pycoll._runtime" not in sys.modules
    """
    job = run([sys.executable, "-c", code], os.environ | {"PYCOLL_REPLACE_GLOO": "0"})
    assert job.status == 0, job.err


@pytest.mark.parametrize("first", ["torch, mpi4py", "mpi4py, torch"])
def test_a_machine_without_mpi_gives_the_error_that_lightning_expects(tmp_path, first):
    code = f"""if True:
    import pytest, {first}
    with pytest.raises(ImportError, match="cannot load MPI library") as caught:
        from mpi4py import MPI
    assert isinstance(caught.value, RuntimeError)
    """
    job = run([sys.executable, "-c", code], os.environ | {"MPI4PY_LIBMPI": str(tmp_path / "none")})
    assert job.status == 0, job.err


@pytest.mark.parametrize("backend", ["pycoll", "gloo"])
def test_groups_split(tmp_path, backend):
    body = f"""
    join(backend="{backend}")
    def gathered(group):
        parts = [torch.tensor(0) for _ in range(group.size())]
        group.allgather([parts], [torch.tensor(rank)]).wait()
        assert group._get_backend(torch.device("cpu")).name() == "pycoll"
        return group.rank(), [part.item() for part in parts]
    with pytest.raises((ValueError, RuntimeError)):
        dist.group.WORLD.split_group([0, 0, 7])
    three = dist.group.WORLD.split_group([3, 0, 2], timedelta(seconds=17), group_name="three")
    assert (three is None) == (rank == 1)
    if three is not None:
        assert gathered(three) == ([3, 0, 2].index(rank), [3, 0, 2]) and three.group_name == "three"
        assert three._get_backend(torch.device("cpu")).options._timeout.seconds == 17
        part = three.split_group([1] if rank == 0 else [0, 2])
        assert gathered(part) == {{0: (0, [0]), 3: (0, [3, 2]), 2: (1, [3, 2])}}[rank]
    if torch.__version__ >= (2, 16):  # before which this needs an accelerator, on Gloo too
        group = dist.split_group(split_ranks=[[2, 1], [0]])
        if rank == 3:
            assert group == dist.GroupMember.NON_GROUP_MEMBER
        else:
            assert gathered(group)[1] == ([2, 1] if rank else [0])
    dist.barrier()
    dist.destroy_process_group()
    """
    all_succeed(4, tmp_path, body, PYCOLL_REPLACE_GLOO=str(backend == "gloo"))


def test_ranks_that_each_make_only_their_own_group_are_paired_rightly(tmp_path):
    body = """
    join()
    group = dist.new_group([0, 3] if rank in (0, 3) else [1, 2])
    dist.all_reduce(x := torch.tensor([10**rank]), group=group)
    assert x.item() == (1001 if rank in (0, 3) else 110)
    """
    all_succeed(4, tmp_path, body)
