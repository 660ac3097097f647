"""Fitting a timing to a real link: `pycoll calibrate`."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pycoll._rehearsal.clock import Clock
from pycoll.communicator import Communicator
from pycoll.errors import ConfigError
from pycoll.timing.model import ENVELOPE_NBYTES, Model
from pycoll.timing.timing import Timing
from pycoll.timing.values import Chunk
from pycoll.transport.mpi.library import MPI

_SHORTEST_SEGMENT = 3  # points
_LEAST_NOISE = 0.015  # a break must explain more than errors of this size would
_MOST_PASSES = 8
_ATTEMPTS = 3
_AGREEMENT = 1.25  # a size is settled once its two best times are within this ratio
_LEAST_SHARE = 0.02  # for a bandwidth to show, bytes must take this share of the longest's time
_WORST_FIT = 0.15  # the median error of a line that stands in for several
_BURST = 4  # short messages each way
_MOST_OVERHEAD = 0.9  # as a share of the time that does not grow with the size


class Segment(NamedTuple):
    """Sizes above `threshold` take `seconds + per_byte * (size + envelope)`."""

    threshold: int
    seconds: float
    per_byte: float

    def predict(self, nbytes: int) -> float:
        return self.seconds + self.per_byte * (nbytes + ENVELOPE_NBYTES)


_Fitted = list[Segment] | None


def sizes_up_to(largest: int) -> list[int]:
    """Three sizes for each doubling."""
    steps = math.ceil(3 * math.log2(largest))
    return sorted({min(round(2 ** (step / 3)), largest) for step in range(steps + 1)})


class Probe:
    """Times between rank 0 and the last rank. Every rank makes each call."""

    def __init__(self, comm: Communicator, largest: int, seconds_per_size: float) -> None:
        self._comm, self._budget = comm, seconds_per_size
        self._buffer = np.ones(largest, np.uint8)
        self._peer = comm.size - 1 - comm.rank
        # An injected timing slows only pycoll's own calls, so those are timed instead of MPI's.
        self._is_injected = comm._engine.is_timed()

    def one_way(self, nbytes: int) -> float:
        comm, peer, world = self._comm, self._peer, MPI.COMM_WORLD
        data = self._buffer[:nbytes]
        steps: list[Callable[[], object]]
        if self._is_injected:
            steps = [lambda: comm.send(data, peer), lambda: comm.recv(peer, out=data)]
        else:
            steps = [lambda: world.Send(data, peer), lambda: world.Recv(data, peer)]
        return self._median(steps if comm.rank == 0 else steps[::-1]) / 2

    def burst(self) -> float:
        return self.both_ways(1, _BURST)

    def both_ways(self, nbytes: int, count: int = 1) -> float:
        """Both ranks start so many sends and receives, and wait for them all."""
        comm, peer, world = self._comm, self._peer, MPI.COMM_WORLD
        data, places = self._buffer[:nbytes], list(np.empty((count, nbytes), np.uint8))

        def real() -> None:
            receives = [world.Irecv(place, peer) for place in places]
            MPI.Request.Waitall(receives + [world.Isend(data, peer) for _ in places])

        def injected() -> None:
            receives: list[Any] = [comm.irecv(peer, out=place) for place in places]
            for request in [comm.isend(data, peer) for _ in places] + receives:
                request.wait()

        return min(self._median([injected if self._is_injected else real]) for _ in range(3))

    def _median(self, steps: list[Callable[[], object]]) -> float:
        return self._time(steps, min(max(round(self._budget / self._time(steps, 2)), 5), 400))

    def _time(self, steps: list[Callable[[], object]], rounds: int) -> float:
        comm, times = self._comm, []
        for _ in range(rounds if comm.rank in (0, comm.size - 1) else 0):
            began = time.perf_counter()
            for step in steps:
                step()
            times.append(time.perf_counter() - began)
        return float(comm.bcast(statistics.median(times or [0.0])))


def survey(
    sizes: Sequence[int],
    measure: Callable[[int], float],
    progress: Callable[[Sequence[int]], Iterable[int]] = iter,
) -> dict[int, float]:
    """Each size's best time. Other work only adds time, and seldom the same twice.

    So all sizes are measured in two passes, and those whose times disagree in further ones.
    """
    times: dict[int, list[float]] = {size: [] for size in sizes}
    unsettled = list(sizes)
    for _ in range(_MOST_PASSES):
        for size in progress(unsettled):
            bisect.insort(times[size], measure(size))
        unsettled = [n for n, t in times.items() if len(t) < 2 or t[1] > _AGREEMENT * t[0]]
        if not unsettled:
            break
    if len(unsettled) > len(sizes) / 2:
        raise ConfigError(
            f"the run is disturbed: {len(unsettled)} of {len(sizes)} sizes never took the same "
            "time twice; give each rank a core of its own, on a machine with no other work"
        )
    return {size: measured[0] for size, measured in times.items()}


def _fit_line(points: Sequence[tuple[int, float]]) -> tuple[float, Segment]:
    """The line with the least relative error and no negative coefficient, and that error."""
    sizes, times = np.array(points, float).T
    columns = np.stack([1 / times, (sizes + ENVELOPE_NBYTES) / times], axis=1)
    fits = []
    for used in ([0, 1], [0], [1]):
        coefficients = np.zeros(2)
        scale = np.abs(columns[:, used]).max(axis=0)
        coefficients[used] = (
            np.linalg.lstsq(columns[:, used] / scale, np.ones(len(times)))[0] / scale
        )
        if (coefficients >= 0).all():
            error = float(((columns @ coefficients - 1) ** 2).sum())
            fits.append((error, Segment(points[0][0] - 1, *coefficients.tolist())))
    return min(fits)


def fit(points: Iterable[tuple[int, float]]) -> list[Segment]:
    """Cut the points into lines, by dynamic programming with a price for each cut."""
    ordered = sorted(points)
    triples = [_fit_line(ordered[at : at + 3])[0] for at in range(len(ordered) - 2)]
    noise = max(2 * statistics.median(triples), _LEAST_NOISE**2)
    price = 4 * noise * math.log(len(ordered))
    best: dict[int, tuple[float, list[Segment]]] = {0: (0.0, [])}
    for end in range(_SHORTEST_SEGMENT, len(ordered) + 1):
        options = []
        for start in [start for start in best if start <= end - _SHORTEST_SEGMENT]:
            error, line = _fit_line(ordered[start:end])
            options.append((best[start][0] + error + price, [*best[start][1], line]))
        best[end] = min(options)
    return best[len(ordered)][1]


def _rising_fit(points: dict[int, float]) -> list[Segment] | None:
    """The last line holds for all longer messages, so one that is flat joins earlier ones."""
    segments, largest = fit(points.items()), max(points)
    for kept in reversed(range(len(segments))):
        rest = sorted(point for point in points.items() if point[0] > segments[kept].threshold)
        line = _fit_line(rest)[1]
        error = statistics.median(abs(line.predict(size) / seconds - 1) for size, seconds in rest)
        if line.per_byte * largest >= _LEAST_SHARE * line.predict(largest) and error <= _WORST_FIT:
            return [*segments[:kept], line]
    return None


def measure_and_fit(
    sizes: Sequence[int],
    measure: Callable[[int], float],
    progress: Callable[[Sequence[int]], Iterable[int]] = iter,
    agree: Callable[[Callable[[], _Fitted]], _Fitted] = operator.call,
) -> tuple[dict[int, float], list[Segment]]:
    """Starts again after a run that gives no bandwidth. `agree` gives all ranks one rank's fit."""
    for _ in range(_ATTEMPTS):
        points = survey(sizes, measure, progress)
        if segments := agree(functools.partial(_rising_fit, points)):
            return points, pin_breaks(segments, points, measure)
    raise ConfigError(
        "the times do not grow steadily with the size, so they give no bandwidth; raise "
        "--maxbytes, and give each rank a core of its own, on a machine with no other work"
    )


