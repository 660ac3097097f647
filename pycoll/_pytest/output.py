"""What pytest itself prints on a rank, and its frames in a rank's stack."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TextIO

NOISE = ("/_pytest/", "/pluggy/", os.path.dirname(__file__), "<frozen runpy>")


def is_noise(frame: str) -> bool:
    return any(noise in frame for noise in NOISE)


def own_report(folder: Path, rank: int) -> TextIO:
    """On a rank: where its own pytest writes. It is read only if the rank fails to start."""
    return (folder / f"{rank}.report").open("a", buffering=1)


def reports(folder: Path) -> list[str]:
    """Those that differ."""
    texts = (path.read_text(errors="replace") for path in sorted(folder.glob("*.report")))
    return list(dict.fromkeys(texts))
