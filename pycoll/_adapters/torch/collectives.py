"""torch's rules for the arguments of each collective.

A function checks all its tensors before it makes any call, and returns the calls' requests. In
torch every rank knows what it is to get. So the ranks compare dtype and shape even where the native
call would leave those to the root.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ReduceOp

from pycoll._adapters.torch.tensors import array_of, op_for
from pycoll._calls.door import Door
from pycoll._util.ndarrays import Array, DType
from pycoll.transport.buffers import Arrays


def only(items: Any) -> Any:
    """Most methods take a list with an item for each of the process's devices."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"pycoll takes one tensor from each rank, not a list of {len(items)}")
    return items[0]


def _text(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _name_of(dtype: DType) -> str:
    return dtype.names[0] if dtype.names else str(dtype)


@functools.lru_cache(maxsize=1024)
def _form(dtype: DType, shapes: tuple[tuple[int, ...], ...], root: int | None) -> str:
    forms = [f"{_name_of(dtype)}{list(shape)}" for shape in shapes] or [_name_of(dtype)]
    return ", ".join(forms + [f"root={root}"] * (root is not None))


def require_rank(door: Door, rank: int, what: str) -> None:
    if not 0 <= rank < door.size:
        raise ValueError(
            f"the {what} rank {rank} is out of range: the ranks are 0 to {door.size - 1}"
        )


def _outputs(outs: list[Array], lengths: list[int] | None = None) -> Arrays:
    for out in outs:
        if not out.flags.c_contiguous and any(
            n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True)
        ):
            raise ValueError("an output tensor is a broadcast view, whose elements share memory")
    return Arrays(outs, lengths, "" if lengths is None else _name_of(outs[0].dtype))


def _gather(
    door: Door,
    blocking: bool,
    x: Array,
    shapes: tuple[tuple[int, ...], ...],
    root: int | None,
    into: Arrays | None,
) -> Any:
    """To `root`, or to all. `shapes` has the one that all ranks give, or one for each."""
    name, source = "allgather" if root is None else "gather", Arrays([x], None, "")
    return door.gather_buffer(name, source, into, root or 0, _form(x.dtype, shapes, root), blocking)


def _require_fit(array: Array, other: Array, times: int, what: str, whose: str) -> None:
    if array.dtype != other.dtype or array.size != times * other.size:
        raise ValueError(
            f"{what} is {_text(array)}, but must have the dtype of {whose}, {_text(other)}, and "
            f"{times * other.size} elements"
        )


def _one_for_each(door: Door, tensors: Sequence[Tensor], like: Array, what: str) -> list[Array]:
    if len(tensors) != door.size:
        raise ValueError(f"there are {len(tensors)} {what} tensors for {door.size} ranks")
    arrays = [array_of(tensor) for tensor in tensors]
    for array in arrays:
        if array.dtype != like.dtype:
            raise ValueError(f"an {what} tensor is {_text(array)}, but the call has {like.dtype}")
    return arrays


