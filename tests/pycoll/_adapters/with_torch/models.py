"""DDP, FSDP2 and DTensor on pycoll, held against Gloo and against one process."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

STEPS, BATCH = 3, 4


def network(seed=0, sparse=False):
    torch.manual_seed(seed)
    layers = [nn.Linear(7, 300), nn.Tanh(), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 5)]
    return nn.Sequential(nn.Embedding(50, 7, sparse=sparse), *layers)


def train(model, ranks):
    """On the batches of these ranks."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(STEPS):
        seeds = [torch.Generator().manual_seed(100 * step + rank) for rank in ranks]
        batch = torch.cat([torch.randint(50, (BATCH,), generator=seed) for seed in seeds])
        optimizer.zero_grad()
        (model(batch) - batch[:, None] / 50).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def ddp(group, sparse=False, hook=None, state=None, **options):
    model = network(group.rank(), sparse)  # DDP has to give all ranks the first one's
    model = DistributedDataParallel(model, process_group=group, **options)
    if hook:
        model.register_comm_hook(state or group, hook)
    return train(model, [group.rank()])


def power_sgd(group):
    """Its futures' callbacks make calls, and wait for them."""
    state = powerSGD_hook.PowerSGDState(
        group, start_powerSGD_iter=0, use_error_feedback=False, warm_start=False
    )
    return ddp(group, hook=powerSGD_hook.powerSGD_hook, state=state)


def check_power_sgd_in_buckets(group):
    """Callbacks and the backward pass make calls that look alike, so a wrong order is silent."""
    torch.manual_seed(0)
    layers = nn.Sequential(*[nn.Linear(300, 300) for _ in range(5)])
    model = DistributedDataParallel(layers, process_group=group, bucket_cap_mb=0.3)
    state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(group.rank())
    for _ in range(12):
        optimizer.zero_grad()
        model(torch.randn(BATCH, 300)).square().mean().backward()
        optimizer.step()
    for parameter in model.parameters():
        first = parameter.detach().clone()
        dist.broadcast(first, group=group, group_src=0)
        assert torch.equal(first, parameter)


def fsdp(group):
    model, mesh = network(), DeviceMesh.from_group(group, "cpu")
    for module in (model[1], model[3], model):
        fully_shard(module, mesh=mesh)
    return train(model, [group.rank()])


def tensor_parallel(group):
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    model = parallelize_module(network(), DeviceMesh.from_group(group, "cpu"), plan)
    return train(model, range(group.size()))


def redistribute(group):
    mesh, whole = DeviceMesh.from_group(group, "cpu"), torch.arange(35.0).reshape(7, 5)
    rows = distribute_tensor(whole + group.rank(), mesh, [Shard(0)])  # from rank 0
    columns = rows.redistribute(mesh, [Shard(1)])
    summed = DTensor.from_local(whole / group.size(), mesh, [Partial()])
    results = [
        columns,
        summed.redistribute(mesh, [Shard(0)]),
        rows.redistribute(mesh, [Replicate()]),
    ]
    for result in results:
        torch.testing.assert_close(result.full_tensor(), whole)
    return [result.to_local() + 0 for result in [*results, columns @ rows.T]]


def compare(ours, gloo):
    alone = train(network(), range(ours.size()))
    for way in (
        lambda group: ddp(group, bucket_cap_mb=0.1),
        lambda group: ddp(group, find_unused_parameters=True, gradient_as_bucket_view=True),
        lambda group: ddp(group, sparse=True),
        lambda group: ddp(group, hook=default_hooks.allreduce_hook, bucket_cap_mb=0.1),
        fsdp,
        tensor_parallel,
    ):
        found = way(ours)
        torch.testing.assert_close(found, way(gloo))
        torch.testing.assert_close(found, alone)
    for way in (power_sgd, redistribute):
        torch.testing.assert_close(way(ours), way(gloo))
    check_power_sgd_in_buckets(ours)
