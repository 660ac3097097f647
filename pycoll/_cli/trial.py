"""The job that `pycoll doctor` runs: a few checked calls, then a line of JSON from rank 0."""

from __future__ import annotations

import faulthandler
import json
import warnings

import numpy as np

import pycoll

MARK = "pycoll trial: "


def main() -> None:
    faulthandler.enable()
    comm = pycoll.Communicator(timeout=20, transport="auto")
    wrong = []
    ranks = np.arange(1, comm.size + 1)
    # The three ways to fold: our own kernel, NumPy's loop called from C, and from Python.
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for op, dtype in [("sum", "float64"), ("max", "float64"), ("max", "datetime64[s]")]:
            found = comm.allreduce(np.full(3, ranks[comm.rank]).astype(dtype), op)
            if not (found == getattr(ranks.astype(dtype), op)()).all():
                wrong.append(f"the {op} of {dtype}")
    topology = comm._engine.topology
    report = {
        "ranks": comm.size,
        "wrong": sorted({what for some in comm.allgather_object(wrong) for what in some}),
        "warnings": sorted({str(warning.message) for warning in warned}),
        "apart": len(topology.hosts.members) == comm.size,
        "shared": topology.shared,
        "single_copy": topology.single_copy,
    }
    if comm.rank == 0:
        print(MARK + json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
