"""torch.distributed in tests that the pytest plugin runs on ranks."""

import pytest

from tests.pycoll._pytest.sessions import pytest_on

SUITE = """
import os
import pytest

pytestmark = pytest.mark.ranks(2)

def total(group=None):
    import torch, torch.distributed as dist
    dist.all_reduce(x := torch.tensor([dist.get_rank() + 1]), group=group)
    return x.item()

def test_without_torch():
    assert "MASTER_PORT" not in os.environ

@pytest.mark.parametrize("backend", ["pycoll", "gloo", "gloo", "pycoll"])
def test_leaks(backend, comm):
    import torch.distributed as dist
    dist.init_process_group(backend)
    assert (dist.get_rank(), total(), total(dist.new_group())) == (comm.rank, 3, 3)

class TestWithOneGroup:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def world(cls):
        import torch.distributed as dist
        dist.init_process_group("pycoll")

    @pytest.mark.parametrize("turn", [0, 1])
    def test_keeps(self, turn):
        import torch.distributed as dist
        assert total(dist.new_group()) == 3
        assert len(dist.distributed_c10d._world.pg_map) == 2

def test_destroys():
    import torch.distributed as dist
    dist.init_process_group("pycoll")
    assert total() == 3
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("ranks", [None, 3], ids=["launched", "under mpirun"])
def test_a_test_makes_its_process_group_as_it_stands(tmp_path, ranks):
    session = pytest_on(tmp_path, SUITE, ranks=ranks)
    assert list(session.verdicts().values()) == ["passed"] * 8, session.out
