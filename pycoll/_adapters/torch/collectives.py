"""torch's rules for the arguments of each call.

A function checks all its tensors before it makes any call, and returns the calls' requests. In
torch every rank knows what it is to get. So the ranks compare dtypes and counts even where the
native call would leave those to the root. They do not compare shapes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ReduceOp

from pycoll._adapters.torch.steps import followed
from pycoll._adapters.torch.tensors import array_of, op_for
from pycoll._calls.door import Door
from pycoll._util.ndarrays import Array, DType
from pycoll.transport.buffers import Arrays


def only(items: Any) -> Any:
    """Most methods take a list with an item for each of the process's devices."""
    if type(items) is not list and isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"pycoll takes one tensor from each rank, not a list of {len(items)}")
    return items[0]


def _text(array: Array) -> str:
    return f"{array.dtype}[{array.size}]"


def _name_of(dtype: DType) -> str:
    return dtype.names[0] if dtype.names else str(dtype)


@functools.lru_cache(maxsize=1024)
def _form(dtype: DType, counts: tuple[int, ...], root: int | None) -> str:
    forms = [f"{_name_of(dtype)}[{count}]" for count in counts] or [_name_of(dtype)]
    return ", ".join(forms + [f"root={root}"] * (root is not None))


def require_rank(door: Door, rank: int, what: str) -> None:
    if not 0 <= rank < door.size:
        raise ValueError(
            f"the {what} rank {rank} is out of range: the ranks are 0 to {door.size - 1}"
        )


def _require_writable(out: Array) -> None:
    if not out.flags.c_contiguous and any(
        n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True)
    ):
        raise ValueError("an output tensor is a broadcast view, whose elements share memory")


def _outputs(outs: list[Array], lengths: list[int] | None = None) -> Arrays:
    for out in outs:
        _require_writable(out)
    return Arrays(outs, lengths, "" if lengths is None else _name_of(outs[0].dtype))


def _staged(out: Array) -> tuple[Array, Callable[[], object] | None]:
    """Flat, for a call that compares shapes. If that is a copy, also the step that stores it."""
    if out.ndim == 1:
        return out, None
    _require_writable(out)
    flat = out.flatten()
    return flat, lambda: np.copyto(out, flat.reshape(out.shape))


def _averaged(flat: Array, ranks: int, store: Callable[[], object] | None) -> Callable[[], object]:
    """The step after a sum of integers. As on NCCL, their mean is rounded towards zero."""

    def divide() -> None:
        wide = flat.astype(f"{flat.dtype.kind}8")
        flat[...] = (wide - np.fmod(wide, ranks)) // ranks
        if store is not None:
            store()

    return divide


def _operand(tensor: Tensor, op: ReduceOp) -> tuple[Array, str]:
    x = array_of(tensor)
    return x, op_for(op, x.dtype)


def _fold(door: Door, blocking: bool, name: str, x: Array, op: str, root: int) -> Any:
    """In place."""
    flat, step = _staged(x)
    if op == "mean" and x.dtype.kind in "iu":
        has_result = name == "allreduce" or door.rank == root
        op, step = "sum", _averaged(flat, door.size, step) if has_result else None
    made = door.fold(name, flat, op, root, flat, blocking)
    return made if step is None else followed(door, blocking, made, step)


def _fold_and_scatter(
    door: Door, blocking: bool, x: Array, op: str, counts: list[int] | None, out: Array
) -> Any:
    flat, step = _staged(out)
    if op == "mean" and x.dtype.kind in "iu":
        op, step = "sum", _averaged(flat, door.size, step)
    return followed(door, blocking, door.reduce_scatter(x, op, counts, flat, blocking), step)


def _gather(
    door: Door,
    blocking: bool,
    x: Array,
    counts: tuple[int, ...],
    root: int | None,
    into: Arrays | None,
) -> Any:
    """To `root`, or to all. `counts` has the one that all ranks give, or one for each."""
    name, source = "allgather" if root is None else "gather", Arrays([x], None, "")
    return door.gather_buffer(name, source, into, root or 0, _form(x.dtype, counts, root), blocking)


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
    return [_fold(door, blocking, "allreduce", x, op_for(op, x.dtype), 0)]


def _sum_sparse(door: Door, blocking: bool, tensor: Tensor, op: ReduceOp) -> Any:
    own = tensor.detach().coalesce()
    indices, values = (array_of(t).reshape(t.shape) for t in (own.indices(), own.values()))
    if op != ReduceOp.SUM:
        raise ValueError(f"sparse tensors can only be summed, and the op is {op.op.name}")

    def conclude(parts: list[tuple[Array, Array]]) -> None:
        terms = []
        for where, what in parts:
            dense = torch.empty(what.shape, dtype=tensor.dtype)
            array_of(dense)[...] = what.ravel()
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
    folds = [_operand(tensor, op) for tensor in tensors]
    return [_fold(door, blocking, "allreduce", x, name, 0) for x, name in folds]


