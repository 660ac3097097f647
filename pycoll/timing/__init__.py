"""SimGrid's timing factors: their language, and what they cost. Use `pycoll.Timing`."""

from pycoll.timing.timing import Timing

__all__ = ["Timing"]
