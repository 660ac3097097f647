from pycoll._util.ndarrays import Array
from pycoll.transport.channel import Lane
from pycoll.transport.core.link import Link

class PipeLane(Lane):
    def __init__(
        self, link: Link, index: int, tally: Array, single_copy: bool, stream_from: int
    ) -> None: ...
