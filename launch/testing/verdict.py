"""Running a test on one rank, and making one set of reports out of all ranks' reports."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import pytest
from _pytest.runner import runtestprotocol

from pycoll._util.text import name_ranks
from pycoll.launch.testing.plugin import seed_key

Phase = Literal["setup", "call", "teardown"]
Reports = list[dict[str, Any]]  # one rank's, as pytest serializes them


def run_here(
    item: pytest.Item, keep: pytest.Item | pytest.Collector | None, seed: int | None
) -> Reports:
    """Fixtures that `keep` shares with the test stay set up afterwards."""
    item.stash[seed_key] = seed
    reports = runtestprotocol(item, log=False, nextitem=keep)  # type: ignore[arg-type]
    hook, config = item.config.hook, item.config
    return [hook.pytest_report_to_serializable(config=config, report=report) for report in reports]


def make_report(
    item: pytest.Item, when: Phase, outcome: Any = "passed", text: Any = None
) -> pytest.TestReport:
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, outcome, text, when)


def merge(
    item: pytest.Item,
    by_rank: Mapping[int, Reports],
    output: Mapping[int, str],
    trouble: str | None = None,
    crashed: bool = False,
) -> list[pytest.TestReport]:
    """`trouble` says how ranks crashed or hung, if they did."""
    hook, config = item.config.hook, item.config
    ranked: list[tuple[int, pytest.TestReport]] = [
        (rank, hook.pytest_report_from_serializable(config=config, data=data))
        for rank in sorted(by_rank)
        for data in by_rank[rank]
    ]
    # A rank that was only told of another's failure or skip has nothing to add to it.
    firsthand = [pair for pair in ranked if not getattr(pair[1], "pycoll_secondhand", False)]
    if crashed:  # a skip or an expected failure may leave a peer waiting, but excuses no crash
        firsthand = [pair for pair in firsthand if not pair[1].skipped]
    explained = any(not report.passed for _, report in firsthand)
    if explained or trouble:
        ranked = firsthand

    merged: list[pytest.TestReport] = []
    phases: tuple[Phase, ...] = ("setup", "call", "teardown")
    for when in phases:
        if when == "call" and not merged[0].passed:
            continue
        reports = [(rank, report) for rank, report in ranked if report.when == when]
        if when == "call" and trouble and not explained:
            report = make_report(item, when, "failed", trouble)
        else:
            report = _worst(reports) if reports else make_report(item, when)
        if when != "setup" or not report.passed:
            report.sections += [
                (f"Captured stdout of rank {rank}", text) for rank, text in output.items() if text
            ]
        merged.append(report)
    if crashed and trouble and explained:
        annotate(max(merged, key=lambda report: report.failed), "there was a crash too", trouble)
    return merged


def _worst(reports: list[tuple[int, pytest.TestReport]]) -> pytest.TestReport:
    def badness(report: pytest.TestReport) -> int:
        if report.failed and isinstance(report.longrepr, str) and "XPASS" in report.longrepr:
            return 1  # an expected failure on any rank is the expected failure
        return 3 if report.failed else 2 if report.skipped else 0

    rank, worst = max(reports, key=lambda pair: badness(pair[1]))
    worst.duration = max(report.duration for _, report in reports)
    if badness(worst) == 3:
        failed = {r: report for r, report in reports if badness(report) == 3}
        annotate(worst, f"failed on {name_ranks(failed)}; above is rank {rank}")
        shown = {_gist(worst)}
        for other, report in failed.items():
            if _gist(report) not in shown:
                shown.add(_gist(report))
                annotate(worst, f"rank {other}", report.longreprtext)
    return worst


def _gist(report: pytest.TestReport) -> object:
    crash = getattr(report.longrepr, "reprcrash", None)
    return (crash.path, crash.lineno) if crash else report.longreprtext


def annotate(report: pytest.TestReport, heading: str, text: str = "") -> None:
    """Add to the traceback, which unlike a report's sections also goes into a JUnit file."""
    if add := getattr(report.longrepr, "addsection", None):
        add(heading, text)
    else:
        report.longrepr = f"{report.longrepr}\n{heading}\n{text}".rstrip()
