"""What torch's compiler, tracers and profiler make of the calls on the default group."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as functional
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

import pycoll

IS_UNDER_DISPATCHER = torch.__version__ >= (2, 14)


def total():
    return float(sum(range(dist.get_world_size())))


def own():
    return torch.full((2, 3), float(dist.get_rank()))


def summed(x):
    dist.all_reduce(y := x.clone())
    return y + 1


def check_tracing():
    graph = make_fx(lambda x: functional.all_reduce(x, "sum", dist.group.WORLD) + 1)(own() * 0)
    assert (graph(own()) == total() + 1).all()
    if hasattr(torch.jit, "trace"):  # which refuses on Gloo too
        with pytest.raises(RuntimeError, match=r"cannot be traced|not part of the active trace"):
            torch.jit.trace(summed, own())
    if IS_UNDER_DISPATCHER:
        assert (make_fx(summed)(own() * 0)(own()) == total() + 1).all()
        return
    for trace in (
        lambda: make_fx(summed)(own()),
        lambda: make_fx(summed, tracing_mode="fake")(own()),
        lambda: make_fx(summed, pre_dispatch=True)(own()),
    ):
        with pytest.raises(pycoll.Error, match="cannot be traced"):
            trace()


def check_tensors_without_data():
    """Only one rank makes these calls, so they must not communicate."""
    if dist.get_rank() == 0:
        dist.all_reduce(own().to("meta"))
        with FakeTensorMode():
            dist.all_reduce(own())
            dist.broadcast(own(), 1)
            dist.all_gather_single(torch.empty(2 * dist.get_world_size(), 3), own())


def check_profiling(backend):
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(own())
        dist.broadcast(own(), 0, async_op=True).wait()
    events = [e for e in profile.events() if e.name.startswith(f"{backend}:")]
    assert [(e.name, e.input_shapes, e.is_async) for e in events] == [
        (f"{backend}:{name}", [[2, 3]], True) for name in ("all_reduce", "broadcast")
    ]
    with CommDebugMode() as mode:
        functional.all_reduce(own(), "sum", dist.group.WORLD).wait()
        assert (summed(own()) == total() + 1).all()
    assert mode.get_total_counts() == 1 + IS_UNDER_DISPATCHER


def mixed(x):
    dist.barrier()
    dist.broadcast(first := x * 2 + 1, 0)
    work = dist.all_reduce(second := x + 1, async_op=True)
    got = x.clone()
    if dist.get_rank() == 1:
        dist.send(x * 3, 0)
    elif dist.get_rank() == 0:
        dist.recv(got)
    work.wait()
    return first + second + got + summed(x)


def gradients(compiles):
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(nn.Linear(3, 600), nn.BatchNorm1d(600), nn.Linear(600, 600))
    model = DistributedDataParallel(layers, bucket_cap_mb=1)
    run = torch.compile(model, backend="aot_eager") if compiles else model
    for _ in range(2):
        run(torch.randn(4, 3)).square().mean().backward()
    return [parameter.grad for parameter in model.parameters()]


def check_compiling():
    assert torch.equal(torch.compile(mixed, backend="aot_eager")(own()), mixed(own()))
    torch.testing.assert_close(gradients(True), gradients(False))
    whole = torch.compile(summed, backend="aot_eager", fullgraph=IS_UNDER_DISPATCHER)
    assert (whole(own()) == total() + 1).all()


def check(backend):
    assert dist.get_backend() == backend
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "pycoll"
    assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.seconds == 60
    check_tracing()
    check_tensors_without_data()
    check_profiling(backend)
    check_compiling()
