"""Programs that use more of torch than one call. Each gives the same on pycoll and on Gloo."""

import threading
import time

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def own(group, count=6):
    return torch.arange(count, dtype=torch.float32) + 10 * group.rank()


@program
def shapes_that_differ(group):
    """torch asks only for equal counts."""
    rank, size = group.rank(), group.size()
    shape = (2, 3) if rank % 2 else (6,)
    lone, summed, got = own(group, 1).view([1] * rank), own(group).view(shape), own(group)
    dist.broadcast(lone, group=group, group_src=0)
    dist.all_reduce(summed, group=group)
    dist.reduce(reduced := own(group).view(shape), group=group, group_dst=0)
    dist.all_gather(parts := [torch.empty(shape) for _ in range(size)], summed + rank, group)
    dist.reduce_scatter(part := torch.empty(shape), [p.clone() for p in parts], group=group)
    if rank < 2:
        sent = own(group).view(3, 2)
        dist.recv(got, None, group) if rank else dist.send(sent, group=group, group_dst=1)
    return lone, summed, reduced * (rank == 0), parts, part, got


@program
def futures_before_a_send_that_the_peer_needs_first(group):
    xs, word = [own(group), own(group, 9)], own(group)
    if group.rank() == 1:
        dist.recv(word, group=group, group_src=0)
    futures = [
        dist.all_reduce(x, group=group, async_op=True).get_future().then(lambda f: f.value()[0] + 1)
        for x in xs
    ]
    if group.rank() == 0:
        dist.send(word, group=group, group_dst=1)
    return [future.wait() for future in futures], word


@program
def a_callback_that_is_attached_after_the_next_call(group):
    """The first call is done by then on the last rank, and on no other."""
    x, y, z = own(group), own(group) * 2, own(group) * 3
    time.sleep(0.1 * (group.rank() == group.size() - 1))
    future = dist.all_reduce(x, group=group, async_op=True).get_future().then(lambda _: None)
    work = dist.all_reduce(y, group=group, async_op=True)
    future.then(lambda _: dist.all_reduce(z, group=group)).wait()
    work.wait()
    return x, y, z


@program
def a_thread_that_sends_during_a_collective(group):
    x, word = own(group), own(group)
    sender = threading.Timer(0.05, dist.send, [word], {"group": group, "group_dst": 1})
    if group.rank() == 0:
        sender.start()
    elif group.rank() == 1:
        dist.recv(word, group=group, group_src=0)
    dist.all_reduce(x, group=group)
    if group.rank() == 0:
        sender.join()
    return x, word


@program
def a_thread_that_receives_during_collectives(group):
    rank, size, got = group.rank(), group.size(), torch.zeros(6)
    where = {"group": group, "group_src": (rank - 1) % size}
    (receiver := threading.Thread(target=dist.recv, args=[got], kwargs=where)).start()
    for x in (xs := [own(group, 1 + turn * 5000) for turn in range(10)]):
        dist.all_reduce(x, group=group)
    dist.send(own(group), group=group, group_dst=(rank + 1) % size)
    receiver.join()
    return xs, got


@program
def what_a_work_tells(group):
    work = dist.all_reduce(own(group), group=group, async_op=True)
    while not work.is_completed():
        pass
    return work.result(), work.is_success(), work.exception() is None


@program
def what_futures_hold(group):
    size, x, y = group.size(), own(group).view(2, 3), own(group, 1)

    def for_each(*tensors):
        return [[torch.empty_like(tensor) for tensor in tensors] for _ in range(size)]

    wholes = [torch.empty(2 * size, 3), torch.empty(size)]
    works = [
        dist.all_gather([x.clone() for _ in range(size)], x, group, async_op=True),
        dist.all_gather_single(wholes[0].clone(), x, group, async_op=True),
        group.allgather_coalesced(for_each(x, y), [x, y]),
        group.allgather_into_tensor_coalesced(wholes, [x, y]),
        group.allreduce_coalesced([x.clone(), y.clone()]),
        dist.all_to_all_single(torch.empty(size), own(group, size), group=group, async_op=True),
        dist.barrier(group, async_op=True),
    ]
    return [work.get_future().wait() for work in works], works[1].result()


def check_means_of_integers(group):
    """Gloo has none. NCCL rounds them towards zero."""
    size = group.size()
    everyone = torch.tensor([[[7, -7], [rank, -rank]] * size for rank in range(size)])
    mean = everyone.sum(0).div(size, rounding_mode="trunc")
    for dtype in (torch.int64, torch.int8):
        x = everyone[group.rank()].to(dtype, copy=True)
        dist.reduce_scatter_single(part := x.new_empty(2, 2).T, x, ReduceOp.AVG, group)
        dist.reduce(reduced := x.clone(), None, ReduceOp.AVG, group, group_dst=0)
        dist.all_reduce(x, ReduceOp.AVG, group, async_op=True)
        dist.barrier(group)  # which is all that waits for it
        assert (x.tolist(), part.tolist()) == (mean.tolist(), mean[:2].tolist())
        assert group.rank() or reduced.tolist() == mean.tolist()


def compare(ours, gloo):
    for function in PROGRAMS:
        torch.testing.assert_close(function(ours), function(gloo), msg=function.__name__)
    check_means_of_integers(ours)
