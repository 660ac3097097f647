"""Keeping `torch.compile` out of the back end."""

from __future__ import annotations

from types import FunctionType
from typing import TypeVar

from torch._C._dynamo import eval_frame

Class = TypeVar("Class", bound=type)

_SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)


def never_compiled(kind: Class) -> Class:
    """A graph ends at a call of one of its methods, and all below that runs as it is written.

    `torch.compiler.disable` does the same, but takes seconds to import and microseconds a call.
    """
    for method in vars(kind).values():
        if isinstance(method, FunctionType):
            vars(method)["_torchdynamo_disable"] = True
            eval_frame.set_code_exec_strategy(method.__code__, _SKIP)
    return kind