def _pairs(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise ValueError(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


def allreduce(door: Door, blocking: bool, tensors: Any, op: ReduceOp) -> list[Any]:
    tensor = only(tensors)
    if tensor.is_sparse and tensor.is_cpu:
        return [_sum_sparse(door, blocking, tensor, op)]
    x = array_of(tensor)
    return [door.fold("allreduce", x, op_for(op, x.dtype), 0, x, blocking)]


def _sum_sparse(door: Door, blocking: bool, tensor: Tensor, op: ReduceOp) -> Any:
    own = tensor.detach().coalesce()
    indices, values = array_of(own.indices()), array_of(own.values())
    if op != ReduceOp.SUM:
        raise ValueError(f"sparse tensors can only be summed, and the op is {op.op.name}")

    def conclude(parts: list[tuple[Array, Array]]) -> None:
        terms = []
        for where, what in parts:
            dense = torch.empty(what.shape, dtype=tensor.dtype)
            array_of(dense)[...] = what
            terms.append(
                torch.sparse_coo_tensor(where.copy(), dense, tensor.shape, check_invariants=False)
            )
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(functools.reduce(operator.add, terms).coalesce())

    form = f"sparse {values.dtype}{list(tensor.shape)}, sparse_dim={own.sparse_dim()}, op=sum"
    return door.fold_objects_by(conclude, (indices, values), form, blocking)


def allreduce_each(
    door: Door, blocking: bool, tensors: Sequence[Tensor], op: ReduceOp
) -> list[Any]:
    """A call is too cheap to be worth copying the tensors together."""
    folds = [(x, op_for(op, x.dtype)) for x in map(array_of, tensors)]
    return [door.fold("allreduce", x, name, 0, x, blocking) for x, name in folds]


def reduce(door: Door, blocking: bool, tensors: Any, op: ReduceOp, root: int) -> list[Any]:
    x = array_of(only(tensors))
    return [door.fold("reduce", x, op_for(op, x.dtype), root, x, blocking)]


def bcast(door: Door, blocking: bool, tensors: Any, root: int) -> list[Any]:
    x = array_of(only(tensors))
    require_rank(door, root, "source")
    data = Arrays([x], None, "") if root == door.rank else _outputs([x])
    return [door.bcast_buffer(data, root, _form(x.dtype, (x.shape,), root), blocking)]


def barrier(door: Door, blocking: bool) -> list[Any]:
    return [door.barrier(blocking)]


def allgather(
    door: Door, blocking: bool, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> list[Any]:
    """A list of outputs for each input. Their lengths may differ between ranks, as on NCCL."""
    gathers = []
    for tensors, tensor in _pairs(outputs, inputs):
        x = array_of(tensor)
        outs = _one_for_each(door, tensors, x, "output")
        _require_fit(outs[door.rank], x, 1, "this rank's own output", "the input")
        is_even = all(out.size == x.size for out in outs)
        shapes = (x.shape,) if is_even else tuple([out.shape for out in outs])
        gathers.append((x, shapes, _outputs(outs)))
    return [_gather(door, blocking, x, shapes, None, into) for x, shapes, into in gathers]


def allgather_by_rank(
    door: Door, blocking: bool, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> list[Any]:
    """A list of outputs for each rank."""
    if len(outputs) != door.size or any(len(tensors) != len(inputs) for tensors in outputs):
        raise ValueError(
            f"the outputs must be {door.size} lists of {len(inputs)} tensors, one for each rank, "
            f"not lists of {[len(tensors) for tensors in outputs]}"
        )
    return allgather(door, blocking, list(zip(*outputs, strict=True)), inputs)


def allgather_single(
    door: Door, blocking: bool, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Any]:
    gathers = [(array_of(out), array_of(x)) for out, x in _pairs(outputs, inputs)]
    for out, x in gathers:
        _require_fit(out, x, door.size, "the output", "the input")
    return [_gather(door, blocking, x, (x.shape,), None, _outputs([out])) for out, x in gathers]


def gather(door: Door, blocking: bool, outputs: Any, inputs: Any, root: int) -> list[Any]:
    x = array_of(only(inputs))
    outs = _one_for_each(door, only(outputs), x, "output") if door.rank == root else []
    for out in outs:
        _require_fit(out, x, 1, "an output", "the input")
    require_rank(door, root, "destination")
    return [_gather(door, blocking, x, (x.shape,), root, _outputs(outs) if outs else None)]


def scatter(door: Door, blocking: bool, outputs: Any, inputs: Any, root: int) -> list[Any]:
    out = array_of(only(outputs))
    parts = _one_for_each(door, only(inputs), out, "input") if door.rank == root else []
    for part in parts:
        _require_fit(part, out, 1, "an input", "the output")
    require_rank(door, root, "source")
    sent, form = Arrays(parts, None, "") if parts else None, _form(out.dtype, (out.shape,), root)
    return [door.scatter_buffer(sent, _outputs([out]), root, form, blocking)]


def _with_rows(array: Array) -> Array:
    return array if array.ndim else array[None]


def reduce_scatter(
    door: Door, blocking: bool, outputs: Any, inputs: Any, op: ReduceOp
) -> list[Any]:
    """The inputs may differ in their first dimension."""
    out = _with_rows(array_of(only(outputs)))
    parts = [_with_rows(part) for part in _one_for_each(door, only(inputs), out, "input")]
    _require_fit(parts[door.rank], out, 1, "this rank's own input", "the output")
    parts = [part.reshape(out.shape) if part.size == out.size > 0 else part for part in parts]
    if any(part.shape[1:] != out.shape[1:] for part in parts):
        raise ValueError(
            f"the inputs are {', '.join(map(_text, parts))}, but may differ from the output, "
            f"{_text(out)}, only in their first dimension"
        )
    name, counts = op_for(op, out.dtype), [len(part) for part in parts]
    return [door.reduce_scatter(np.concatenate(parts), name, counts, out, blocking)]


def reduce_scatter_single(
    door: Door,
    blocking: bool,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    op: ReduceOp,
) -> list[Any]:
    folds = []
    for output, tensor in _pairs(outputs, inputs):
        out, x = _with_rows(array_of(output)), array_of(tensor)
        _require_fit(x, out, door.size, "the input", "the output")
        folds.append((x.reshape(door.size * len(out), *out.shape[1:]), op_for(op, x.dtype), out))
    return [door.reduce_scatter(x, name, None, out, blocking) for x, name, out in folds]


def alltoall(
    door: Door, blocking: bool, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Any]:
    if not inputs:
        raise ValueError(f"there are 0 input tensors for {door.size} ranks")
    first = array_of(inputs[0])
    parts = _one_for_each(door, inputs, first, "input")
    outs = _one_for_each(door, outputs, first, "output")
    return _exchange(
        door, blocking, parts, [part.nbytes for part in parts], outs, [out.nbytes for out in outs]
    )


def alltoall_single(
    door: Door,
    blocking: bool,
    output: Tensor,
    tensor: Tensor,
    output_sizes: Sequence[int],
    input_sizes: Sequence[int],
) -> list[Any]:
    out, x = array_of(output), array_of(tensor)
    if out.dtype != x.dtype:
        raise ValueError(f"the output is {_text(out)}, but the input is {_text(x)}")
    sent = _split_nbytes(door, x, input_sizes, "input")
    expected = _split_nbytes(door, out, output_sizes, "output")
    return _exchange(door, blocking, [x], sent, [out], expected)


def _split_nbytes(door: Door, array: Array, sizes: Sequence[int], what: str) -> list[int]:
    rows = len(_with_rows(array))
    if len(sizes):
        counts = _counts_of(door, sizes, what)
        if sum(counts) != rows:
            raise ValueError(
                f"{what}_split_sizes add up to {sum(counts)}, but the {what} is {_text(array)}"
            )
    elif rows % door.size:
        raise ValueError(f"the {what}, {_text(array)}, does not split into {door.size} equal parts")
    else:
        counts = [rows // door.size] * door.size
    row_nbytes = array.nbytes // max(rows, 1)
    return [count * row_nbytes for count in counts]


def _counts_of(door: Door, sizes: Sequence[int], what: str) -> list[int]:
    counts = [operator.index(size) for size in sizes]
    if len(counts) != door.size or min(counts) < 0:
        raise ValueError(f"{what}_split_sizes must be {door.size} lengths, not {counts}")
    return counts


def _exchange(
    door: Door,
    blocking: bool,
    parts: list[Array],
    sent: list[int],
    outs: list[Array],
    expected: list[int],
) -> list[Any]:
    if sent[door.rank] != expected[door.rank]:
        itemsize = parts[0].itemsize
        raise ValueError(
            f"rank {door.rank} sends itself {sent[door.rank] // itemsize} elements, but "
            f"expects {expected[door.rank] // itemsize}"
        )
    source, form = Arrays(parts, sent, ""), _form(parts[0].dtype, (), None)
    return [door.alltoall_buffer(source, _outputs(outs, expected), form, blocking)]
