"""The back end of torch.distributed. Its calls are torch's, and are held to Gloo's elsewhere."""

import importlib.util
import json

import pytest

from tests.compatibility.surface import each_record
from tests.support import launch, script

JOB = """
    import importlib, json
    import torch, torch.distributed as dist

    record, folder = json.loads(sys.argv[1]), sys.argv[2]
    rank = pycoll.world().rank
    for backend in record["backends"]:
        store = f"file://{folder}/{backend}"
        dist.init_process_group(backend, init_method=store, rank=rank, world_size=2)
        assert dist.get_backend() == backend
        assert all(hasattr(dist.group.WORLD, name) for name in record["group"])
        for op, expected in record["ops"].items():
            x = torch.tensor([type(expected)((3, 6)[rank])])
            dist.all_reduce(x, getattr(dist.ReduceOp, op))
            assert x.item() == expected, op
        dist.destroy_process_group()
    for module in record["modules"]:
        importlib.import_module(module)
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@each_record("torch")
def test_the_back_end_keeps_its_names_and_ops(tmp_path, record):
    job = launch(2, script(tmp_path, JOB), json.dumps(record), tmp_path)
    assert job.status == 0, job.err
