"""Starting pytest again on each rank of a new job, set up like the session that asks."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from pycoll.launch import launcher
from pycoll.launch.testing import markers, measuring

LOG = "launcher.log"


def start(
    config: pytest.Config, size: int, items: Sequence[pytest.Item], folder: Path
) -> subprocess.Popen[bytes]:
    starter, variables = launcher.find(), measuring.variables()
    job = {
        "files": list(dict.fromkeys(str(item.path) for item in items)),
        "timed": any(map(markers.is_timed, items)),
        "measured": bool(variables),
        "logged": _logs_beyond_reports(config),
    }
    (folder / "job.json").write_text(json.dumps(job))
    python = [sys.executable, "-u", *(f"-W{option}" for option in sys.warnoptions)]
    with open(folder / LOG, "wb") as log:
        return subprocess.Popen(
            starter.command(size, [*python, "-m", "pytest", *_arguments(config, folder)]),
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
    if hasattr(config.option, "numprocesses"):
        added.append("-n0")
    if hasattr(config.option, "cov_source"):
        added.append("--cov-reset")  # or each rank would erase and combine the session's data
    if hasattr(config.option, "randomly_seed"):
        added.append(f"--randomly-seed={config.option.randomly_seed}")
    given = list(map(str, config.invocation_params.args))
    at = given.index("--") if "--" in given else len(given)
    return [*given[:at], *added, *given[at:]]
