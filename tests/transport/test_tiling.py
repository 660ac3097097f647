import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycoll._faults import calllog
from pycoll.transport.shm.arena import sizes_for
from pycoll.transport.tiling import Tiling, part_lengths, split


@pytest.mark.parametrize(
    ("items", "parts", "expected"),
    [(10, 4, (4, 3, 2, 2)), (8, 4, (4, 2, 1, 4)), (3, 8, (3, 1, 0, 3)), (0, 5, (0, 0, 0, 0))],
)
def test_front_and_tail(items, parts, expected):
    assert split(items, parts) == expected


@given(st.integers(0, 500), st.integers(1, 70))
def test_parts_are_those_of_array_split(items, parts):
    assert part_lengths(items, parts) == [len(p) for p in np.array_split(np.empty(items), parts)]


def test_counts_past_32_bits():
    assert part_lengths(2**40 + 1, 2) == [2**39 + 1, 2**39]


@given(
    st.lists(st.integers(0, 5000), min_size=1, max_size=9),
    st.integers(1, 4096),
    st.sampled_from([1, 2, 8, 24, 100]),
    st.sampled_from([1000, 1 << 62]),
)
def test_slices_cover_each_element_once(lengths, slice_nbytes, itemsize, direct_from):
    tiling = Tiling.fit(slice_nbytes, len(lengths), itemsize, 2, direct_from)
    slices = tiling.slices(lengths)
    for length in lengths:
        pieces = [tiling.piece(length, index) for index in range(slices)]
        assert [i for start, n in pieces for i in range(start, start + n)] == list(range(length))
    assert slices == 1 or any(tiling.piece(length, slices - 1)[1] for length in lengths)


@pytest.mark.parametrize("members", [1, 2, 3, 8, 17, 63, 64, 127, 128, 256, 1024, 4096])
def test_shared_memory_for_collectives_is_bounded(members):
    """The outbox that the architecture page gives, and 2 MiB for all else."""
    outbox_mib = 2 if members < 64 else 4 if members < 128 else 8
    assert sizes_for(members, calllog.NBYTES).pipes_at <= (outbox_mib + 2) << 20
