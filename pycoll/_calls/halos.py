"""Filling ghost cells, one axis after the other, so that corners come along."""

from __future__ import annotations

from typing import Any

from pycoll._calls import arguments, collective, inline
from pycoll._calls.collective import Collective
from pycoll._calls.inline import Bound
from pycoll._faults import calllog
from pycoll._runtime.call import Call
from pycoll._runtime.engine import Engine
from pycoll._runtime.router import Route
from pycoll._util import ndarrays as nd
from pycoll._util import system
from pycoll.transport import buffers, typemaps
from pycoll.transport.layout import Layout


class Halo(Collective):
    def bind(self, engine: Engine, route: Route, u: Any, grid: Any) -> None:
        self.open(engine, route, None)
        self.out, self.target = u, arguments.target_of(u, "u")
        self.grid, self.widths, self.periodic = grid
        self.axis, self.signed = 0, self.target
        for _ in self.grid:  # interiors may differ in length
            self.omitted = self.omitted << 1 | 1
        if engine.queue.begun:  # by the inline case, which waits in that axis
            self.axis, self.phase = engine.scratch.progress, collective.DATA
            self.digest = engine.log.digest

    def advance(self) -> bool:
        engine, u = self.engine, self.target
        while self.axis < len(self.grid):
            if self.phase == collective.START and self._exchanges(self.axis):
                edges, cells = self._lay_out(self.axis, engine.scratch.layout)
                self.source = (
                    u if edges is None else buffers.within(u, self._edge_at(self.axis), edges)
                )
                self.output = u if cells is None else buffers.within(u, 0, cells)
                engine.executor.signature = calllog.mix(self.digest, _face_of(u, self.axis))
                program = self.route.program_at(self.axis)
                engine.executor.start(program, engine.scratch.layout, self.source, self.output, 0)
                self.phase = collective.DATA
            if self.phase == collective.DATA and not engine.executor.run():
                return False
            self.axis, self.phase = self.axis + 1, collective.START
        self.value = self.out
        return True

    def _exchanges(self, axis: int) -> bool:
        return bool(self.grid[axis] > 1 or (self.widths[axis] and self.periodic[axis]))

    def _edge_at(self, axis: int) -> int:
        return int(self.widths[axis] * nd.strides(self.target)[axis])

    def _lay_out(self, axis: int, blocks: Layout) -> tuple[Any, Any]:
        """Returns the type maps of the edges and of the ghost cells, if they need any."""
        u, width = self.target, self.widths[axis]
        layer = arguments.row_length(u, axis) * nd.itemsize(nd.dtype(u))
        face, length = width * layer, nd.dims(u)[axis]
        blocks.open(2)
        blocks.lengths[0] = blocks.lengths[1] = face
        blocks.end_whole()
        if axis == 0 and nd.is_packed(u):  # the faces lie in one piece each
            blocks.offsets[0], blocks.offsets[1] = face, (length - 2 * width) * layer
            blocks.offsets[2], blocks.offsets[3] = 0, (length - width) * layer
            return None, None
        stride, slab = nd.strides(u)[axis], buffers.slab_of(u, axis, width)
        edges = typemaps.strided(2, (length - 3 * width) * stride, slab)
        return edges, typemaps.strided(2, (length - width) * stride, slab)

    def remember(self, given: tuple[Any, Any, Any]) -> None:
        u = self.target
        last = inline.remember_halo(self.engine, self.route.signature, u, self.omitted)
        if last is None:
            return
        last.counts = given
        for axis in range(len(self.grid)):
            if self._exchanges(axis):
                last.next = bound = Bound()
                bound.program, bound.axis = self.route.program_at(axis), axis
                bound.source_map, bound.output_map = self._lay_out(axis, bound.layout)
                bound.is_mapped, bound.face = bound.source_map is not None, _face_of(u, axis)
                last, bound.own_at = bound, self._edge_at(axis)


def _face_of(u: Any, axis: int) -> int:
    """Only neighbours need agree on a face's shape, so their messages' signature covers this."""
    hashed = 0
    for other in range(nd.ndim(u)):
        hashed = calllog.mix(hashed + 1, 0 if other == axis else nd.dims(u)[other])
    return hashed


def _cannot_change(value: Any) -> bool:
    is_one = value is None or type(value) is int or type(value) is bool
    return is_one or _are_all(value, int) or _are_all(value, bool)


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
    if u is target and nd.is_packed(u) and not engine.queue.begun:
        if _cannot_change(dims) and _cannot_change(width) and _cannot_change(periodic):
            call.remember((dims, width, periodic))
    return call
