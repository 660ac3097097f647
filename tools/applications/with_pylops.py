"""Workloads for pylops-mpi: its iterative solvers, over operators that communicate differently."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pylops
import pylops_mpi
from mpi4py import MPI
from pylops_mpi import DistributedArray, Partition

Run = Callable[[], list[Any]]
_ITERATIONS = 30


def _block(*shape: int) -> Any:
    return np.random.default_rng([MPI.COMM_WORLD.rank, *shape]).standard_normal(shape)


def _solving(solver: Callable[..., Any], operator: Any, partition: Partition) -> Run:
    model = np.random.default_rng(0).standard_normal(operator.shape[1])
    data = operator @ DistributedArray.to_dist(model, partition=partition)
    start = DistributedArray.to_dist(np.zeros_like(model), partition=partition)

    def run() -> list[Any]:
        solution, *_, costs = solver(operator, data, start, niter=_ITERATIONS, tol=0)
        return [solution.local_array, costs]

    return run


def cg() -> Run:
    block = _block(256, 64)
    operator = pylops_mpi.MPIBlockDiag([pylops.MatrixMult(block.T @ block)])
    return _solving(pylops_mpi.cg, operator, Partition.SCATTER)


def cgls() -> Run:
    """Every rank holds the whole model, so the adjoint sums arrays."""
    operator = pylops_mpi.MPIVStack([pylops.MatrixMult(_block(32, 1000))])
    return _solving(pylops_mpi.cgls, operator, Partition.BROADCAST)


def derivative() -> Run:
    """Neighbours exchange ghost cells."""
    operator = pylops_mpi.MPIFirstDerivative((32 * MPI.COMM_WORLD.size, 64))
    return _solving(pylops_mpi.cgls, operator, Partition.SCATTER)


def fredholm() -> Run:
    """Both the operator and its adjoint gather their results on every rank."""
    operator = pylops_mpi.signalprocessing.MPIFredholm1(_block(4, 48, 12), nz=4, dtype="float64")
    return _solving(pylops_mpi.cgls, operator, Partition.BROADCAST)
