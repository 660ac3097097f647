"""A call as a time-independent trace and a platform, which SimGrid's `smpirun` can replay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from pycoll._util.files import replacing
from pycoll.timing import platform_xml
from pycoll.timing.model import Model

Messages = Iterable[tuple[bool, int, int]]  # one rank's: whether it writes, the peer, the bytes


def export(
    folder: Path, model: Model, ranks: int, messages_of: Callable[[int], Messages]
) -> list[str]:
    """Returns the command that replays the files, from within `folder`."""
    platform = platform_xml.write_cluster(model, ranks)
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(ranks):
        lines = _actions(rank, messages_of(rank))
        (folder / f"rank-{rank}.txt").write_text("".join(f"{rank} {line}\n" for line in lines))
    files = {
        "platform.xml": platform,
        "hosts.txt": "".join(f"node-{rank}\n" for rank in range(ranks)),
        "trace.txt": "".join(f"rank-{rank}.txt\n" for rank in range(ranks)),
    }
    for name, text in files.items():
        with replacing(folder / name) as file:
            file.write(text)
    return [
        *("smpirun", "-np", str(ranks), "-platform", "platform.xml"),
        *("-hostfile", "hosts.txt", "-replay", "trace.txt"),
        # pycoll's model has neither acknowledgements on the way back nor a TCP window.
        *("--cfg=network/crosstraffic:0", "--cfg=network/TCP-gamma:0"),
    ]


def _actions(rank: int, messages: Messages) -> list[str]:
    """Receives are posted on entry and sends are waited for at the end, as the model has it."""
    byte = 6  # SimGrid's code for MPI_BYTE
    posts, body, ends = [], [], []
    counts: Counter[tuple[bool, int]] = Counter()
    for writes, peer, nbytes in messages:
        counts[writes, peer] += 1
        tag = counts[writes, peer]
        if writes:
            body.append(f"isend {peer} {tag} {nbytes} {byte}")
            ends.append(f"wait {rank} {peer} {tag}")
        else:
            posts.append(f"irecv {peer} {tag} {nbytes} {byte}")
            body.append(f"wait {peer} {rank} {tag}")
    return ["init", *posts, *body, *ends, "finalize"]
