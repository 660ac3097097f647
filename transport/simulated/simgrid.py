"""Traffic as a time-independent trace and a platform, which SimGrid's `smpirun` can replay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from pycoll._util.files import replacing
from pycoll.timing import platform_xml
from pycoll.timing.model import Model
from pycoll.transport.simulated.journal import Action, Pause, Transfer, Wait

_BYTE = 6  # SimGrid's code for MPI_BYTE


def export(
    folder: Path, model: Model, hosts: Sequence[int], actions_of: Callable[[int], Iterable[Action]]
) -> list[str]:
    """`hosts` has each rank's. Returns the command that replays the files, from within `folder`."""
    platform = platform_xml.write_cluster(model, max(hosts) + 1, max(Counter(hosts).values()))
    folder.mkdir(parents=True, exist_ok=True)
    tags = _Tags()
    for rank in range(len(hosts)):
        with open(folder / f"rank-{rank}.txt", "w") as file:
            file.writelines(f"{rank} {line}\n" for line in _lines(rank, actions_of(rank), tags))
    files = {
        "platform.xml": platform,
        "hosts.txt": "".join(f"node-{host}\n" for host in hosts),
        "trace.txt": "".join(f"rank-{rank}.txt\n" for rank in range(len(hosts))),
    }
    for name, text in files.items():
        with replacing(folder / name) as replaced:
            replaced.write(text)
    return [
        *("smpirun", "-np", str(len(hosts)), "-platform", "platform.xml"),
        *("-hostfile", "hosts.txt", "-replay", "trace.txt"),
        # pycoll's model has neither acknowledgements on the way back nor a TCP window.
        *("--cfg=network/crosstraffic:0", "--cfg=network/TCP-gamma:0"),
    ]


class _Tags:
    """A replay finds a request by its ranks and its tag, so each message gets a tag of its own."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._lone: dict[Hashable, int] = {}  # of messages of which only one end has been seen
        self._last: Counter[tuple[int, int]] = Counter()

    def of(self, source: int, dest: int, transfer: Transfer) -> int:
        end = (source, dest, transfer.stream, transfer.verb == "irecv")
        self._counts[end] += 1
        message = (source, dest, transfer.stream, self._counts[end])
        if message in self._lone:
            return self._lone.pop(message)
        self._last[source, dest] += 1
        return self._lone.setdefault(message, self._last[source, dest])


def _lines(rank: int, actions: Iterable[Action], tags: _Tags) -> Iterator[str]:
    waits: dict[Transfer, str] = {}
    yield "init"
    for action in actions:
        if isinstance(action, Pause):
            scale = platform_xml.FLOPS if action.verb == "compute" else 1
            yield f"{action.verb} {action.seconds * scale!r}"
        elif isinstance(action, Wait):
            if action.transfer in waits:
                yield waits.pop(action.transfer)
        elif action.peer >= 0:
            ends = (action.peer, rank) if action.verb == "irecv" else (rank, action.peer)
            tag = tags.of(*ends, action)
            yield f"{action.verb} {action.peer} {tag} {action.nbytes} {_BYTE}"
            if action.verb != "send":
                waits[action] = f"wait {ends[0]} {ends[1]} {tag}"
    yield from waits.values()
    yield "finalize"
