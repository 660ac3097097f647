"""`pycoll calibrate`: measure the link between the first and the last rank, and fit a timing."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path

from pycoll._cli import calibration, console
from pycoll._util.files import replacing, require_writable
from pycoll._util.text import format_nbytes, format_seconds
from pycoll.communicator import Communicator
from pycoll.errors import ConfigError
from pycoll.timing.model import VERSION
from pycoll.timing.timing import Timing


def _calibrate(options: argparse.Namespace) -> int:
    console.on_rank_zero(lambda: require_writable(options.output))
    if options.plot:
        console.on_rank_zero(lambda: console.require_plottable(options.plot))
    if options.maxbytes < 1024:
        raise ConfigError("--maxbytes must be at least 1K")
    comm = Communicator(timing=options.timing)
    if comm.size < 2:
        raise ConfigError("it needs two ranks: mpirun -n 2 pycoll calibrate --output FILE")
    probe = calibration.Probe(comm, options.maxbytes, seconds_per_size=0.025)
    sizes = calibration.sizes_up_to(options.maxbytes)
    points, segments = calibration.measure_and_fit(
        sizes,
        probe.one_way,
        lambda left: console.with_progress(left, format_nbytes, comm.rank == 0),
        lambda fit: comm.bcast_object(fit() if comm.rank == 0 else None),
    )
    burst, exchange = probe.burst(), probe.both_ways(sizes[-1])
    if comm.rank:
        return 0
    overhead = calibration.fit_overhead(segments, burst)
    byte_overhead = calibration.fit_byte_overhead(points[sizes[-1]], exchange, sizes[-1])
    timing = calibration.as_timing(segments, overhead, byte_overhead)
    with replacing(options.output) as file:
        if options.output.suffix.lower() == ".xml":
            file.write(timing.to_xml())
        else:
            file.write("# Fitted by `pycoll calibrate`.\n")
            file.write("\n".join([f"version:{VERSION}", *str(timing).split(), ""]))
    rows = [
        [
            f"{s.threshold + 1:,}",
            format_seconds(s.seconds),
            f"{1e-9 / s.per_byte:.3g}" if s.per_byte else "-",
        ]
        for s in segments
    ]
    console.print_table(["from bytes", "latency", "GB/s"], rows, left=())
    errors = [abs(calibration.one_way_seconds(timing, n) / t - 1) for n, t in points.items()]
    print(f"\nOf a short message's latency, {format_seconds(overhead)} is the two ranks' own work.")
    print(f"The fit is off by {statistics.median(errors):.1%} at the median", end="")
    print(f" and {max(errors):.1%} at worst. Wrote {options.output}.")
    if options.plot:
        _plot(options.plot, points, timing)
    return 0


def _plot(path: Path, points: dict[int, float], timing: Timing) -> None:
    sizes = sorted(points)
    with console.plotting(path, figsize=(6, 4)) as figure:
        axes = figure.add_subplot()
        axes.loglog(sizes, [points[n] for n in sizes], ".", label="measured")
        axes.loglog(sizes, [calibration.one_way_seconds(timing, n) for n in sizes], label="fit")
        axes.set(xlabel="bytes", ylabel="seconds, one way")
        axes.legend()


def main(argv: Sequence[str], prog: str) -> int:
    example = "Example: pycoll run -n 2 -m pycoll calibrate --output link.txt"
    parser = argparse.ArgumentParser(prog, description=__doc__, epilog=example, allow_abbrev=False)
    add = parser.add_argument
    add("--output", type=Path, required=True, metavar="FILE", help="text, or SimGrid XML if *.xml")
    add("--plot", type=Path, metavar="FILE")
    add("-e", "--maxbytes", type=console.nbytes, default=4 << 20, help="(default: 4M)")
    add("--timing", metavar="CONFIG", help="measure this injected timing instead of the real link")
    return console.run_on_ranks(parser, argv, _calibrate)
