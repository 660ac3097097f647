"""Traffic as a time-independent trace and a platform, which SimGrid's `smpirun` can replay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from pycoll._rehearsal.simulated.export_folder import ExportFolder
from pycoll._rehearsal.simulated.journal import Action, Pause, Post, Wait
from pycoll._util.files import head_of
from pycoll._util.warnings import warn
from pycoll.timing import platform_xml
from pycoll.timing.model import Model

_BYTE = 6  # SimGrid's code for MPI_BYTE
_INDEX = "trace.txt"


def prepare(path: Path, ranks: int) -> ExportFolder:
    """Make the folder, and refuse it if a file of the user's is where the traffic must go."""
    folder = ExportFolder(path)
    if not folder.has_list:  # an export with no checksums is known by its index
        index = head_of(path / _INDEX, 1 << 22).decode(errors="replace").splitlines()
        if index and index == _rank_files(len(index)):
            for name in (_INDEX, *index):
                folder.adopt(name)
    for name in (_INDEX, *_rank_files(ranks)):
        if folder.is_users(name):
            raise folder.refusal(name)
    return folder


def _rank_files(ranks: int) -> list[str]:
    return [f"rank-{rank}.txt" for rank in range(ranks)]


def export(
    path: Path, model: Model, hosts: Sequence[int], actions_of: Callable[[int], Iterable[Action]]
) -> list[str]:
    """`hosts` has each rank's. Returns the command that replays the files, from within `path`."""
    platform = platform_xml.write_cluster(model, max(hosts) + 1, max(Counter(hosts).values()))
    placement = "".join(f"node-{host}\n" for host in hosts)
    folder, names, tags = prepare(path, len(hosts)), _rank_files(len(hosts)), _Tags()
    try:
        for rank, name in enumerate(names):
            lines = _lines(rank, actions_of(rank), tags)
            folder.write(name, (f"{rank} {line}\n" for line in lines))
        folder.write(_INDEX, (f"{name}\n" for name in names))
        for name, text in {"platform.xml": platform, "hosts.txt": placement}.items():
            if not folder.is_users(name):
                folder.write(name, [text])
            elif head_of(path / name, len(text) + 1) != text.encode():
                warn(f"kept your {path / name}, which the replay uses; remove it to get pycoll's")
    finally:
        folder.save_list()
    return [
        *("smpirun", "-np", str(len(hosts)), "-platform", "platform.xml"),
        *("-hostfile", "hosts.txt", "-replay", _INDEX),
        # pycoll's model has neither acknowledgements on the way back nor a TCP window.
        *("--cfg=network/crosstraffic:0", "--cfg=network/TCP-gamma:0"),
    ]


class _Tags:
    """A replay finds a request by its ranks and its tag, so each message gets a tag of its own."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._lone: dict[Hashable, int] = {}  # of messages of which only one end has been seen
        self._last: Counter[tuple[int, int]] = Counter()

    def of(self, source: int, dest: int, transfer: Post) -> int:
        end = (source, dest, transfer.stream, transfer.verb == "irecv")
        self._counts[end] += 1
        message = (source, dest, transfer.stream, self._counts[end])
        if message in self._lone:
            return self._lone.pop(message)
        self._last[source, dest] += 1
        return self._lone.setdefault(message, self._last[source, dest])


def _lines(rank: int, actions: Iterable[Action], tags: _Tags) -> Iterator[str]:
    waits: dict[Post, str] = {}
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
