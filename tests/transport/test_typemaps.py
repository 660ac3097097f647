"""Drawn type maps, compiled and plain, against the offset of each byte."""

import importlib.util

import numpy as np
import pytest

from pycoll.transport import typemaps as compiled
from tests.support import ROOT

RUNS = (0, 1, 2, 3, 4, 7, 8, 8, 12, 16, 24, 32, 40, 64, 65, 200, 2100, 8200)


def plain(path):
    spec = importlib.util.spec_from_file_location("plain", ROOT / path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(params=["compiled", "plain"])
def typemaps(request):
    if request.param == "compiled":
        return compiled
    module = plain("transport/typemaps.py")
    module.nd = plain("pycoll/_util/ndarrays.py")
    return module


def draw(typemaps, rng, depth):
    """A map whose bytes lie apart, and their offsets."""
    if not depth:
        nbytes = int(rng.choice(RUNS))
        return typemaps.run(nbytes), np.arange(nbytes)
    kind = rng.choice(["strided", "strided", "transposed", "indexed", "listed", "runs"])
    count = int(rng.choice([0, 1, 2, 3, 9, 17], p=[0.03, 0.07, 0.2, 0.3, 0.2, 0.2]))
    if kind == "runs":
        lengths = rng.choice(RUNS, count)
        starts = rng.permutation(count) * max(RUNS) - 3000
        parts = [start + np.arange(length) for start, length in zip(starts, lengths, strict=True)]
        return typemaps.runs(starts, lengths), np.concatenate([np.arange(0), *parts])
    if kind == "listed":
        items, starts, parts, end = [], [], [np.arange(0)], -100
        for _ in range(min(count, 4)):
            item, offsets = draw(typemaps, rng, depth - 1)
            starts.append(end - int(offsets.min(initial=0)))
            end = starts[-1] + int(offsets.max(initial=0)) + int(rng.integers(1, 9))
            items.append(item)
            parts.append(starts[-1] + offsets)
        return typemaps.listed(starts, items), np.concatenate(parts)
    if kind == "transposed":
        run, shape = int(rng.choice(RUNS[1:12])), rng.integers(1, 20, rng.integers(2, 4))
        shape[-1] *= rng.choice([1, 5])
        array = np.arange(shape.prod() * run).reshape(*shape, run)
        array = array.transpose(*rng.permutation(len(shape)), len(shape))
        made = typemaps.run(1)
        for length, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
            made = typemaps.strided(length, stride // 8, made)
        return made, array.reshape(-1)
    item, offsets = draw(typemaps, rng, depth - 1)
    stride = (int(np.ptp(offsets)) + 1 if len(offsets) else 1) + int(rng.choice([0, 0, 5]))
    stride *= int(rng.choice([1, 1, -1]))
    if kind == "strided":
        made, indices = typemaps.strided(count, stride, item), np.arange(count)
    else:
        indices = rng.permutation(2 * count)[:count] - 3
        made = typemaps.indexed(indices, stride, item)
    return made, (indices[:, None] * stride + offsets).reshape(-1)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_any_range_is_packed_and_unpacked_and_nothing_else_is_written(typemaps, depth):
    for seed in range(120):
        rng = np.random.default_rng([depth, seed])
        typemap, offsets = draw(typemaps, rng, depth)
        shift = 64 - int(offsets.min(initial=0))
        memory = rng.integers(0, 256, shift + offsets.max(initial=0) + 64, np.uint8)
        mapped = typemaps.mapped(memory.ctypes.data + shift, typemap, memory, True)
        assert np.array_equal(typemaps.copy_of(mapped), memory[shift + offsets]), seed
        for _ in range(4):
            start, end = np.sort(rng.integers(0, len(offsets) + 1, 2)).tolist()
            places, packed = shift + offsets[start:end], np.zeros(end - start + 9, np.uint8)
            typemaps.pack(mapped, start, packed, 5, end - start)
            assert packed.tolist() == [0] * 5 + memory[places].tolist() + [0] * 4, seed
            expected = memory.copy()
            expected[places] = ~memory[places]
            typemaps.unpack(mapped, start, ~packed, 5, end - start)
            assert np.array_equal(memory, expected), seed


def test_maps_that_share_a_byte_are_never_called_apart(typemaps):
    verdicts = set()
    for seed in range(300):
        rng = np.random.default_rng(seed)
        (first, ours), (second, theirs) = (draw(typemaps, rng, 1 + seed % 2) for _ in range(2))
        shift = int(rng.choice([ours.max(initial=0) - theirs.min(initial=0), 0]) + seed % 3)
        one, other = (
            typemaps.mapped(2**40 + at, m, None, False) for at, m in ((0, first), (shift, second))
        )
        verdicts.add(verdict := typemaps.may_overlap(one, other))
        assert verdict or not np.isin(ours, theirs + shift).any(), seed
    assert verdicts == {True, False}
