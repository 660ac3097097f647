"""Starting pytest again on each rank of a new job, set up like the session that asks."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

import pycoll
from pycoll._pytest import markers, measuring, output, rank_start
from pycoll.launch import launcher
from pycoll.launch.job import Job

DESCRIPTION = "job.json"


def start(config: pytest.Config, size: int, items: Sequence[pytest.Item], folder: Path) -> Job:
    """Raises `pycoll.Error` if the ranks do not come up."""
    variables = measuring.variables()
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
    try:
        return Job(
            size,
            [*python, *script, *_arguments(config, folder)],
            variables=variables | {markers.WORKER_VARIABLE: str(folder)},
            cwd=config.invocation_params.dir,
            noise=output.NOISE,
        )
    except pycoll.Error as error:
        raise pycoll.Error("\n".join([str(error), *output.reports(folder)]).strip()) from None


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
