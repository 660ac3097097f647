"""Files that have no name, so that nothing is left of them however a process ends."""

import ctypes
import os

_MFD_CLOEXEC = 1


def anonymous_file(label: str) -> int:
    """Its descriptor. /proc shows the label."""
    # Not `os.memfd_create`, which a Python built for an old C library lacks, as conda-forge's do.
    library = ctypes.CDLL(None, use_errno=True)
    if not hasattr(library, "memfd_create"):
        raise OSError("the C library has no memfd_create")
    descriptor: int = library.memfd_create(label.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
