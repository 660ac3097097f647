"""Timings by name, each with where its figures come from."""

from __future__ import annotations

from typing import NamedTuple


class Preset(NamedTuple):
    config: str
    source: str


PRESETS = {
    "ethernet-1g": Preset(
        "latency:50us bandwidth:1Gbps",
        "the line rate, and the link latency in SimGrid's examples/platforms/cluster_backbone.xml",
    ),
    "ethernet-10g": Preset(
        "latency:20us bandwidth:10Gbps",
        "the line rate, and a round figure for latency that nobody measured",
    ),
    "infiniband-100g": Preset(
        "latency:1us bandwidth:100Gbps",
        "the data rate of a 4x EDR link, and a round figure for latency that nobody measured",
    ),
    "simgrid": Preset(
        "network/bandwidth-factor:65472:0.940694;15424:0.697866;9376:0.58729;5776:1.08739;"
        "3484:0.77493;1426:0.608902;732:0.341987;257:0.338112;0:0.812084 "
        "network/latency-factor:65472:11.6436;15424:3.48845;9376:2.59299;5776:2.18796;"
        "3484:1.88101;1426:1.61075;732:1.9503;257:1.95341;0:2.01467 "
        "smpi/test:1e-4 smpi/iprobe:1e-4 smpi/wtime:1e-8",
        "SimGrid's defaults (network_cm02.cpp and smpi_config.cpp at 12a63c78); it sets no link",
    ),
}
