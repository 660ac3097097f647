"""`make big`: messages past 2**31 bytes are right, and take little extra memory."""

import resource

import numpy as np

import pycoll

PERIOD = 1021 * 1024


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def pattern(rank):
    return np.random.default_rng(rank).integers(0, 100, PERIOD, np.uint8)


def rows_equal(array, expected):
    return all(np.array_equal(row, expected) for row in array)


def attempt(comm, name, call, check):
    before = peak_mib()
    call()
    extra = comm.allreduce(peak_mib() - before, "max")
    right = comm.allreduce(bool(check()), "all")
    if comm.rank == 0:
        print(f"{name}: right: {right}; at most {extra:.1f} MiB more on a rank", flush=True)
    assert right and extra < 64


def main():
    size, rank = pycoll.world().size, pycoll.world().rank
    x = np.tile(pattern(rank), (3700, 1))  # 3.6 GiB
    out, part = np.ones_like(x), len(x) // size
    for transport in ("shm", "mpi"):
        with pycoll.Communicator(transport=transport) as comm:
            attempt(
                comm,
                f"{transport} allreduce of {x.nbytes:,} bytes",
                lambda: comm.allreduce(x, out=out),
                lambda: rows_equal(out, sum(map(pattern, range(size)))),
            )
            attempt(
                comm,
                f"{transport} gather of {part * size * PERIOD:,} bytes",
                lambda: comm.gather(x[:part], out=out[: part * size]),
                lambda: (
                    rank or all(rows_equal(out[r * part :][:part], pattern(r)) for r in range(size))
                ),
            )


if __name__ == "__main__":
    main()