def pin_breaks(
    segments: list[Segment], points: dict[int, float], measure: Callable[[int], float]
) -> list[Segment]:
    """Find each break to the byte, by measuring between the sizes on its two sides."""
    pinned = segments[:1]
    for before, after in itertools.pairwise(segments):
        low, high = max(size for size in points if size <= after.threshold), after.threshold + 1
        while high - low > 1 and abs(before.predict(high) / after.predict(high) - 1) > 0.05:
            middle = (low + high) // 2
            seconds = points[middle] = min(measure(middle), measure(middle))
            if abs(seconds - before.predict(middle)) < abs(seconds - after.predict(middle)):
                low = middle
            else:
                high = middle
        pinned.append(after._replace(threshold=low))
    return pinned


def fit_overhead(segments: Sequence[Segment], burst: float) -> float:
    """How much of a short message's time is its two ranks' own work: LogP's two overheads.

    A ping-pong cannot tell that from latency. But in a burst latencies overlap, and work does not.
    """

    def misfit(overhead: float) -> float:
        clock = Clock(_model(segments, overhead), 0)
        for stamp in [clock.send(1, 1, "isend") for _ in range(_BURST)]:
            clock.receive(1, 1, stamp)
        return abs(clock.time - burst)

    return min(map(float, np.linspace(0, _MOST_OVERHEAD * segments[0].seconds, 901)), key=misfit)


