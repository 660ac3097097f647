"""`make reference`: prints docs/reference.md. It fails if a public name has no docstring."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

import pycoll

OPENING = """\
# Reference

Every name that `pycoll` exports. `help()` shows the same text; [the user guide](guide.md) has
examples. `make reference` writes this page from the docstrings."""


def parameters_of(function: Any) -> str:
    """Without annotations, which compiled methods lack."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<class '(\w+)'>", r"\1", str(inspect.Signature(bare)))


def text_of(name: str, subject: Any) -> str:
    """Lines such as `timeout: seconds` become a list."""
    if not (subject.__doc__ and (text := inspect.getdoc(subject))):
        sys.exit(f"{name} has no docstring")
    text = re.sub(r"^([a-z_, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"(?<!`)<-", "←", text)


def members_of(kind: type) -> Iterator[tuple[str, Any]]:
    """A record's fields are in its own docstring."""
    fields = set(getattr(kind, "_fields", ()))
    if dataclasses.is_dataclass(kind):
        fields = {field.name for field in dataclasses.fields(kind)}
    inherited = {*dir(OSError), *dir(tuple)}
    for name, member in inspect.getmembers(kind):
        if not name.startswith("_") and name not in fields | inherited:
            yield name, member


def sections() -> Iterator[str]:
    yield OPENING
    for name in sorted(pycoll.__all__, key=str.lower):
        subject = getattr(pycoll, name)
        yield f"## {name}"
        if name not in ("Batch", "Request", "Timing", "Window"):  # which only pycoll makes
            if inspect.isclass(subject) and issubclass(subject, BaseException):
                yield (
                    "Derives from "
                    + " and ".join(f"`{b.__name__}`" for b in subject.__bases__)
                    + "."
                )
            else:
                yield f"`pycoll.{name}{parameters_of(subject)}`"
        yield text_of(name, subject)
        for member_name, member in members_of(subject) if inspect.isclass(subject) else ():
            parameters = parameters_of(member) if callable(member) else ""
            yield f"### `{name}.{member_name}{parameters}`"
            yield text_of(f"{name}.{member_name}", member)


if __name__ == "__main__":
    print("\n\n".join(sections()))
