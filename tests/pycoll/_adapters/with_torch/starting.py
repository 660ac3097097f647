"""Starts ranks as torch's users do."""

import os
import sys
import textwrap

from tests.support import ROOT, run

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
_PATH = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]  # which may have another torch
VARIABLES = {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(_PATH)}

# Forks, so that torch is imported once. Unlike torchrun, it leaves the others be when a rank dies.
_FORKING = """\
import multiprocessing, os, signal, sys, threading, time
from datetime import timedelta
import pytest, torch, torch.distributed as dist
import pycoll
{imports}

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def join(seconds=30, name="store", backend="pycoll"):
    where, timeout = {folder!r} + "/" + name, timedelta(seconds=seconds)
    dist.init_process_group(backend, "file://" + where, timeout, size, rank)

def main():
{body}

size, children = {ranks}, []
multiprocessing.set_start_method("fork")
for rank in range(size):
    children.append(multiprocessing.Process(target=main))
    children[-1].start()
for child in children:
    child.join()
say("statuses", *[child.exitcode for child in children])
"""


def torchrun(ranks, *arguments, **variables):
    command = [*TORCHRUN, "--standalone", "--nproc-per-node", ranks, *arguments]
    return run(command, os.environ | VARIABLES | variables, 300, ROOT)


def forked(ranks, folder, body, imports="", **variables):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    (path := folder / "job.py").write_text(
        _FORKING.format(folder=str(folder), ranks=ranks, body=body, imports=imports)
    )
    return run([sys.executable, path], os.environ | VARIABLES | variables, 120)


def all_succeed(ranks, folder, body, **variables):
    job = forked(ranks, folder, body, **variables)
    assert job.out.endswith(f"statuses{' 0' * ranks}\n"), job.out + job.err
    return job
