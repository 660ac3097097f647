"""Cutting a config string into its keys and values, however it was typed or pasted."""

from __future__ import annotations

import re

from pycoll.errors import ConfigError
from pycoll.timing.model import Entries, is_key
from pycoll.timing.values import TIME_UNITS, quote

# A word that may be a key. Values may hold blanks, so an entry ends only where the next key starts.
_CANDIDATE = re.compile(
    r"""(?<![^\s,;"']) (?P<flag>--cfg(?:=|\s++))?+ ["']?+
        (?P<key>[A-Za-z][\w./-]*+) (?P<joint>\s*+[:=]|(?=[\s"']|\Z))""",
    re.VERBOSE | re.IGNORECASE,
)
# The flags of SimGrid and smpirun that only choose what is logged, traced or kept.
_ABOUT_OUTPUT = re.compile(
    r"""(?<!\S) (?P<quote>["'])?+
        (?: (?:--log(?:=|\s++) | --?trace-(?:file|comment(?:-file)?)\s++)
            (?(quote)[^"']*+|(?:"[^"]*+"|'[^']*+'|[^\s"'])*+)
          | --?(?:trace(?:-(?:ti|grouped|resource))?|keep-temps|quiet|map|analyze) )
        (?(quote)(?P=quote)) (?!\S)""",
    re.VERBOSE,
)
_FLAG = re.compile(r"""(?<![^\s"'])--?(?!(?:inf|infinity|nan)\b)[a-z][\w-]*+""", re.IGNORECASE)
_TRIMMED = " \t\r\n\f\v\"',"
_LOOKALIKES = str.maketrans(
    {"\N{MICRO SIGN}": "u", "\N{GREEK SMALL LETTER MU}": "u", "\N{MINUS SIGN}": "-"}
    | dict.fromkeys("\u201c\u201d\u2018\u2019", '"')
    | dict.fromkeys("\xa0\u202f\u200b\ufeff\x1a", " ")
)


def split(text: str) -> tuple[str, Entries]:
    """What stands before the first key, and the entries."""
    lines = (line.partition("#")[0] for line in text.translate(_LOOKALIKES).splitlines())
    text = "\n".join(line.rstrip().removesuffix("\\") for line in lines)
    if unreadable := re.search(r"(?<!\S)\S*\N{REPLACEMENT CHARACTER}\S*", text):
        raise ConfigError(f"{quote(unreadable[0])} has a byte that is not UTF-8; save it as UTF-8")
    text = _ABOUT_OUTPUT.sub(" ", text)
    keys = []
    after, in_value = 0, False
    for match in _CANDIDATE.finditer(text):
        key, before = match["key"], text[after : match.start()].rstrip(_TRIMMED)
        in_value = before.endswith((":", ";")) if before else in_value
        after = match.end()
        if match["flag"] or is_key(key) or (match["joint"] and "/" in key):
            is_entry = bool(match["flag"] or match["joint"] or "/" in key)
        else:  # maybe a bad field or a unit, which the value's own parser names better
            is_entry = bool(match["joint"]) and not in_value and key not in TIME_UNITS
        in_value = bool(match["joint"]) and not is_entry
        if is_entry:
            keys.append(match)
    ends = [match.start() for match in keys] + [len(text)]
    entries = [
        (match["key"], text[match.end() : end].strip(_TRIMMED).rstrip(";" + _TRIMMED))
        for match, end in zip(keys, ends[1:], strict=True)
    ]
    return text[: ends[0]].strip(_TRIMMED), entries


def refuse_flags(entries: Entries) -> None:
    """A flag that follows an entry would otherwise be blamed on the last field of its value."""
    for _, value in entries:
        if flag := _FLAG.search(value):
            raise ConfigError(
                f"the flag {quote(flag[0])} is no timing entry, so leave it out; "
                "a platform file's name goes first, with no flag"
            )
