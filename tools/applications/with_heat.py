"""Workloads for Heat, on arrays small enough that communication matters."""

from collections.abc import Callable
from typing import Any

import tools.applications.no_torchvision  # noqa: F401

# isort: split
import heat as ht
import numpy as np

Run = Callable[[], list[Any]]


def _random(*shape: int, split: int = 0) -> ht.DNDarray:
    return ht.array(np.random.default_rng(shape).standard_normal(shape), split=split)


def _local(*arrays: ht.DNDarray) -> list[Any]:
    return [array.larray.numpy() for array in arrays]


def cg() -> Run:
    """The 1-d Laplacian takes as many iterations as it has rows."""
    n = 48
    a = ht.array(2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1), split=0)
    b, start = _random(n), ht.zeros(n, dtype=ht.float64, split=0)
    return lambda: _local(ht.linalg.cg(a, b, start))


def qr() -> Run:
    a = _random(96, 64, split=1)
    return lambda: [part for _ in range(10) for part in _local(*ht.linalg.qr(a))]


def tall_qr() -> Run:
    a = _random(512, 16)
    return lambda: [part for _ in range(10) for part in _local(*ht.linalg.qr(a))]


def kmeans() -> Run:
    points = _random(600, 4)
    start = ht.array(points.numpy()[:6])

    def run() -> list[Any]:
        model = ht.cluster.KMeans(n_clusters=6, init=start.copy(), max_iter=8, tol=0).fit(points)
        return _local(model.cluster_centers_, model.labels_)

    return run


def resplit() -> Run:
    a = _random(128, 96)

    def run() -> list[Any]:
        for _ in range(10):
            columns = ht.resplit(a, 1)
            rows, whole = ht.resplit(columns, 0), ht.resplit(a, None)
        return _local(columns, rows, whole)

    return run


def matmul() -> Run:
    pairs = [(_random(64, 48, split=i), _random(48, 56, split=j)) for i in (0, 1) for j in (0, 1)]
    return lambda: _local(*(a @ b for _ in range(3) for a, b in pairs))


def moments() -> Run:
    a = _random(400, 16)

    def run() -> list[Any]:
        for _ in range(5):
            results = [ht.mean(a, 0), ht.std(a, 0), ht.sum(a), ht.min(a, 0), ht.argmax(a, 0)]
            results += [ht.cumsum(a, 0), ht.any(a > 3), ht.linalg.norm(a)]
        return _local(*results)

    return run


def sort() -> Run:
    a = _random(200)
    keys = ht.array(np.random.default_rng(0).integers(0, 50, 200), split=0)
    return lambda: _local(*ht.sort(a), ht.unique(keys, sorted=True), ht.percentile(a, 30))
