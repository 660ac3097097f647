"""One seeded mpi4py call, as one rank makes it."""

import random

import numpy as np

from pycoll.transport.mpi.library import MPI

_PARAMETERS = {
    "sendbuf recvbuf": "Allgather Allgatherv Alltoall Alltoallv Alltoallw",
    "sendbuf recvbuf root": "Gather Gatherv Scatter Scatterv",
    "sendbuf recvbuf op": "Allreduce Scan Exscan Reduce_scatter_block",
    "sendbuf recvbuf op root": "Reduce",
    "sendbuf recvbuf recvcounts op": "Reduce_scatter",
    "buf root": "Bcast",
    "obj root": "bcast",
    "sendobj": "allgather alltoall",
    "sendobj root": "gather scatter",
    "sendobj op": "allreduce scan exscan",
    "sendobj op root": "reduce",
    "": "Barrier barrier",
}
PARAMETERS = {name: text.split() for text, names in _PARAMETERS.items() for name in names.split()}


class Call:
    """Draw what the ranks must agree on from `alike`, and the rest from `own`."""

    def __init__(self, seed, rank, size):
        self.seed, self.rank, self.size = seed, rank, size
        self.alike, self.own = random.Random(seed), random.Random(f"{seed} on {rank}")
        self.data = np.random.default_rng(self.own.getrandbits(64))
        self.name, self.positional, self.keywords = "", [], {}
        self.refused = False
        self.memories = []
        self._handles, self._labels = [], {}

    def labelled(self, value, label):
        self._labels[id(value)] = value, label
        return value

    def owned(self, handle, label):
        self._handles.append(handle)
        return self.labelled(handle, label)

    def free(self):
        for handle in self._handles:
            handle.Free()

    def integer(self, value):
        return self.own.choice([int] * 6 + [np.int64, np.int32])(value)

    def arrange(self, name, **arguments):
        """Give the arguments by position or by keyword, and leave some defaults out."""
        self.name = name
        defaults = {"root": 0, "op": MPI.SUM, "recvcounts": None}
        by_position = self.own.choice([4, 4, 4, 2, 1, 0])
        for index, parameter in enumerate(PARAMETERS[name]):
            value = arguments[parameter]
            if value is defaults.get(parameter, ...) and self.own.random() < 0.6:
                by_position = 0
            elif index < by_position:
                self.positional.append(value)
            else:
                self.keywords[parameter] = value

    def __call__(self, comm):
        return getattr(comm, self.name)(*self.positional, **self.keywords)

    def __str__(self):
        words = [self.spell(value) for value in self.positional]
        words += [f"{name}={self.spell(value)}" for name, value in self.keywords.items()]
        return f"{self.name}({', '.join(words)})"

    def spell(self, value):
        if id(value) in self._labels:
            return self._labels[id(value)][1]
        if type(value) in (list, tuple):
            items = ", ".join(map(self.spell, value[:8])) + ", ..." * (len(value) > 8)
            return f"[{items}]" if type(value) is list else f"({items})"
        if isinstance(value, np.ndarray):
            order = "C" if value.flags.c_contiguous else "F" if value.flags.fortran else "strided"
            notes = f"{value.dtype} {value.shape} {order}" + " read-only" * (not value.flags["W"])
            return f"<{type(value).__name__} {notes} {value.ravel()[:5].tolist()}>"
        if isinstance(value, MPI.Datatype | MPI.Op):
            return next((f"MPI.{n}" for n in _names(type(value)) if getattr(MPI, n) == value), "?")
        return "MPI.IN_PLACE" if value is MPI.IN_PLACE else f"{value!r:.80}"


def _names(kind):
    from mpi4py import MPI

    return [name for name, value in vars(MPI).items() if isinstance(value, kind)]
