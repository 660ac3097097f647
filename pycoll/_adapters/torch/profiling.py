"""Events for torch's profiler, such as "gloo:all_reduce". Each lasts until its call is done."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.futures import Future

from pycoll._adapters.torch import callbacks


class Event:
    """The profiler takes an event for asynchronous if another thread ends it."""

    def __init__(self, title: str, given: Sequence[Tensor]) -> None:
        self._ended: Future[None] = Future()
        handle = torch._C._autograd._record_function_with_args_enter(title, *given)
        with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
            torch.ops.profiler._call_end_callbacks_on_jit_fut(handle, self._ended)
        self._thread: threading.Thread | None = None

    def end_after(self, wait: Callable[[], None]) -> None:
        def end() -> None:
            wait()
            self._ended.set_result(None)

        self._thread = callbacks.start(end)

    def join(self) -> None:
        """Once the work is done, since the profiler may be stopped next."""
        if self._thread is not None:
            self._thread.join()
