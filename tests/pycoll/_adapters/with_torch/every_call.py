"""Seeded calls on pycoll, each held against Gloo, or against one process where Gloo lacks it.

All ranks draw alike, so each knows every rank's data. Gloo gets contiguous tensors and waits.
"""

import random
import warnings
from collections import Counter

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
WHOLE = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool]
ON_GLOO = {torch.int16: torch.int32, torch.float8_e5m2: torch.float32}  # it lacks these
SHAPES = [(), (1,), (0,), (5,), (3, 4), (2, 0, 3), (2, 3, 4), (9001,), (300, 257)]
CASES = []


def case(function):
    CASES.append(function)
    return function


class Draw:
    """One case's choices. Made twice from one seed, it gives both back ends the same values."""

    def __init__(self, seed, group, is_ours):
        self.rng, self.group, self.is_ours = random.Random(seed), group, is_ours
        self.rank, self.size = group.rank(), group.size()
        self.root = self.rng.randrange(self.size)
        self.shape = self.rng.choice(SHAPES)
        self.dtype = self.rng.choice([*FLOATS, *WHOLE, torch.complex64, torch.float8_e5m2])
        self.ending = self.rng.choice(["blocks", "wait", "future", "poll"])
        self._layouts = random.Random(f"{seed} {self.rank}")

    def op(self):
        if self.dtype in (torch.float8_e5m2, torch.complex64):
            self.dtype = torch.float32
        more = ["AVG"] if self.dtype in FLOATS else ["BAND", "BOR", "BXOR"]
        return getattr(ReduceOp, self.rng.choice(["SUM", "SUM", "PRODUCT", "MIN", "MAX", *more]))

    def values(self, shape=None):
        """Small whole numbers, so that results are exact in any order."""
        generator = torch.Generator().manual_seed(self.rng.getrandbits(32))
        shape = self.shape if shape is None else shape
        whole = torch.randint(0, 2 if self.dtype is torch.bool else 5, shape, generator=generator)
        return self.laid_out(whole.to(self.dtype))

    def everyone(self, shape=None):
        return [self.values(shape) for _ in range(self.size)]

    def own(self, shape=None):
        return self.everyone(shape)[self.rank]

    def laid_out(self, tensor):
        if not self.is_ours:
            return tensor.to(ON_GLOO.get(self.dtype, self.dtype))
        layout = self._layouts.choice(["packed", "packed", "strided", "transposed"])
        if layout == "strided":
            return tensor.new_empty((*tensor.shape, 2))[..., 1].copy_(tensor)
        if layout == "transposed" and tensor.dim() > 1:
            return tensor.transpose(0, -1).contiguous().transpose(0, -1)
        return tensor

    def call(self, function, *arguments, **options):
        ending = self.ending if self.is_ours else "blocks"
        work = function(*arguments, group=self.group, async_op=ending != "blocks", **options)
        if isinstance(work, torch.Future):
            work.wait()
        elif ending == "wait":
            assert work.wait()
        elif ending == "future":
            work.get_future().wait()
        elif ending == "poll":
            while not work.is_completed():
                pass
            assert work.is_success()

    def table(self):
        """How many rows each rank has for each."""
        return [[self.rng.randrange(4) for _ in range(self.size)] for _ in range(self.size)]


@case
def all_reduce(d):
    op, x = d.op(), d.own()
    d.call(dist.all_reduce, x, op)
    return [x]


@case
def all_reduce_complex(d):
    d.dtype = torch.complex128
    x = d.own() * (1 + 2j)
    d.call(dist.all_reduce, x)
    return [x]


@case
def all_reduce_sparse(d):
    d.dtype = d.rng.choice([torch.float32, torch.int64])
    dense = d.own((7, 3)).contiguous()
    dense[d.rank :: 2] = 0
    x = (dense * (d.rank != d.root)).to_sparse(d.rng.choice([1, 2]))
    d.call(dist.all_reduce, x)
    return [x.to_dense()]


@case
def all_reduce_coalesced(d):
    op, tensors = d.op(), [d.own(), d.own((3,)), d.own((2, 2))]
    d.call(dist.all_reduce_coalesced, tensors, op)
    return tensors


