"""Starting pytest again on each rank of a new job, set up like the session that asks."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pycoll._pytest import markers, measuring, rank_start
from pycoll.launch import launcher

LOG, DESCRIPTION = "launcher.log", "job.json"


@contextlib.contextmanager
def socket_in(folder: Path) -> Iterator[str]:
    """The address where the ranks find their session. It may have only about 100 characters."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        short = f"/proc/self/fd/{descriptor}"
        yield os.path.join(short if os.path.isdir(short) else folder, "socket")
    finally:
        os.close(descriptor)


def start(
    config: pytest.Config, size: int, items: Sequence[pytest.Item], folder: Path
) -> subprocess.Popen[bytes]:
    starter, variables = launcher.find(), measuring.variables()
    job = {
        "files": list(dict.fromkeys(str(item.path) for item in items)),
        "timed": any(map(markers.is_timed, items)),
        "measured": bool(variables),
        "logged": _logs_beyond_reports(config),
        "path": config.stash.get(markers.first_path_key, sys.path),
    }
    (folder / DESCRIPTION).write_text(json.dumps(job))
    python = launcher.python("-u", *(f"-W{option}" for option in sys.warnoptions))
    script = [rank_start.__file__, str(folder / DESCRIPTION)]
    with open(folder / LOG, "wb") as log:
        return subprocess.Popen(
            starter.command(size, [*python, *script, *_arguments(config, folder)]),
            env=starter.environment(size, variables | {markers.WORKER_VARIABLE: str(folder)}),
            cwd=config.invocation_params.dir,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _logs_beyond_reports(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin("logging") and any(
        [
            config.getini("log_cli") or config.getoption("log_cli_level"),
            config.getini("log_file") or config.getoption("log_file"),
        ]
    )


def _arguments(config: pytest.Config, folder: Path) -> list[str]:
    added = ["--capture=no"]
    if config.pluginmanager.has_plugin("cacheprovider"):
        added += ["-o", f"cache_dir={folder / 'cache'}"]
    if config.getoption("debug", None):  # or each rank would empty the session's file
        added.append(f"--debug={os.devnull}")
    if hasattr(config.option, "numprocesses"):
        added.append("-n0")
    if hasattr(config.option, "cov_source"):
        added.append("--cov-reset")  # or each rank would erase and combine the session's data
    if hasattr(config.option, "randomly_seed"):
        added.append(f"--randomly-seed={config.option.randomly_seed}")
    given = list(map(str, config.invocation_params.args))
    at = given.index("--") if "--" in given else len(given)
    return [*given[:at], *added, *given[at:]]
