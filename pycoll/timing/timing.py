"""The public face of a timing configuration."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Set
from dataclasses import dataclass, field

from pycoll._util.files import read_text
from pycoll._util.text import format_nbytes
from pycoll._util.warnings import warn_once
from pycoll.errors import ConfigError
from pycoll.timing import platform_xml, text, values
from pycoll.timing.model import Model, Reading, canonical
from pycoll.timing.presets import PRESETS
from pycoll.timing.values import quote

MAX_NBYTES = 1 << 20
MAX_XML_NBYTES = 256 << 20
_TOO_LONG = (
    f"a timing may be at most {format_nbytes(MAX_NBYTES)} long, "
    f"or {format_nbytes(MAX_XML_NBYTES)} if it is XML"
)
_XML = re.compile("[\ufeff \t\r\n]*+(?=<)")


@dataclass(frozen=True, repr=False)
class Timing:
    """What communication costs on some network, in SimGrid's terms. `parse` and `load` make it.

    Sizes are in bytes and times in seconds. `str(timing)` parses back to an equal value.

    Examples:
        ```python
        timing = pycoll.Timing.parse("ethernet-10g jitter:5us")
        assert pycoll.Timing.parse(str(timing)) == timing
        ```
    """

    __module__ = "pycoll"

    _model: Model = field(default_factory=Model)

    def __post_init__(self) -> None:
        if not isinstance(self._model, Model):
            raise TypeError("make a Timing with Timing.parse or Timing.load")

    @classmethod
    def parse(cls, config: str) -> Timing:
        """Read a timing from a string.

        Args:
            config: `key:value` entries, pasted `--cfg=` flags, or SimGrid XML. Presets may come
                before the entries.

        Returns:
            A `Timing`.

        Raises:
            TypeError: `config` is not a string.
            ConfigError: An entry cannot be read. The message names the key, the chunk and the
                field.

        Examples:
            ```python
            timing = pycoll.Timing.parse("latency:1ms")
            assert timing.transfer_time(8) == 0.001
            ```
        """
        if not isinstance(config, str):
            raise TypeError(f"Timing.parse takes a string, not {config!r}")
        return cls(_warn_of_remarks(Model.of(*_read(config))))

    @classmethod
    def load(cls, path: str | os.PathLike[str], extra: str = "") -> Timing:
        """Read a timing from a file.

        Args:
            path: A file of what `parse` takes, in UTF-8 or UTF-16. It may have up to 1 MiB of
                entries, or 256 MiB of XML.
            extra: Entries that replace the file's.

        Returns:
            A `Timing`.

        Raises:
            ConfigError: The file cannot be read, sets nothing, or has a mistake.

        Examples:
            ```python
            from pathlib import Path

            Path("link.txt").write_text("latency:1ms bandwidth:1GBps")
            timing = pycoll.Timing.load("link.txt", extra="latency:2ms")
            assert timing == pycoll.Timing.parse("latency:2ms bandwidth:1GBps")
            ```
        """
        return cls(_warn_of_remarks(_load(path, extra)))

    @staticmethod
    def presets() -> dict[str, str]:
        """List the presets that `parse` knows.

        Returns:
            A dict that says, for each name, where its figures come from.

        Examples:
            ```python
            assert "ethernet-10g" in pycoll.Timing.presets()
            ```
        """
        return {name: preset.source for name, preset in PRESETS.items()}

    def send_overhead(self, nbytes: int) -> float:
        """Look up what a blocking send costs its own rank, by `smpi/os`.

        Args:
            nbytes: The size of the message.

        Returns:
            The time in seconds.

        Raises:
            ValueError: `nbytes` is negative.

        Examples:
            ```python
            assert pycoll.Timing.parse("smpi/os:0:1e-6:0").send_overhead(8) == 1e-6
            ```
        """
        return values.overhead(self._model.send, _size(nbytes))

    def isend_overhead(self, nbytes: int) -> float:
        """Look up what a non-blocking send costs its own rank, by `smpi/ois`.

        Args:
            nbytes: The size of the message.

        Returns:
            The time in seconds.

        Raises:
            ValueError: `nbytes` is negative.

        Examples:
            ```python
            assert pycoll.Timing.parse("smpi/ois:0:1e-6:0").isend_overhead(8) == 1e-6
            ```
        """
        return values.overhead(self._model.isend, _size(nbytes))

    def recv_overhead(self, nbytes: int) -> float:
        """Look up what a receive costs its own rank, by `smpi/or`.

        Args:
            nbytes: The size of the message.

        Returns:
            The time in seconds.

        Raises:
            ValueError: `nbytes` is negative.

        Examples:
            ```python
            assert pycoll.Timing.parse("smpi/or:0:1e-6:0").recv_overhead(8) == 1e-6
            ```
        """
        return values.overhead(self._model.receive, _size(nbytes))

    def transfer_time(self, nbytes: int) -> float:
        """Look up a message's time on the link, with its 16-byte envelope and without overheads.

        Args:
            nbytes: The size of the message.

        Returns:
            The time in seconds.

        Raises:
            ValueError: `nbytes` is negative.

        Examples:
            ```python
            assert pycoll.Timing.parse("bandwidth:1000").transfer_time(984) == 1.0
            ```
        """
        return self._model.latency_seconds(_size(nbytes)) + self._model.wire_seconds(nbytes)

    def to_xml(self) -> str:
        """Write this timing as a SimGrid platform of two hosts and one link.

        Returns:
            The XML, which parses back to an equal value.

        Examples:
            ```python
            timing = pycoll.Timing.parse("latency:1ms bandwidth:1GBps")
            assert pycoll.Timing.parse(timing.to_xml()) == timing
            ```
        """
        return platform_xml.write(self._model)

    def __str__(self) -> str:
        return " ".join(f"{key}:{value}" for key, value in self._model.entries())

    def __repr__(self) -> str:
        return f"Timing.parse({str(self)!r})"


def as_timing(value: object) -> Timing:
    """A `Timing`, a config string, or a path that entries may follow.

    Every rank of a job comes here, so it is for the caller to tell the model's `caveat`, once.
    """
    if isinstance(value, Timing):
        return value
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value)):
        return Timing(_load(value))
    if not isinstance(value, str):
        raise ConfigError(f"{value!r} is not a Timing, a config string or a path")
    _require_short(value)
    lead = "" if _XML.match(value) else text.split(value)[0]
    is_name = lead and "<" not in lead and not set(lead.lower().split()) <= set(PRESETS)
    if is_name and (os.path.exists(lead) or (":" not in lead and {".", "/"} & set(lead))):
        return Timing(_load(lead, value.partition(lead)[2]))
    return Timing(Model.of(*_read(value)))


def _warn_of_remarks(model: Model) -> Model:
    if model.remarks:
        warn_once("; ".join(model.remarks))
    return model


def _load(path: str | os.PathLike[str], extra: str = "") -> Model:
    additions = _read(extra)
    Model.of(additions.entries)  # so that a mistake in these is not blamed on the file
    given = {canonical(key) for key, _ in additions.entries}
    try:
        entries, remarks = _read(_text_of(path), given)
        if not entries and not {"latency", "bandwidth"} <= given:
            raise ConfigError(
                "the file sets nothing: it has no key, and no route between two hosts"
            )
        return Model.of(entries + additions.entries, remarks + additions.remarks)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(f"{os.fspath(path)}: {cause}") from None


def _text_of(path: str | os.PathLike[str]) -> str:
    """A read reserves as much memory as it may need, so a short file asks for little."""
    nbytes = os.path.getsize(path) if os.path.isfile(path) else MAX_XML_NBYTES
    if nbytes > MAX_XML_NBYTES:
        raise ConfigError(_TOO_LONG)
    return read_text(path, MAX_NBYTES if nbytes <= MAX_NBYTES else MAX_XML_NBYTES)


def _size(nbytes: int) -> int:
    if operator.index(nbytes) < 0:
        raise ValueError(f"a size cannot be {nbytes}")
    return operator.index(nbytes)


def _require_short(config: str) -> None:
    if len(config) > (MAX_XML_NBYTES if _XML.match(config) else MAX_NBYTES):
        raise ConfigError(_TOO_LONG)


def _read(config: str, given: Set[str | None] = frozenset()) -> Reading:
    _require_short(config)
    if blanks := _XML.match(config):
        return platform_xml.read(config[blanks.end() :].rstrip("\x1a"), given)
    lead, entries = text.split(config)
    text.refuse_flags(entries)
    names: dict[str, None] = {}  # in the order of their last mention, which is all that counts
    for word in lead.split():
        if word.lower() not in PRESETS:
            advice = "a factor string needs its key, as in smpi/os:0:1e-6:1e-9"
            if not word[0].isdigit():
                advice = f"the presets are {', '.join(PRESETS)}"
            raise ConfigError(f"{quote(word)} is neither key:value nor a preset; {advice}")
        names[word.lower()] = names.pop(word.lower(), None)
    presets = [entry for name in names for entry in _read(PRESETS[name].config).entries]
    return Reading(presets + entries, [])