@case
def reduce(d):
    op, x = d.op(), d.own()
    d.call(dist.reduce, x, op=op, group_dst=d.root)
    return [x] * (d.rank == d.root)


@case
def broadcast(d):
    x = d.own()
    d.call(dist.broadcast, x, group_src=d.root)
    return [x]


@case
def all_gather(d):
    x, outs = d.own(), d.everyone()
    d.call(dist.all_gather, outs, x)
    return [x, *outs]


@case
def all_gather_uneven(d):
    rows = d.table()[0]
    parts, outs = ([d.values((n, 3)) for n in rows] for _ in range(2))
    if d.is_ours:
        d.call(dist.all_gather, outs, parts[d.rank])
    return outs if d.is_ours else parts


@case
def all_gather_single(d):
    x = d.own(d.shape or (1,))
    out = d.values((d.size * len(x), *x.shape[1:]))
    d.call(dist.all_gather_single, out, x)
    return [x, out]


@case
def all_gather_in_place(d):
    out = d.own((d.size, 40_000)).contiguous()
    d.call(dist.all_gather_single, out.view(-1), out[d.rank] if d.is_ours else out[d.rank].clone())
    return [out]


@case
def all_gather_coalesced(d):
    inputs = [d.own(), d.own((3,))]
    outs = [[d.values(), d.values((3,))] for _ in range(d.size)]
    d.call(dist.all_gather_coalesced, outs, inputs)
    return [out for tensors in outs for out in tensors]


@case
def gather(d):
    d.dtype = torch.float32 if d.dtype.is_complex else d.dtype  # which Gloo lacks here
    x, outs = d.own(), d.everyone() if d.rank == d.root else []
    d.call(dist.gather, x, outs, group_dst=d.root)
    return [x, *outs]


@case
def scatter(d):
    out, parts = d.own(), d.everyone()
    d.call(dist.scatter, out, parts if d.rank == d.root else None, group_src=d.root)
    return [out, *parts]


@case
def reduce_scatter(d):
    op, out, parts = d.op(), d.own(), [d.own() for _ in range(d.size)]
    d.call(dist.reduce_scatter, out, parts if d.is_ours else [p.clone() for p in parts], op)
    return [out, *parts]


@case
def reduce_scatter_uneven(d):
    d.dtype, rows = torch.int32, d.table()[0]
    parts, out = [d.everyone((n, 2)) for n in rows], d.values((rows[d.rank], 2))
    if d.is_ours:
        d.call(dist.reduce_scatter, out, [part[d.rank] for part in parts])
    return [out if d.is_ours else sum(parts[d.rank])]


@case
def reduce_scatter_single(d):
    op, out = d.op(), d.own(d.shape or (1,))
    x = d.own((d.size * len(out), *out.shape[1:]))
    d.call(dist.reduce_scatter_single, out, x, op)
    return [out, x]


@case
def coalescing_manager(d):
    op, small = d.op(), [d.own((2,)), d.own((5,))]
    large = [d.own((2 * d.size,)), d.own((5 * d.size,))]
    for make in (
        lambda part, whole: dist.all_reduce(part, op, d.group),
        lambda part, whole: dist.reduce_scatter_single(part, whole, op, d.group),
        lambda part, whole: dist.all_gather_single(whole, part, d.group),
    ):
        with dist._coalescing_manager(d.group, async_ops=d.ending != "blocks") as manager:
            for pair in zip(small, large, strict=True):
                make(*pair)
        manager.wait()
    return small + large


@case
def all_to_all(d):
    rows = d.table()
    parts = [[d.values((n, 2)) for n in sent] for sent in rows]
    outs = [d.values((sent[d.rank], 2)) for sent in rows]
    if d.is_ours:
        d.call(dist.all_to_all, outs, parts[d.rank])
    return outs if d.is_ours else [sent[d.rank] for sent in parts]


@case
def all_to_all_single(d):
    x, out = d.own((d.size, *d.shape)), d.own((d.size, *d.shape))
    d.call(dist.all_to_all_single, out, x)
    return [out, x]


