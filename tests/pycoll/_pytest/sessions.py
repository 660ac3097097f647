"""Running the files in suites/ as their authors would, and reading what pytest says."""

import os
import shutil
import sys
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import NamedTuple

from tests.support import launch, run

SUITES = Path(__file__).parent / "suites"


class Case(NamedTuple):
    verdict: str  # passed, skipped, failure or error
    text: str
    properties: dict


class Session(NamedTuple):
    status: int
    out: str
    folder: Path

    @property
    def junit(self):
        return ET.parse(self.folder / "out.xml").getroot()[0]

    @property
    def cases(self):
        found = {}
        for case in self.junit.iter("testcase"):
            tags = {child.tag for child in case}
            verdict = next(
                (tag for tag in ("failure", "error", "skipped") if tag in tags), "passed"
            )
            text = "\n".join([*(child.get("message", "") for child in case), *case.itertext()])
            properties = {p.get("name"): p.get("value") for p in case.iter("property")}
            found[case.get("name").removeprefix("test_")] = Case(verdict, text, properties)
        return found

    def verdicts(self):
        return {name: case.verdict for name, case in self.cases.items()}


def pytest_on(folder, suite, *arguments, ranks=None, plugins=(), typed=None, **variables):
    """`suite` names a file, or is its text. With `ranks`, pytest runs under the launcher."""
    if suite.isidentifier():
        shutil.copy(SUITES / f"{suite}.py", folder / "test_it.py")
    else:
        (folder / "test_it.py").write_text(suite)
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # every rank would load them all
    words = [
        "-m",
        "pytest",
        "--color=no",
        "--junitxml=out.xml",
        "-o",
        "junit_logging=all",
        *arguments,
    ]
    words += ["-o", "junit_family=xunit1"]  # which has properties
    words += [f"-p{plugin}" for plugin in ("pycoll", *plugins)]
    if ranks:
        job = launch(ranks, *words, cwd=folder, limit=180, **variables)
    else:
        command = [sys.executable, *words]
        if typed:
            command = ["sh", "-c", 'printf %s "$0" | "$@"', typed, *command]
        job = run(command, os.environ | variables, limit=300, cwd=folder)
    return Session(job.status, job.out + job.err, folder)
