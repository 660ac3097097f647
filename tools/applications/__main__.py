"""`make applications`: Heat, pylops-mpi, parallel-statistics and mpi4py-fft, plain and accelerated.

    python -m tools.applications [WORD ...]
    python -m tools.applications --tests [PATH ...]

The first times the workloads that have one of the words in their name, in alternating jobs. A ratio
is the best plain time over the best accelerated time. The second runs test suites both ways, and
compares their verdicts. The status is 1 if results or verdicts differ, or if a job fails.
"""

import argparse
import sys
from pathlib import Path

from pycoll._cli.console import argument, positive
from pycoll._session.config import parse_timeout
from tools.applications import suites, timing
from tools.applications.job import WORKLOADS


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tools.applications",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, seconds = parser.add_argument, argument(parse_timeout)
    add("words", nargs="*", metavar="WORD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("-n", "--ranks", type=positive, default=2, help="(default: 2)")
    add("--runs", type=positive, default=4, help="jobs on each side (default: 4)")
    add("--seconds", type=seconds, default=0.5, help="of repeats, in each job (default: 0.5)")
    add("--limit", type=seconds, default=600, help="seconds that a job may take (default: 600)")
    paths = "files or folders for pytest (default: the tests in the packages' source archives)"
    add("--tests", nargs="*", type=Path, metavar="PATH", help=paths)
    options = parser.parse_args()
    if options.tests is not None:
        if options.words:
            parser.error("--tests takes paths, and no workloads")
        for path in options.tests:
            if not path.exists():
                parser.error(f"there is no {path}")
        groups = [[path.absolute() for path in options.tests]] if options.tests else suites.fetch()
        agreed = [suites.compare(paths, options.ranks, options.limit) for paths in groups]
        return int(not all(agreed))
    for word in options.words:
        if not any(word in name for name in WORKLOADS):
            parser.error(f"no workload has {word!r} in its name; they are {', '.join(WORKLOADS)}")
    names = [name for name in WORKLOADS if any(word in name for word in options.words or [""])]
    workloads = {name: WORKLOADS[name] for name in names}
    rows = timing.measure(workloads, options.ranks, options.runs, options.seconds, options.limit)
    print("\n".join(timing.report(rows)))
    return int(any(row.fault for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
