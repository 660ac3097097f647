"""`make choices`: each default algorithm's simulated time over the best one's, on many hosts."""

import argparse
import itertools
import statistics

import pycoll
from pycoll._util.text import format_nbytes
from pycoll.collectives.registry import ALGORITHMS, PER_RANK

# The overheads are about what a message costs through mpi4py. With none, flat always wins.
NETWORK = "infiniband-100g os:0.5us ois:0.5us or:0.5us local-latency:0.3us local-bandwidth:20GBps"
LAYOUTS = [(2, 1), (2, 4), (3, 4), (8, 1), (8, 4), (64, 1), (64, 2)]  # hosts, and ranks on each
SIZES = (8, 16 << 10, 4 << 20)
NOTABLE = 1.5


def compare(collective: str, layout: tuple[int, int], nbytes: int) -> float:
    """`nbytes` is the whole message."""
    hosts, ranks_per_host = layout
    ranks = hosts * ranks_per_host
    part = max(nbytes // ranks, 8) if collective in PER_RANK else nbytes
    timing = f"{NETWORK} ranks-per-host:{ranks_per_host}"
    chosen, *others = (
        pycoll.simulate(collective, ranks=ranks, nbytes=part, timing=timing, algorithm=name)
        for name in (None, *ALGORITHMS[collective])
    )
    best = min(others, key=lambda simulation: simulation.seconds)
    if (ratio := chosen.seconds / best.seconds) > NOTABLE:
        case = f"{collective} of {format_nbytes(nbytes)} on {hosts} x {ranks_per_host}"
        print(f"{case}: {chosen.algorithm} takes {ratio:.2f} times {best.algorithm}", flush=True)
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collectives", nargs="*", default=list(ALGORITHMS))
    cases = itertools.product(parser.parse_args().collectives, LAYOUTS, SIZES)
    ratios = list(itertools.starmap(compare, cases))
    mean = statistics.geometric_mean(ratios)
    print(f"{len(ratios)} cases: geometric mean {mean:.2f}, worst {max(ratios):.2f}")
