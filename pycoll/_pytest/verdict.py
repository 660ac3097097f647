"""One test's reports, made out of those of all its ranks."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal

import pytest

from pycoll._pytest import markers
from pycoll._pytest.protocol import Absent, Event, Outcome, Reported, Stray
from pycoll._util.text import name_ranks

__all__ = ["annotate", "errors_of", "labelled", "merge", "name_ranks", "not_run", "parting_errors"]

Phase = Literal["setup", "call", "teardown"]
Ranked = list[tuple[int, pytest.TestReport]]
_PASSED, _UNEXPECTED_PASS, _SKIPPED, _FAILED = range(4)


def _make(
    item: pytest.Item, when: Phase, outcome: Any = "passed", text: Any = None
) -> pytest.TestReport:
    keywords: dict[str, Literal[1]] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(item.nodeid, item.location, keywords, outcome, text, when)


def not_run(item: pytest.Item, outcome: str, why: str) -> list[pytest.TestReport]:
    skip = (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {why}")
    setup = _make(item, "setup", outcome, skip if outcome == "skipped" else why)
    return [setup, _make(item, "teardown")]


def _reports(item: pytest.Item, outcome: Outcome, subtests: bool) -> Ranked:
    config, ranked = item.config, []
    for rank, event in outcome.of_kind(Reported):
        if event.is_subtest == subtests:
            data = event.data | {"nodeid": item.nodeid, "location": item.location}
            report = config.hook.pytest_report_from_serializable(config=config, data=data)
            if subtests:  # pytest takes the repr of a subtest's values again when it reads them
                report.context.kwargs.update(event.data["_subtest.context"]["kwargs"])
            report.sections = [(f"{title} of rank {rank}", text) for title, text in report.sections]
            ranked.append((rank, report))
    return ranked


def merge(item: pytest.Item, outcome: Outcome) -> list[pytest.TestReport]:
    """Setup, subtests, call and teardown, in the order that pytest logs them."""
    trouble = outcome.trouble
    if absent := dict(outcome.of_kind(Absent)):
        errors = "\n".join(dict.fromkeys(event.errors for event in absent.values())).strip()
        why = f"{name_ranks(absent)} did not collect this test"
        if markers.is_adopted(item) and not errors and len(absent) == len(outcome.events):
            return not_run(item, "skipped", why)
        cause = f"\n{errors}" if errors else "; are its parameters' ids random?"
        outcome = Outcome({}, outcome.output, trouble := why + cause)

    everything = _reports(item, outcome, subtests=False)
    # A rank that was only told of another's failure or skip has nothing to add to it.
    firsthand = [pair for pair in everything if not _is_secondhand(pair[1])]
    skipped = {rank for rank, report in firsthand if report.skipped}
    subtests = _subtests(item, outcome)
    failures = sum(report.failed for report in subtests)
    # An expected failure may leave a peer waiting, but it excuses no crash or failure.
    if (
        outcome.crashed
        or (trouble and len(skipped) == len(outcome.events))
        or any(_badness(r) == _FAILED and r.when == "call" for _, r in firsthand)
        or failures
    ):
        firsthand = [pair for pair in firsthand if not pair[1].skipped]
    elif trouble and (left := {rank for rank, r in firsthand if _is_plain_skip(r)}):
        # Nor does a skip excuse a hang, which may have nothing to do with it.
        firsthand = [pair for pair in firsthand if not _is_plain_skip(pair[1])]
        trouble += f"\n\n{name_ranks(left)} skipped; if the others wait for that, skip on all ranks"
    explained = any(not r.passed and r.when != "teardown" for _, r in firsthand)
    has_cause = trouble or failures or any(not r.passed for _, r in firsthand)
    ranked = firsthand if has_cause else everything

    def phase(when: Phase) -> pytest.TestReport:
        reports = [pair for pair in ranked if pair[1].when == when]
        return _worst(reports, len(outcome.events)) if reports else _make(item, when)

    setup, call, teardown = phase("setup"), phase("call"), phase("teardown")
    if trouble and not explained:
        call = _make(item, "call", "failed", trouble)
    elif trouble:
        _add_trouble(call if setup.passed else setup, trouble, outcome.crashed)
    if failures:
        _fail(call, f"contains {failures} failed subtest{'s' * (failures > 1)}")
    strays = [event.text for _, event in outcome.of_kind(Stray)]
    if strays and call.passed and not markers.is_adopted(item):
        _fail(call, "\n".join(strays))

    called = setup.passed and not item.config.getoption("setuponly", False)
    for report in (setup, call, teardown):
        _gather(report, everything, outcome, printed=report is not setup or not setup.passed)
    return [setup, *subtests, *[call] * called, teardown]


def errors_of(item: pytest.Item, tear_down: Callable[[], None]) -> list[Event]:
    """Tear down fixtures outside a test. An error there counts against `item`."""
    call = pytest.CallInfo.from_call(tear_down, "teardown")
    if call.excinfo is None:
        return []
    return [Reported.of(item.config, pytest.TestReport.from_item_and_call(item, call))]


def parting_errors(item: pytest.Item, outcome: Outcome) -> list[pytest.TestReport]:
    """What went wrong when ranks left with no test to blame but `item`."""
    if ranked := _reports(item, outcome, subtests=False):
        return [_worst(ranked, len(outcome.events))]
    return [_make(item, "teardown", "failed", outcome.trouble)] if outcome.trouble else []


def _subtests(item: pytest.Item, outcome: Outcome) -> list[pytest.TestReport]:
    same: dict[tuple[str, int], Ranked] = {}
    seen: Counter[tuple[int, str]] = Counter()
    for rank, report in _reports(item, outcome, subtests=True):
        name = repr(report.context)
        seen[rank, name] += 1
        same.setdefault((name, seen[rank, name]), []).append((rank, report))
    merged = []
    for reports in same.values():
        merged.append(worst := _worst(reports, len(outcome.events)))
        worst.sections = [section for _, report in reports for section in report.sections]
    return merged


def _gather(report: pytest.TestReport, ranked: Ranked, outcome: Outcome, printed: bool) -> None:
    """Give the report every rank's output, logs and properties, as far as each rank came."""
    order = ["setup", "call", "teardown"]
    sections: dict[tuple[str, str], None] = {}
    properties: dict[int, list[tuple[str, object]]] = {}
    for rank, own in ranked:
        if order.index(own.when) <= order.index(report.when):
            sections |= dict.fromkeys(own.sections)
            properties[rank] = own.user_properties or properties.get(rank, [])
    streams = sorted(outcome.output.items(), key=lambda pair: pair[0][1]) if printed else []
    report.sections = [
        *((f"Captured {stream} of rank {rank}", text) for (stream, rank), text in streams if text),
        *sections,
    ]
    report.user_properties = [
        (labelled(name, rank), value) for rank, own in properties.items() for name, value in own
    ]


