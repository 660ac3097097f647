"""torch's rules for the arguments of each collective.

A function checks all its tensors before it makes any call, and returns the calls' requests.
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

from pycoll._adapters.torch import calls
from pycoll._adapters.torch.tensors import array_of, op_for
from pycoll._runtime.engine import Engine
from pycoll._util.ndarrays import Array


def only(items: Any) -> Any:
    """Most methods take a list with an item for each of the process's devices."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"pycoll takes one tensor from each rank, not a list of {len(items)}")
    return items[0]


def _text(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _require_fit(array: Array, other: Array, times: int, what: str, whose: str) -> None:
    if array.dtype != other.dtype or array.size != times * other.size:
        raise ValueError(
            f"{what} is {_text(array)}, but must have the dtype of {whose}, {_text(other)}, and "
            f"{times * other.size} elements"
        )


def _one_for_each(engine: Engine, tensors: Sequence[Tensor], like: Array, what: str) -> list[Array]:
    if len(tensors) != engine.size:
        raise ValueError(f"there are {len(tensors)} {what} tensors for {engine.size} ranks")
    arrays = [array_of(tensor) for tensor in tensors]
    for array in arrays:
        if array.dtype != like.dtype:
            raise ValueError(f"an {what} tensor is {_text(array)}, but the call has {like.dtype}")
    return arrays


def _pairs(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise ValueError(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
    return list(zip(outputs, inputs, strict=True))


def allreduce(engine: Engine, blocking: bool, tensors: Any, op: ReduceOp) -> list[Any]:
    tensor = only(tensors)
    if tensor.is_sparse and tensor.is_cpu:
        return [_sum_sparse(engine, blocking, tensor, op)]
    x = array_of(tensor)
    return [calls.fold(engine, "allreduce", x, op_for(op, x.dtype), 0, blocking)]


def _sum_sparse(engine: Engine, blocking: bool, tensor: Tensor, op: ReduceOp) -> Any:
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
    return calls.fold_objects(engine, (indices, values), form, conclude, blocking)


def allreduce_each(
    engine: Engine, blocking: bool, tensors: Sequence[Tensor], op: ReduceOp
) -> list[Any]:
    """A call is too cheap to be worth copying the tensors together."""
    folds = [(x, op_for(op, x.dtype)) for x in map(array_of, tensors)]
    return [calls.fold(engine, "allreduce", x, name, 0, blocking) for x, name in folds]


def reduce(engine: Engine, blocking: bool, tensors: Any, op: ReduceOp, root: int) -> list[Any]:
    x = array_of(only(tensors))
    return [calls.fold(engine, "reduce", x, op_for(op, x.dtype), root, blocking)]


def bcast(engine: Engine, blocking: bool, tensors: Any, root: int) -> list[Any]:
    return [calls.bcast(engine, array_of(only(tensors)), root, blocking)]


def barrier(engine: Engine, blocking: bool) -> list[Any]:
    return [calls.barrier(engine, blocking)]


def allgather(
    engine: Engine, blocking: bool, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> list[Any]:
    """A list of outputs for each input. Their lengths may differ between ranks, as on NCCL."""
    gathers = []
    for tensors, tensor in _pairs(outputs, inputs):
        x = array_of(tensor)
        outs = _one_for_each(engine, tensors, x, "output")
        _require_fit(outs[engine.rank], x, 1, "this rank's own output", "the input")
        is_even = all(out.size == x.size for out in outs)
        gathers.append((x, (x.shape,) if is_even else tuple([out.shape for out in outs]), outs))
    return [calls.gather(engine, x, shapes, None, outs, blocking) for x, shapes, outs in gathers]


def allgather_by_rank(
    engine: Engine, blocking: bool, outputs: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> list[Any]:
    """A list of outputs for each rank."""
    if len(outputs) != engine.size or any(len(tensors) != len(inputs) for tensors in outputs):
        raise ValueError(
            f"the outputs must be {engine.size} lists of {len(inputs)} tensors, one for each rank, "
            f"not lists of {[len(tensors) for tensors in outputs]}"
        )
    return allgather(engine, blocking, list(zip(*outputs, strict=True)), inputs)


def allgather_single(
    engine: Engine, blocking: bool, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Any]:
    gathers = [(array_of(out), array_of(x)) for out, x in _pairs(outputs, inputs)]
    for out, x in gathers:
        _require_fit(out, x, engine.size, "the output", "the input")
    return [calls.gather(engine, x, (x.shape,), None, [out], blocking) for out, x in gathers]


def gather(engine: Engine, blocking: bool, outputs: Any, inputs: Any, root: int) -> list[Any]:
    x = array_of(only(inputs))
    outs = _one_for_each(engine, only(outputs), x, "output") if engine.rank == root else []
    for out in outs:
        _require_fit(out, x, 1, "an output", "the input")
    return [calls.gather(engine, x, (x.shape,), root, outs, blocking)]


def scatter(engine: Engine, blocking: bool, outputs: Any, inputs: Any, root: int) -> list[Any]:
    out = array_of(only(outputs))
    parts = _one_for_each(engine, only(inputs), out, "input") if engine.rank == root else []
    for part in parts:
        _require_fit(part, out, 1, "an input", "the output")
    return [calls.scatter(engine, parts, root, out, blocking)]


def _with_rows(array: Array) -> Array:
    return array if array.ndim else array[None]


def reduce_scatter(
    engine: Engine, blocking: bool, outputs: Any, inputs: Any, op: ReduceOp
) -> list[Any]:
    """The inputs may differ in their first dimension."""
    out = _with_rows(array_of(only(outputs)))
    parts = [_with_rows(part) for part in _one_for_each(engine, only(inputs), out, "input")]
    _require_fit(parts[engine.rank], out, 1, "this rank's own input", "the output")
    parts = [part.reshape(out.shape) if part.size == out.size > 0 else part for part in parts]
    if any(part.shape[1:] != out.shape[1:] for part in parts):
        raise ValueError(
            f"the inputs are {', '.join(map(_text, parts))}, but may differ from the output, "
            f"{_text(out)}, only in their first dimension"
        )
    name, counts = op_for(op, out.dtype), [len(part) for part in parts]
    return [calls.reduce_scatter(engine, np.concatenate(parts), name, counts, out, blocking)]


def reduce_scatter_single(
    engine: Engine,
    blocking: bool,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    op: ReduceOp,
) -> list[Any]:
    folds = []
    for output, tensor in _pairs(outputs, inputs):
        out, x = _with_rows(array_of(output)), array_of(tensor)
        _require_fit(x, out, engine.size, "the input", "the output")
        folds.append((x.reshape(engine.size * len(out), *out.shape[1:]), op_for(op, x.dtype), out))
    return [calls.reduce_scatter(engine, x, name, None, out, blocking) for x, name, out in folds]


def alltoall(
    engine: Engine, blocking: bool, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Any]:
    if not inputs:
        raise ValueError(f"there are 0 input tensors for {engine.size} ranks")
    first = array_of(inputs[0])
    parts = _one_for_each(engine, inputs, first, "input")
    outs = _one_for_each(engine, outputs, first, "output")
    return _exchange(
        engine, blocking, parts, [part.nbytes for part in parts], outs, [out.nbytes for out in outs]
    )


def alltoall_single(
    engine: Engine,
    blocking: bool,
    output: Tensor,
    tensor: Tensor,
    output_sizes: Sequence[int],
    input_sizes: Sequence[int],
) -> list[Any]:
    out, x = array_of(output), array_of(tensor)
    if out.dtype != x.dtype:
        raise ValueError(f"the output is {_text(out)}, but the input is {_text(x)}")
    sent = _split_nbytes(engine, x, input_sizes, "input")
    expected = _split_nbytes(engine, out, output_sizes, "output")
    return _exchange(engine, blocking, [x], sent, [out], expected)


def _split_nbytes(engine: Engine, array: Array, sizes: Sequence[int], what: str) -> list[int]:
    rows = len(_with_rows(array))
    if len(sizes):
        counts = _counts_of(engine, sizes, what)
        if sum(counts) != rows:
            raise ValueError(
                f"{what}_split_sizes add up to {sum(counts)}, but the {what} is {_text(array)}"
            )
    elif rows % engine.size:
        raise ValueError(
            f"the {what}, {_text(array)}, does not split into {engine.size} equal parts"
        )
    else:
        counts = [rows // engine.size] * engine.size
    row_nbytes = array.nbytes // max(rows, 1)
    return [count * row_nbytes for count in counts]


def _counts_of(engine: Engine, sizes: Sequence[int], what: str) -> list[int]:
    counts = [operator.index(size) for size in sizes]
    if len(counts) != engine.size or min(counts) < 0:
        raise ValueError(f"{what}_split_sizes must be {engine.size} lengths, not {counts}")
    return counts


def _exchange(
    engine: Engine,
    blocking: bool,
    parts: list[Array],
    sent: list[int],
    outs: list[Array],
    expected: list[int],
) -> list[Any]:
    if sent[engine.rank] != expected[engine.rank]:
        itemsize = parts[0].itemsize
        raise ValueError(
            f"rank {engine.rank} sends itself {sent[engine.rank] // itemsize} elements, but "
            f"expects {expected[engine.rank] // itemsize}"
        )
    return [calls.alltoall(engine, parts, sent, outs, expected, blocking)]
