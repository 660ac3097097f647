"""`make compare-gloo`: torch's calls and a transformer's steps, on pycoll and on Gloo in turn."""

import argparse
import functools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.testing._internal.distributed.fake_pg  # the back end that communicates nothing
from numpy.typing import NDArray

from pycoll._cli.console import positive, print_table
from tools import transformer

SIZES = {"8 B": 8, "2 KiB": 2 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20}
STEPS = {
    "decode": transformer.decode_step,
    "DDP": transformer.ddp_step,
    "FSDP2": transformer.fsdp_step,
}
ISOLATED_FROM_NBYTES = 16 << 10
Timer = Callable[[], float]  # gives the seconds of one call on this rank


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def reducing(group: dist.ProcessGroup, nbytes: int, is_functional: bool) -> Timer:
    """A long call is timed alone: after its input has been rewritten, and a barrier."""
    x = torch.full((nbytes // 4,), group.rank() + 1.0)

    def call() -> torch.Tensor:
        if is_functional:
            return functional.all_reduce(x, "sum", group).wait()
        dist.all_reduce(x, group=group)
        return x

    if not (call() == sum(range(group.size() + 1))).all():
        sys.exit(f"the sum on {dist.get_backend(group)} is wrong")
    x.zero_()  # so that it stays finite

    def timer() -> float:
        if nbytes >= ISOLATED_FROM_NBYTES:
            x.fill_(1.0)
            dist.barrier()
        return timed(call)

    return timer


def slowest(seconds: float) -> float:
    dist.all_reduce(x := torch.tensor(seconds), dist.ReduceOp.MAX)
    return x.item()


def mean_of(timer: Timer, repeats: int) -> float:
    dist.barrier()
    return slowest(statistics.fmean(timer() for _ in range(repeats)))


def rounds(timers: list[Timer], options: argparse.Namespace) -> NDArray[np.float64]:
    """A row for each round, in which the sides take turns."""
    once = [slowest(timed(functools.partial(mean_of, timer, 3))) / 3 for timer in timers]
    repeats = [max(int(options.seconds / seconds), 1) for seconds in once]
    return np.array([list(map(mean_of, timers, repeats)) for _ in range(options.rounds)])


def calls(groups: list[dist.ProcessGroup], options: argparse.Namespace) -> list[list[str]]:
    cases = [(f"all_reduce of {name}", nbytes, False) for name, nbytes in SIZES.items()]
    rows = []
    for name, *case in [*cases, ("its functional form, 2 KiB", 2 << 10, True)]:
        ours, gloo = np.median(rounds([reducing(group, *case) for group in groups], options), 0)
        rows.append([name, f"{1e6 * ours:.1f}", f"{1e6 * gloo:.1f}", f"{gloo / ours:.1f}"])
    return rows


def steps(groups: list[dist.ProcessGroup], options: argparse.Namespace) -> list[list[str]]:
    rows = []
    for name in options.steps:
        made = [STEPS[name](group) for group in groups]
        torch.testing.assert_close(*([step() for _ in range(3)] for step in made[:2]))
        times = rounds([functools.partial(timed, step) for step in made], options)
        # Within each round, since the machine's speed drifts by more than communication adds.
        ours, gloo = np.median(times[:, :2] - times[:, 2:], 0)
        medians = [f"{1e3 * seconds:.1f}" for seconds in np.median(times, 0)]
        rows.append([f"{name} step", *medians, f"{ours / gloo:.0%}"])
    return rows


def main(rank: int, folder: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    store = dist.FileStore(f"{folder}/store", options.ranks)
    store.set(f"has imported torch {rank}", "")
    store.wait([f"has imported torch {peer}" for peer in range(options.ranks)])

    def start() -> None:
        dist.init_process_group("pycoll", store=store, rank=rank, world_size=options.ranks)
        dist.barrier()

    start_seconds = slowest(timed(start))
    groups = [dist.group.WORLD, dist.new_group(backend="gloo"), dist.new_group(backend="fake")]
    tables = calls(groups[:2], options), steps(groups, options)
    if rank == 0:
        print(f"torch {torch.__version__}, {options.ranks} ranks")
        print(f"init_process_group and a barrier: {1e3 * start_seconds:.0f} ms\n")
        print_table(["", "pycoll us", "Gloo us", "ratio"], tables[0])
        print()
        print_table(["", "pycoll ms", "Gloo ms", "no communication ms", "share left"], tables[1])
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=45)
    parser.add_argument("--seconds", type=float, default=0.1, help="that a round lasts, each side")
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=list(STEPS))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (folder, options), options.ranks)
