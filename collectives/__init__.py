"""Collective algorithms, each written once as a schedule. Private to pycoll.

Importing the package registers them all.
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