def labelled(name: str, rank: int) -> str:
    """The name of a rank's property."""
    return f"{name}[rank {rank}]" if rank else name


def _is_secondhand(report: pytest.TestReport) -> bool:
    return getattr(report, "pycoll_secondhand", False)


def _is_plain_skip(report: pytest.TestReport) -> bool:
    return report.skipped and not hasattr(report, "wasxfail")


def _badness(report: pytest.TestReport) -> int:
    if not report.failed:
        return _SKIPPED if report.skipped else _PASSED
    # An expected failure on any rank is the expected failure.
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else report.longreprtext
    unexpected = text.startswith(("[XPASS", "Unexpected success", "Failed: Unexpected success"))
    return _UNEXPECTED_PASS if unexpected else _FAILED


def _worst(reports: Ranked, size: int) -> pytest.TestReport:
    rank, found = max(reports, key=lambda pair: (_badness(pair[1]), not _is_secondhand(pair[1])))
    worst = copy.copy(found)
    worst.duration = max(report.duration for _, report in reports)
    alike = [pair for pair in reports if _badness(pair[1]) == _badness(worst)]
    ranks = {other for other, _ in alike}
    if _badness(worst) == _FAILED:
        annotate(worst, f"failed on {name_ranks(ranks)}; above is rank {rank}")
        shown = {_gist(worst)}
        for other, report in alike:
            if report is not found and _gist(report) not in shown:
                shown.add(_gist(report))
                annotate(worst, f"rank {other}", report.longreprtext)
    elif len(ranks) < size:
        _add_to_skip(worst, f"on {name_ranks(ranks)}")
    return worst


def _gist(report: pytest.TestReport) -> object:
    crash = getattr(report.longrepr, "reprcrash", None)
    return (crash.path, crash.lineno) if crash else report.longreprtext


def _fail(report: pytest.TestReport, why: str) -> None:
    if not report.failed:
        report.outcome, report.longrepr = "failed", why
        vars(report).pop("wasxfail", None)


def _add_trouble(report: pytest.TestReport, trouble: str, crashed: bool) -> None:
    if report.failed:
        annotate(
            report, "there was a crash too" if crashed else "other ranks were stopped", trouble
        )
    elif hasattr(report, "wasxfail"):
        report.wasxfail = f"{report.wasxfail} ({trouble.splitlines()[0]})".lstrip()


def _add_to_skip(report: pytest.TestReport, note: str) -> None:
    if isinstance(report.longrepr, tuple):
        path, line, reason = report.longrepr
        report.longrepr = (path, line, f"{reason} ({note})")


def annotate(report: pytest.TestReport, heading: str, text: str = "") -> None:
    """Add to the traceback, which unlike a report's sections also goes into a JUnit file."""
    if add := getattr(report.longrepr, "addsection", None):
        add(heading, text)
    else:
        report.longrepr = f"{report.longrepr}\n{heading}\n{text}".rstrip()