def reduce(door: Door, blocking: bool, tensors: Any, op: ReduceOp, root: int) -> list[Any]:
    return [_fold(door, blocking, "reduce", *_operand(only(tensors), op), root)]


def bcast(door: Door, blocking: bool, tensors: Any, root: int) -> list[Any]:
    x = array_of(only(tensors))
    require_rank(door, root, "source")
    data = Arrays([x], None, "") if root == door.rank else _outputs([x])
    return [door.bcast_buffer(data, root, _form(x.dtype, (x.size,), root), blocking)]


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
        counts = tuple([out.size for out in outs])
        gathers.append((x, counts if len(set(counts)) > 1 else counts[:1], _outputs(outs)))
    return [_gather(door, blocking, x, counts, None, into) for x, counts, into in gathers]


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
    return [_gather(door, blocking, x, (x.size,), None, _outputs([out])) for out, x in gathers]


def gather(door: Door, blocking: bool, outputs: Any, inputs: Any, root: int) -> list[Any]:
    x = array_of(only(inputs))
    outs = _one_for_each(door, only(outputs), x, "output") if door.rank == root else []
    for out in outs:
        _require_fit(out, x, 1, "an output", "the input")
    require_rank(door, root, "destination")
    return [_gather(door, blocking, x, (x.size,), root, _outputs(outs) if outs else None)]


def gather_single(
    door: Door, blocking: bool, output: Tensor, tensor: Tensor, root: int
) -> list[Any]:
    x, into = array_of(tensor), None
    require_rank(door, root, "destination")
    if door.rank == root:
        _require_fit(out := array_of(output), x, door.size, "the output", "the input")
        into = _outputs([out])
    return [_gather(door, blocking, x, (x.size,), root, into)]


def scatter(door: Door, blocking: bool, outputs: Any, inputs: Any, root: int) -> list[Any]:
    out = array_of(only(outputs))
    parts = _one_for_each(door, only(inputs), out, "input") if door.rank == root else []
    for part in parts:
        _require_fit(part, out, 1, "an input", "the output")
    require_rank(door, root, "source")
    sent, form = Arrays(parts, None, "") if parts else None, _form(out.dtype, (out.size,), root)
    return [door.scatter_buffer(sent, _outputs([out]), root, form, blocking)]


def reduce_scatter(
    door: Door, blocking: bool, outputs: Any, inputs: Any, op: ReduceOp
) -> list[Any]:
    """The inputs' lengths may differ."""
    out, name = _operand(only(outputs), op)
    parts = _one_for_each(door, only(inputs), out, "input")
    _require_fit(parts[door.rank], out, 1, "this rank's own input", "the output")
    x, counts = np.concatenate(parts, axis=None), [part.size for part in parts]
    return [_fold_and_scatter(door, blocking, x, name, counts, out)]


def reduce_scatter_single(
    door: Door,
    blocking: bool,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    op: ReduceOp,
) -> list[Any]:
    folds = []
    for output, tensor in _pairs(outputs, inputs):
        (out, name), x = _operand(output, op), array_of(tensor)
        _require_fit(x, out, door.size, "the input", "the output")
        folds.append((x.reshape(-1), name, out))
    return [_fold_and_scatter(door, blocking, x, name, None, out) for x, name, out in folds]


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
    sent = _split_nbytes(door, tensor, input_sizes, "input")
    expected = _split_nbytes(door, output, output_sizes, "output")
    return _exchange(door, blocking, [x], sent, [out], expected)


def _split_nbytes(door: Door, tensor: Tensor, sizes: Sequence[int], what: str) -> list[int]:
    rows = len(tensor) if tensor.dim() else 1
    if len(sizes):
        counts = _counts_of(door, sizes, what)
        if sum(counts) != rows:
            raise ValueError(
                f"{what}_split_sizes add up to {sum(counts)}, but the {what} has {rows} rows"
            )
    elif rows % door.size:
        raise ValueError(f"the {what}'s {rows} rows do not split into {door.size} equal parts")
    else:
        counts = [rows // door.size] * door.size
    row_nbytes = tensor.nbytes // max(rows, 1)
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


def send(door: Door, tensors: Any, dest: int, tag: int) -> list[Any]:
    x = array_of(only(tensors))
    require_rank(door, dest, "destination")
    return [door.send(x.reshape(-1), dest, tag, False)]


def receive(door: Door, tensors: Any, source: int | None, tag: int) -> list[Any]:
    flat, step = _staged(array_of(only(tensors)))
    if source is not None:
        require_rank(door, source, "source")
    return [followed(door, False, door.receive(source, tag, flat, False, False), step)]
