"""Filling ghost cells, one axis after the other, so that corners come along."""

from __future__ import annotations

from typing import Any

from pycoll._calls import arguments, collective
from pycoll._calls.collective import Collective
from pycoll._faults import calllog
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll.transport import buffers, typemaps


class Halo(Collective):
    def bind(self, engine: Engine, route: Route, u: Any, grid: Any) -> None:
        self.open(engine, route, None)
        self.out, self.target = u, arguments.target_of(u, "u")
        self.grid, self.widths, self.periodic = grid
        self.axis, self.signed = 0, self.target
        for _ in self.grid:  # interiors may differ in length
            self.omitted = self.omitted << 1 | 1

    def advance(self) -> bool:
        while self.axis < len(self.grid):
            if self.phase == collective.START:
                if self.grid[self.axis] == 1 and not (
                    self.widths[self.axis] and self.periodic[self.axis]
                ):
                    self.axis += 1
                    continue
                self._start_axis()
                self.phase = collective.DATA
            if not self.engine.executor.run():
                return False
            self.axis, self.phase = self.axis + 1, collective.START
        self.value = self.out
        return True

    def _start_axis(self) -> None:
        engine, u, axis = self.engine, self.target, self.axis
        dims, width = nd.dims(u), self.widths[axis]
        layer = arguments.row_length(u, axis) * nd.itemsize(nd.dtype(u))
        face, length = width * layer, dims[axis]
        blocks = engine.scratch.layout
        blocks.open(2)
        blocks.lengths[0] = blocks.lengths[1] = face
        blocks.end_whole()
        if axis == 0 and nd.is_packed(u):  # the faces lie in one piece each
            self.source = self.output = u
            blocks.offsets[0], blocks.offsets[1] = face, (length - 2 * width) * layer
            blocks.offsets[2], blocks.offsets[3] = 0, (length - width) * layer
        else:
            stride, slab = nd.strides(u)[axis], buffers.slab_of(u, axis, width)
            edges = typemaps.strided(2, (length - 3 * width) * stride, slab)
            self.source = buffers.within(u, width * stride, edges)
            self.output = buffers.within(u, 0, typemaps.strided(2, (length - width) * stride, slab))
        # Only neighbours need agree on the face's shape, so their messages' signature covers it.
        signature = self.digest
        for other in range(nd.ndim(u)):
            signature = calllog.mix(signature, 0 if other == axis else dims[other])
        engine.executor.signature = signature
        engine.executor.start(self.route.program_at(axis), blocks, self.source, self.output, 0)


def _for_each_axis(value: Any, count: int, name: str) -> list[Any]:
    if isinstance(value, int) or not hasattr(value, "__iter__"):
        return [value] * count
    listed = list(value)
    if len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} entries, but dims has {count}")
    return listed


def _are_all(given: Any, kind: type) -> bool:
    if type(given) is not tuple or not given:
        return False
    for each in given:  # noqa: SIM110 (a generator would cost more than the call)
        if type(each) is not kind:
            return False
    return True


def _grid_of(engine: Engine, dims: Any, width: Any, periodic: Any) -> Any:
    if dims is None and type(width) is int and type(periodic) is bool:
        return (engine.size,), (width,), (periodic,)
    if _are_all(dims, int):  # the usual spellings need no converting
        widths = (width,) * len(dims) if type(width) is int else width
        wraps = (periodic,) * len(dims) if type(periodic) is bool else periodic
        if (
            _are_all(widths, int)
            and _are_all(wraps, bool)
            and len(dims) == len(widths) == len(wraps)
        ):
            return dims, widths, wraps
    if dims is not None and not hasattr(dims, "__iter__"):
        raise TypeError(f"dims must be a sequence of integers, not {dims!r}")
    grid = [engine.size] if dims is None else [arguments.integer(n, "each of dims") for n in dims]
    if not grid:
        raise ValueError("dims is empty")
    layers = [arguments.integer(n, "width") for n in _for_each_axis(width, len(grid), "width")]
    flags = [bool(flag) for flag in _for_each_axis(periodic, len(grid), "periodic")]
    return tuple(grid), tuple(layers), tuple(flags)


def _require_room(u: Any, widths: tuple[int, ...]) -> None:
    if nd.ndim(u) < len(widths):
        raise ValueError(f"u has shape {u.shape}, but dims has {len(widths)} entries")
    for axis in range(len(widths)):
        if widths[axis] < 0:
            raise ValueError(f"width {widths[axis]} is negative")
        if nd.dims(u)[axis] < 3 * widths[axis]:
            raise ValueError(
                f"u of shape {u.shape} is too short along axis {axis} for width {widths[axis]}: "
                "between its ghost cells it needs an interior at least as thick"
            )


def halo(engine: Engine, u: Any, dims: Any, width: Any, periodic: Any) -> Call:
    target = arguments.target_of(u, "u")
    if target is None:
        raise TypeError("u must be an array to write into, not None")
    grid = _grid_of(engine, dims, width, periodic)
    _require_room(target, grid[1])
    # The bytes travel as they lie, so ranks must agree on byte order too.
    route = engine.router.halo(nd.dtype(target), grid)
    call = system.new(Halo)
    call.bind(engine, route, u, grid)
    collective.heed_labels(call, u, 0)
    return call
