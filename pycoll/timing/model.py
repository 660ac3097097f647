"""A timing configuration as values, the keys that set them, and what a message costs."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pycoll._util.text import truth_of
from pycoll.errors import ConfigError
from pycoll.timing import values
from pycoll.timing.values import Factors, quote

VERSION = 1
ENVELOPE_NBYTES = 16
MAX_KEYS = 1000  # different ones; each that is unknown is compared with all that are known
_CACHED_COSTS = 4096
Entries = list[tuple[str, str]]


class Reading(NamedTuple):
    """What a text sets, and what its reader should be told of the rest."""

    entries: Entries
    remarks: list[str]


class Cost(NamedTuple):
    """What one message is charged, in seconds. An overhead that does not apply is zero."""

    latency: float
    wire: float
    send: float
    isend: float
    write: float  # the send overhead of a schedule's or a window's write
    receive: float
    is_detached: bool  # its sender does not wait for its receiver


@dataclass(frozen=True)
class Model:
    """A key that is not set costs nothing."""

    send: Factors = ()
    isend: Factors = ()
    receive: Factors = ()
    bandwidth_factor: Factors = ()
    latency_factor: Factors = ()
    detached_below: int = 65536
    eager_below: int = 0
    test: float = 0.0
    iprobe: float = 0.0
    grows: bool = True
    wtime: float = 0.0
    init: float = 0.0
    latency: float | None = None
    bandwidth: float | None = None
    jitter: float = 0.0
    seed: int = 0
    stragglers: tuple[tuple[int, float], ...] = ()
    ranks_per_host: int | None = None
    local_latency: float | None = None
    local_bandwidth: float | None = None
    is_virtual: bool = False
    cpu_factor: float = 1.0
    remarks: tuple[str, ...] = field(default=(), compare=False)  # on what it was read from

    def latency_seconds(self, nbytes: int) -> float:
        factor = values.multiplier(self.latency_factor, nbytes + ENVELOPE_NBYTES)
        return (self.latency or 0.0) * factor

    def wire_seconds(self, nbytes: int) -> float:
        """How long the message keeps its sender's link busy."""
        if self.bandwidth is None:
            return 0.0
        nbytes += ENVELOPE_NBYTES
        return nbytes / self.bandwidth / values.multiplier(self.bandwidth_factor, nbytes)

    @functools.cached_property
    def local(self) -> Model:
        """The same, for two ranks of one host."""
        return replace(self, latency=self.local_latency, bandwidth=self.local_bandwidth)

    @functools.cached_property
    def _costs(self) -> dict[tuple[int, bool], Cost]:
        return {}

    def cost(self, nbytes: int, is_local: bool = False) -> Cost:
        if (cost := self._costs.get((nbytes, is_local))) is None:
            if len(self._costs) >= _CACHED_COSTS:
                self._costs.clear()
            link, is_detached = self.local if is_local else self, nbytes < self.detached_below
            cost = self._costs[nbytes, is_local] = Cost(
                link.latency_seconds(nbytes),
                link.wire_seconds(nbytes),
                values.overhead(self.send, nbytes) * is_detached,
                values.overhead(self.isend, nbytes),
                values.overhead(self.isend or self.send, nbytes),
                values.overhead(self.receive, nbytes) * is_detached,
                is_detached,
            )
        return cost

    @property
    def least_latency(self) -> float:
        """A lower bound on the latency of any message between two hosts."""
        factors = [chunk.coefficients[0] for chunk in self.latency_factor]
        return (self.latency or 0.0) * max(min([1.0, *factors]), 0.0)

    def hosts_of(self, ranks: Sequence[int], real: Sequence[int]) -> tuple[int, ...] | None:
        """The hosts of these ranks of the world, numbered in order of appearance.

        `real` are those that they run on, or pretend to. `None` means that each has its own.
        """
        if self.ranks_per_host:
            real = [rank // self.ranks_per_host for rank in ranks]
        elif self.local_latency is None and self.local_bandwidth is None:
            return None
        numbers: dict[int, int] = {}
        return tuple([numbers.setdefault(host, len(numbers)) for host in real])

    def break_even_on(self, hosts: Sequence[int] | None) -> int | None:
        """`break_even_nbytes` of the link that matters to ranks on these hosts."""
        far, near = self.break_even_nbytes, self.local.break_even_nbytes
        return (far or near) if hosts is None or any(hosts) else (near or far)

    @property
    def break_even_nbytes(self) -> int | None:
        """The size whose bytes take as long as an empty message does; `None` with no link."""
        if self.latency is None and self.bandwidth is None:
            return None
        empty = self.latency_seconds(0) + values.overhead(self.isend or self.send, 0)
        empty += values.overhead(self.receive, 0)
        per_byte = self.wire_seconds(1 << 20) / (1 << 20)
        return int(max(1, min(1 << 40, empty / per_byte if per_byte else 1 << 40)))

    @property
    def caveat(self) -> str | None:
        """What to tell its user: the remarks, and whether multipliers have nothing to multiply."""
        lacks_latency = self.latency_factor and self.latency is None
        is_idle = lacks_latency or (self.bandwidth_factor and self.bandwidth is None)
        idle = "the timing's network factors need `latency` and `bandwidth` to have any effect"
        remarks = [*self.remarks, idle] if is_idle else list(self.remarks)
        if (self.ranks_per_host or 1) > 1 and self.local.break_even_nbytes is None:
            remarks.append(
                "without `local-latency` or `local-bandwidth`, transfers within a host take no time"
            )
        return "; ".join(remarks) or None

    def entries(self) -> Iterator[tuple[str, str]]:
        """The keys that differ from their defaults, with their values as text."""
        for name, key in KEYS.items():
            if (value := getattr(self, key.field)) != getattr(Model, key.field):
                yield name, key.show(value)

    @classmethod
    def of(cls, entries: Entries, remarks: Iterable[str] = ()) -> Model:
        """A later entry replaces an earlier one, as in SimGrid, but stragglers add up."""
        fields: dict[str, Any] = {}
        stragglers: dict[int, float] = {}
        unmodelled: dict[str, str] = {}
        computes: dict[str, bool] = {}  # by each switch since the last `cpu-factor`
        for spelling, text in limited(entries):
            name = canonical(spelling)
            try:
                if name == "version" and text and values.whole(text) > VERSION:
                    raise ConfigError(f"this pycoll reads version {VERSION}, not {text}")
                if name in _COMPUTING_SWITCHES:
                    computes[name] = not text or _COMPUTING_SWITCHES[name](text)
                    continue
                if name not in KEYS:
                    unmodelled[_normal(spelling)] = text
                    continue
                key = KEYS[name]
                fields[key.field] = key.parse(text) if text else getattr(cls, key.field)
            except ConfigError as error:
                raise ConfigError(f"{spelling}: {error}") from None
            if name == "straggler" and text:
                stragglers.update(fields["stragglers"])
            elif name == "straggler":
                stragglers.clear()
            elif name == "cpu-factor":
                computes.clear()
        if not all(computes.values()):
            fields["cpu_factor"] = 0.0
        fields["stragglers"] = tuple(sorted(stragglers.items()))
        passed_over = [
            f"{key} is {quote(text)}, which pycoll's model passes over"
            for key, text in unmodelled.items()
            if key in _CHARGING_KEYS and text.lower() not in ("", *_CHARGING_KEYS[key])
        ]
        return cls(**fields, remarks=(*remarks, *passed_over))


def limited(entries: Entries) -> Entries:
    if len({spelling for spelling, _ in entries}) > MAX_KEYS:
        raise ConfigError(f"the timing has more than the limit of {MAX_KEYS:,} different keys")
    return entries


def _truth(text: str) -> bool:
    if (truth := truth_of(text)) is None:
        raise ConfigError(f"{quote(text)} is neither yes nor no")
    return truth


def _stragglers(text: str) -> tuple[tuple[int, float], ...]:
    found = []
    for position, chunk in enumerate(filter(str.strip, text.split(";")), 1):
        rank, colon, delay = (part.strip() for part in chunk.partition(":"))
        try:
            if not colon:
                raise ConfigError("a straggler is rank:delay, such as 3:5ms")
            found.append((values.whole(rank), values.seconds(delay)))
        except ConfigError as error:
            raise ConfigError(f"chunk {position} ({quote(chunk.strip())}): {error}") from None
    return tuple(found)


def _ranks_per_host(text: str) -> int:
    if not (count := values.whole(text)):
        raise ConfigError("a host has at least 1 rank")
    return count


def _is_virtual(text: str) -> bool:
    if text.lower() not in ("real", "virtual"):
        raise ConfigError(f"{quote(text)} is neither real nor virtual")
    return text.lower() == "virtual"


def _factor(text: str) -> float:
    if (factor := values.number(text)) < 0:
        raise ConfigError(f"{quote(text)} is a negative factor")
    return factor


class Key(NamedTuple):
    field: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = repr


_bandwidth_factors = functools.partial(values.parse_multipliers, positive=True)
KEYS = {
    "latency": Key("latency", values.seconds, "{!r}s".format),
    "bandwidth": Key("bandwidth", values.bandwidth, "{!r}Bps".format),
    "smpi/lat-factor": Key("latency_factor", values.parse_multipliers, values.format_factors),
    "smpi/bw-factor": Key("bandwidth_factor", _bandwidth_factors, values.format_factors),
    "smpi/os": Key("send", values.parse_overheads, values.format_factors),
    "smpi/ois": Key("isend", values.parse_overheads, values.format_factors),
    "smpi/or": Key("receive", values.parse_overheads, values.format_factors),
    "smpi/send-is-detached-thresh": Key("detached_below", values.whole),
    "smpi/async-small-thresh": Key("eager_below", values.whole),
    "smpi/test": Key("test", values.seconds),
    "smpi/iprobe": Key("iprobe", values.seconds),
    "smpi/grow-injected-times": Key("grows", _truth, lambda grows: "yes" if grows else "no"),
    "smpi/wtime": Key("wtime", values.seconds),
    "smpi/init": Key("init", values.seconds),
    "jitter": Key("jitter", values.seconds),
    "seed": Key("seed", values.whole),
    "straggler": Key(
        "stragglers", _stragglers, lambda pairs: ";".join(f"{r}:{s!r}" for r, s in pairs)
    ),
    "ranks-per-host": Key("ranks_per_host", _ranks_per_host),
    "local-latency": Key("local_latency", values.seconds, "{!r}s".format),
    "local-bandwidth": Key("local_bandwidth", values.bandwidth, "{!r}Bps".format),
    "clock": Key("is_virtual", _is_virtual, lambda virtual: "virtual" if virtual else "real"),
    "cpu-factor": Key("cpu_factor", _factor),
}
# Whether computing takes time. Before SimGrid had the first, a negative threshold said no.
_COMPUTING_SWITCHES: dict[str, Callable[[str], bool]] = {
    "smpi/simulate-computation": _truth,
    "smpi/cpu-threshold": lambda text: values.number(text, values.TIME_UNITS) >= 0,
}
_SPELLINGS = {name: name for name in (*KEYS, *_COMPUTING_SWITCHES, "version")} | {
    "network/latency-factor": "smpi/lat-factor",
    "network/bandwidth-factor": "smpi/bw-factor",
}
_SPELLINGS |= {spelling.rpartition("/")[2]: name for spelling, name in _SPELLINGS.items()}
_SPELLINGS |= {s.removesuffix("h"): name for s, name in _SPELLINGS.items() if s.endswith("thresh")}

# SimGrid's other keys are passed over. These look enough like ours, or come often enough without
# their prefix, to need naming.
_OTHER_GROUPS = {
    "smpi",
    "network",
    "contexts",
    "cpu",
    "host",
    "disk",
    "storage",
    "tracing",
    "maxmin",
}
_OTHER_GROUPS |= {
    "surf",
    "model-check",
    "debug",
    "precision",
    "bmf",
    "ns3",
    "exception",
    "msg",
    "vm",
}
_OTHER_KEYS = {
    *("display-timing", "running-power", "host-speed"),
    *(
        "privatization",
        "privatize-global-variables",
        "coll-selector",
        "shared-malloc",
        "keep-temps",
    ),
    *("np", "map", "tmpdir", "hostfile", "bcast", "reduce", "scatter", "gather", "barrier", "scan"),
    *("tracing", "path", "plugin", "model", "optim", "loopback-bw", "loopback-lat", "weight-s"),
    *("ib-penalty-factors", "crosstraffic", "tcp-gamma", "errors-are-fatal", "pedantic"),
}
# Those that change what SimGrid charges, with the values at which it does as pycoll does.
_CHARGING_KEYS = {
    "network/model": ("smpi",),
    "host/model": ("default", "compound"),
    "network/crosstraffic": ("0", "no", "off", "false"),
    "network/tcp-gamma": ("0",),
    "smpi/ib-penalty-factors": (),
}


def _normal(spelling: str) -> str:
    return spelling.strip().lower().replace("_", "-").removeprefix("pycoll/")


def is_key(spelling: str) -> bool:
    return _normal(spelling) in _SPELLINGS


@functools.lru_cache(MAX_KEYS)
def canonical(spelling: str) -> str | None:
    """The key that is meant, or `None` for one of SimGrid's that is not about timing."""
    normal = _normal(spelling)
    if normal in _SPELLINGS:
        return _SPELLINGS[normal]
    group, _, last = normal.rpartition("/")
    if last in _OTHER_KEYS:
        return None
    simgrids = normal.partition("/")[0] in _OTHER_GROUPS and bool(group)
    if simgrids and group not in ("smpi", "network"):
        return None
    close = [last] if last in _SPELLINGS else []
    close += difflib.get_close_matches(normal[:100], _SPELLINGS, 1, 0.8 if simgrids else 0.7)
    if close:
        raise ConfigError(f"unknown key {quote(spelling)}; did you mean {close[0]!r}?")
    if not simgrids:
        raise ConfigError(f"unknown key {quote(spelling)}; the keys are {', '.join(KEYS)}")
    return None
