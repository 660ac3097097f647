"""A communicator's settings. `_session/config.py` reads them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pycoll.timing.timing import Timing


@dataclass(frozen=True)
class Settings:
    transport: str = "auto"
    algorithms: Mapping[str, str] = field(default_factory=dict)
    ordered: bool = False
    check: str = "fast"
    timeout: float = math.inf
    timing: Timing | None = None
    tuning: str | None = None
    wait: str = field(default="sleep", compare=False)  # each rank may wait in its own way
    progress: str = field(default="auto", compare=False)

    def as_text(self) -> dict[str, str]:
        """What the ranks compare."""
        return {item.name: str(getattr(self, item.name)) for item in fields(self) if item.compare}