def fit_byte_overhead(one_way: float, both_ways: float, nbytes: int) -> float:
    """The ranks' own work for each byte of a long message. Where a processor moves the bytes, as
    over TCP, a rank cannot send while it receives, and an exchange takes longer than one way."""
    is_clear = nbytes >= Model.detached_below and both_ways > _AGREEMENT * one_way
    return (both_ways - one_way) / nbytes if is_clear else 0.0


def as_timing(
    segments: Sequence[Segment], overhead: float = 0.0, byte_overhead: float = 0.0
) -> Timing:
    model, long = _model(segments, overhead), Model.detached_below - 1
    if byte_overhead:
        short = [chunk for chunk in model.isend if chunk.threshold < long] or [Chunk(0, (0.0, 0.0))]
        charge = Chunk(long, (short[-1].coefficients[0], _rounded(byte_overhead)))
        model = replace(model, isend=(*short, charge))
    return Timing(model)


def _model(segments: Sequence[Segment], overhead: float) -> Model:
    """The link has the first segment's latency and the last one's bandwidth."""
    last_detached = Model.detached_below - 1  # a longer blocking send is charged no overhead
    if overhead:
        cut = max(segment for segment in segments if segment.threshold <= last_detached)
        segments = sorted({*segments, cut._replace(threshold=last_detached)})
    overheads = [min(overhead, _MOST_OVERHEAD * segment.seconds) for segment in segments]
    latencies = [
        segment.seconds - own * (segment.threshold < last_detached)
        for segment, own in zip(segments, overheads, strict=True)
    ]
    latency = _rounded(segments[0].predict(0) - overheads[0])
    bandwidth = _rounded(1 / segments[-1].per_byte)
    thresholds = [0, *(segment.threshold + ENVELOPE_NBYTES for segment in segments[1:])]
    each_end: list[Chunk] = []
    for segment, own in zip(segments, overheads, strict=True):
        charge = (_rounded(own / 2), 0.0)
        if overhead and not (each_end and each_end[-1].coefficients == charge):
            each_end.append(Chunk(segment.threshold, charge))

    def factors(values: Iterable[float]) -> tuple[Chunk, ...]:
        return tuple(Chunk(t, (_rounded(v),)) for t, v in zip(thresholds, values, strict=True))

    return Model(
        send=tuple(each_end),
        isend=tuple(each_end),
        receive=tuple(each_end),
        latency=latency,
        bandwidth=bandwidth,
        latency_factor=factors(seconds / latency for seconds in latencies),
        bandwidth_factor=factors(1 / max(s.per_byte * bandwidth, 1e-3) for s in segments),
    )


def one_way_seconds(timing: Timing, nbytes: int) -> float:
    """Half of a ping-pong."""
    overheads = timing.send_overhead(nbytes) + timing.recv_overhead(nbytes)
    return timing.transfer_time(nbytes) + overheads * (nbytes < Model.detached_below)


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