@case
def all_to_all_single_split(d):
    rows = d.table()
    expected = [sent[d.rank] for sent in rows]
    x = [d.values((sum(sent), *d.shape)) for sent in rows][d.rank]
    out = d.values((sum(expected), *d.shape))
    d.call(dist.all_to_all_single, out, x, expected, rows[d.rank])
    return [out, x]


@case
def barrier(d):
    d.call(dist.barrier)
    return []


@case
def send_and_recv(d):
    x, source, tag = d.own(), d.rng.choice([None, d.root]), d.rng.randrange(1000)
    if not (x.numel() or d.is_ours):  # which Gloo cannot receive
        return [x]
    if d.rank == d.root:
        for peer in set(range(d.size)) - {d.root}:
            dist.send(x, group=d.group, group_dst=peer, tag=tag)
    else:
        sender = dist.recv(x, None if source is None else global_rank(d, source), d.group, tag)
        assert sender == global_rank(d, d.root)
    return [x]


@case
def batch_isend_irecv(d):
    xs, outs = [d.own(), d.own((3,))], [d.own(), d.own((3,))]
    after, before = (d.rank + 1) % d.size, (d.rank - 1) % d.size
    ops = [dist.P2POp(dist.isend, xs[n], None, d.group, n, after) for n in (0, 1)]
    ops += [dist.P2POp(dist.irecv, outs[n], None, d.group, n, before) for n in (1, 0)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    return outs


@case
def objects(d):
    own = {"rank": d.rank, "text": "x" * d.rng.choice([1, 100_000])}
    is_root, group = d.rank == d.root, d.group
    everyone, gathered, listed, part = [None] * d.size, [None] * d.size, [own, d.rank], [None]
    dist.all_gather_object(everyone, own, group)
    dist.gather_object(own, gathered if is_root else None, group=group, group_dst=d.root)
    dist.broadcast_object_list(listed, group=group, group_src=d.root)
    dist.scatter_object_list(part, everyone[::-1], group=group, group_src=d.root)
    sent = [own]
    if is_root:
        dist.send_object_list(sent, group=group, group_dst=(d.root + 1) % d.size)
    elif d.rank == (d.root + 1) % d.size:
        dist.recv_object_list(sent, group=group, group_src=d.root)
    return [everyone, gathered, listed, part, sent]


@case
def functional_collectives(d):
    """These come through torch's C++, as DTensor's do."""
    d.dtype = torch.float32
    x = d.own((2 * d.size, 3)).contiguous()
    results = [
        functional.all_reduce(x, "avg", d.group),
        functional.broadcast(x, d.root, d.group),
        functional.all_gather_tensor(x, 1, d.group),
        functional.reduce_scatter_tensor(x, "max", 0, d.group),
        functional.all_to_all_single(x, None, None, d.group),
        *functional.all_reduce_coalesced([x, x + 1], "sum", d.group),
        *functional.all_gather_into_tensor_coalesced([x, x + 1], d.group),
    ]
    dist.all_reduce(results[1], group=d.group)  # which is not known to have come yet
    return [result + 0 for result in results]


def global_rank(d, rank):
    return dist.get_global_rank(d.group, rank)


def compare(ours, gloo, rounds):
    """Returns how often each case ran."""
    warnings.simplefilter("ignore", FutureWarning)  # of the coalesced calls
    counts = Counter()
    for turn in range(rounds):
        for function in CASES:
            seed = f"{function.__name__} {turn}"
            draw = Draw(seed, ours, True)
            found, expected = function(draw), function(Draw(seed, gloo, False))
            where = f"{seed} on rank {draw.rank}: {draw.dtype}{draw.shape}, {draw.ending}"
            for mine, theirs in zip(found, expected, strict=True):
                if not isinstance(mine, torch.Tensor):
                    assert mine == theirs, where
                    continue
                assert mine.dtype is draw.dtype, where
                # Only a mean rounds, and Gloo's in another way.
                rounding = torch.finfo(mine.dtype).eps if mine.dtype in FLOATS else 0
                torch.testing.assert_close(
                    mine.to(theirs.dtype), theirs, rtol=rounding, atol=0, msg=where
                )
            counts[function.__name__] += 1
    return counts
