"""What a collective works in. An engine has one set, for the call at the front of its queue.

So a call touches it only from `advance`, and keeps its own data until then. The inline case may use
it too, once it has found the queue empty.
"""

from __future__ import annotations

from pycoll._runtime.header import Header
from pycoll._util import ndarrays as nd
from pycoll.transport.layout import Layout


class Scratch:
    def __init__(self, size: int) -> None:
        self.layout, self.header_layout, self.records = Layout(), Layout(), Layout()
        self.records.gathered(size, size, 24)  # three words from each rank
        self.sent, self.received = nd.zero_words(3 * size), nd.zero_words(3 * size)
        self.dims = nd.zero_words(64)  # NumPy's most dimensions
        self.headers: list[Header | None] = [None] * (size + 1)  # each root's last, and a spare
        self.headers_seen = 0  # grows whenever one of those changes
        # Where the inline case has left off: a count of steps or of axes, and the plan in use.
        self.progress = 0
        self.bound: object = None

    def forget_headers(self) -> None:
        self.headers = [None] * len(self.headers)
        self.headers_seen += 1
