"""`make compare-gloo`: torch's `all_reduce` and a DDP step, on pycoll and on Gloo in one job."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pycoll._cli.console import positive, print_table

SIZES = {"8 B": 8, "1 KiB": 1 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
LAYERS, WIDTH, BATCH = 4, 512, 32
Step = Callable[[], object]


def all_reduce(group: dist.ProcessGroup, nbytes: int) -> Step:
    x = torch.full((nbytes // 4,), group.rank() + 1.0)
    dist.all_reduce(x, group=group)
    if not (x == sum(range(group.size() + 1))).all():
        sys.exit(f"the sum on {group.name()} is wrong")
    x.zero_()  # so that it stays finite
    return lambda: dist.all_reduce(x, group=group)


def ddp_step(group: dist.ProcessGroup) -> Step:
    torch.manual_seed(group.rank())
    layers = [part for _ in range(LAYERS) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(BATCH, WIDTH)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def seconds_of(step: Step, repeats: int) -> float:
    """The slowest rank's mean."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(repeats):
        step()
    mean = torch.tensor((time.perf_counter() - began) / repeats)
    dist.all_reduce(mean, dist.ReduceOp.MAX)
    return mean.item()


def row(name: str, steps: list[Step], options: argparse.Namespace) -> list[str]:
    repeats = [max(int(options.seconds / seconds_of(step, 3)), 1) for step in steps]
    rounds = [list(map(seconds_of, steps, repeats)) for _ in range(options.rounds)]
    ours, gloo = map(statistics.median, zip(*rounds, strict=True))
    return [name, f"{1e6 * ours:.1f}", f"{1e6 * gloo:.1f}", f"{gloo / ours:.2f}"]


def main(rank: int, folder: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("pycoll", f"file://{folder}/store", rank=rank, world_size=options.ranks)
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    rows = [
        row(f"all_reduce of {name}", [all_reduce(group, nbytes) for group in groups], options)
        for name, nbytes in SIZES.items()
    ]
    steps = [ddp_step(group) for group in groups]
    torch.testing.assert_close(*([step() for _ in range(3)] for step in steps))
    rows.append(row("a DDP step", steps, options))
    if rank == 0:
        print_table(["", "pycoll us", "Gloo us", "ratio"], rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=9)
    parser.add_argument("--seconds", type=float, default=0.3, help="that a round lasts, each side")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (folder, options), options.ranks)
