"""One rank of a job that compares pycoll with Gloo: `ROUNDS [models]`.

Under mpirun it takes its rank from there. It never imports pycoll, which torch has to find.
"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from tests.pycoll._adapters.with_torch import every_call, programs


def main(rounds, with_models):
    torch.set_num_threads(1)
    dist.init_process_group("pycoll", timeout=timedelta(seconds=60))
    world, gloo = dist.group.WORLD, dist.new_group(backend="gloo")
    assert dist.get_backend() == "pycoll"
    counts = every_call.compare(world, gloo, rounds)
    assert list(counts.values()) == [rounds] * len(every_call.CASES)
    programs.compare(world, gloo)
    groups = [(world, gloo)]
    if world.size() > 2:
        ends = [0, world.size() - 1]
        pair = dist.new_group(ends), dist.new_group(ends, backend="gloo")
        if world.rank() in ends:
            every_call.compare(*pair, max(rounds // 4, 1))
            groups.append(pair)
    if with_models:
        from tests.pycoll._adapters.with_torch import models

        for pair in groups:
            models.compare(*pair)
    engine = world._get_backend(torch.device("cpu"))._session.engine
    channel = "shm" if engine.one_memory else engine.connection.group.channel
    dist.barrier()
    dist.destroy_process_group()
    os.write(1, f"agrees over {channel}, MPI loaded: {'mpi4py.MPI' in sys.modules}\n".encode())


if __name__ == "__main__":
    for ours, theirs in {
        "RANK": ("PMI_RANK", "OMPI_COMM_WORLD_RANK"),
        "WORLD_SIZE": ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"),
    }.items():
        for name in set(theirs) & set(os.environ):
            os.environ.setdefault(ours, os.environ[name])
    main(int(sys.argv[1]), "models" in sys.argv)
