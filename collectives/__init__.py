"""Collective algorithms, each written once as a schedule. Private to pycoll.

Importing the package registers them all.

Each algorithm's docstring is the line that `pycoll explain` prints, and the comment below it is its
cost. There are p ranks on h hosts, n is the bytes of the whole message, and log is to base 2,
rounded up. "Bytes" is what the busiest rank sends or receives, to first order. Its restrictions are
the arguments of its decorator, which `registry.algorithm` defines.
"""

from pycoll.collectives import (
    allgather,
    allreduce,
    alltoall,
    barrier,
    bcast,
    exscan,
    gather,
    hierarchical,
    reduce,
    reduce_scatter,
    scan,
    scatter,
)

__all__ = [
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "bcast",
    "exscan",
    "gather",
    "hierarchical",
    "reduce",
    "reduce_scatter",
    "scan",
    "scatter",
]
