"""Halos, against the same exchange done with slices in one process."""

import numpy as np
import pytest

import pycoll
from tests.support import LAYOUTS, halo_case, laid_out, same

GRIDS = {
    1: [(1,), (1, 1), (1, 1, 1)],
    2: [(2,), (1, 2), (2, 1), (1, 2, 1)],
    3: [(3,), (3, 1), (1, 1, 3)],
    6: [(6,), (2, 3), (3, 2), (3, 1, 2), (1, 2, 3)],
    8: [(2, 2, 2), (4, 2)],
}


def check_drawn_halos(comm, count):
    rng = np.random.default_rng(comm.size)
    for dims in GRIDS[comm.size] * count:
        widths = rng.integers(0, 4, len(dims)).tolist()
        periodic = (rng.random(len(dims)) < 0.6).tolist()
        rest = rng.integers(1, 4, rng.integers(3)).tolist()
        dtype = rng.choice(["f8", "f4", "u1", "c16", ">i2", "S3"])
        u, expected = halo_case(rng, comm.rank, dims, widths, periodic, rest, dtype)
        u = laid_out(u, rng.choice(LAYOUTS, comm.size)[comm.rank])
        if rng.integers(2, size=comm.size)[comm.rank]:
            assert comm.halo(u, dims, width=widths, periodic=periodic) is u
        else:
            assert comm.ihalo(u, dims, width=widths, periodic=periodic).wait() is u
        same(u, expected)


@pytest.mark.ranks(*GRIDS)
def test_ghost_cells_and_corners_get_the_neighbours_edges(fast):
    check_drawn_halos(fast, 25)


@pytest.mark.ranks(6)
@pytest.mark.parametrize("hosts", ["0,0,0,1,1,2", "0,1"])
def test_across_hosts(monkeypatch, hosts):
    monkeypatch.setenv("PYCOLL_PRETEND_HOSTS", hosts)
    with pycoll.Communicator(timeout=60) as comm:
        check_drawn_halos(comm, 8)


@pytest.mark.ranks(1, 2, 3)
def test_the_defaults_and_one_value_for_all_axes(fast):
    rng, dims = np.random.default_rng(0), (1, fast.size)
    u, expected = halo_case(rng, fast.rank, (fast.size,), [1], [False], [2])
    same(fast.halo(u), expected)
    u, expected = halo_case(rng, fast.rank, dims, [2, 2], [True, True])
    same(fast.halo(u, np.array(dims), width=np.int8(2), periodic=np.True_), expected)
    u, expected = halo_case(rng, fast.rank, (fast.size,), [1], [True], [0])
    same(fast.halo(u, periodic=True), expected)


@pytest.mark.ranks(6)
def test_a_periodic_grid_is_numpys_wrapped_padding(fast):
    padded = np.pad(np.arange(8 * 9).reshape(8, 9), 2, "wrap")
    row, column = divmod(fast.rank, 3)
    expected = padded[4 * row : 4 * row + 8, 3 * column : 3 * column + 7]
    u = np.pad(expected[2:-2, 2:-2], 2, constant_values=-1)
    same(fast.halo(u, (2, 3), width=2, periodic=True), expected)


@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("periodic", [False, True])
def test_long_faces(fast, periodic):
    rng = np.random.default_rng(0)
    for length, layout in [(8193, "C"), (300_001, "C"), (70_001, "F")]:
        u, expected = halo_case(rng, fast.rank, (fast.size,), [1], [periodic], [length])
        same(fast.halo(laid_out(u, layout), periodic=periodic), expected)


@pytest.mark.ranks(3)
def test_open_halos_run_in_order_among_other_calls(fast):
    rng = np.random.default_rng(0)
    cases = [halo_case(rng, fast.rank, (1, 3), [1, 2], [True, False]) for _ in range(20)]
    requests = []
    for u, _ in cases:
        requests.append(fast.ihalo(u, (1, 3), width=(1, 2), periodic=(True, False)))
        requests.append(fast.iallgather(np.arange(fast.rank)))
    pycoll.waitall(requests[::-1])
    for u, expected in cases:
        same(u, expected)


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    "differing",
    [
        lambda rank: (np.zeros((4, 3 + rank)), {}),
        lambda rank: (np.zeros((4, 2 + rank, 3 - rank)), {}),
        lambda rank: (np.zeros(4, ["f8", "i8"][rank]), {}),
        lambda rank: (np.zeros(4, ["<f8", ">f8"][rank]), {}),
        lambda rank: (np.zeros(6), {"width": 1 + rank}),
        lambda rank: (np.zeros(4), {"periodic": bool(rank)}),
        lambda rank: (np.zeros((4, 4)), {"dims": (1 + rank, 2 - rank)}),
        lambda rank: (np.zeros((4, 4 + rank)), {"dims": (2, 1)}),
        lambda rank: (np.zeros((4 + rank, 4)), {"dims": (1, 2)}),
    ],
    ids=["face", "shape", "dtype", "order", "width", "periodic", "dims", "columns", "rows"],
)
def test_neighbours_that_disagree_are_told(make, differing):
    comm = make(timeout=5)
    u, options = differing(comm.rank)
    with pytest.raises(pycoll.MismatchError, match="halo"), comm.guard():
        comm.halo(u, **options)
    assert comm.allreduce(1) == 2


@pytest.mark.ranks(2)
def test_bad_arguments_leave_the_communicator_usable(fast):
    u = np.zeros((4, 4))
    for kind, text, given, options in [
        (TypeError, "array to write into", None, {}),
        (TypeError, "array to write into", [0.0] * 4, {}),
        (TypeError, "objects", np.zeros(4, object), {}),
        (ValueError, "read-only", np.frombuffer(bytes(32)), {}),
        (ValueError, "shape", np.zeros(()), {}),
        (ValueError, "too short", np.zeros(2), {}),
        (ValueError, "too short", u, {"width": 2**32}),
        (ValueError, "too short", u, {"width": 2**70}),
        (ValueError, "negative", u, {"width": -1}),
        (TypeError, "width", u, {"width": 1.0}),
        (ValueError, "width has 2", u, {"width": (1, 1)}),
        (ValueError, "periodic has 1", u, {"dims": (1, 2), "periodic": [True]}),
        (TypeError, "dims", u, {"dims": 2}),
        (TypeError, "dims", u, {"dims": [2.0]}),
        (ValueError, "empty", u, {"dims": ()}),
        (ValueError, "grid of 2", u, {"dims": (2, 2)}),
        (ValueError, "grid of 2", u, {"dims": (-1, -2)}),
        (ValueError, "grid of 2", u, {"dims": (2**64 + 2,)}),
        (ValueError, "dims has 3", u, {"dims": (1, 1, 2)}),
    ]:
        for method in (fast.halo, fast.ihalo):
            with pytest.raises(kind, match=text):
                method(given, **options)
    assert fast.allreduce(1) == 2
