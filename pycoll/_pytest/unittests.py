"""A unittest method on several numbers of ranks. pytest cannot parametrize one, so it is copied."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest.unittest import TestCaseFunction

from pycoll._pytest import markers


class _Copy(TestCaseFunction):
    """Named `method[2ranks]`, except while pytest looks the method up by that name."""

    @contextlib.contextmanager
    def _named_as_the_method(self) -> Iterator[None]:
        name = self.name
        self.name = self.originalname = name.partition("[")[0]
        try:
            yield
        finally:
            self.name = name

    def _getobj(self) -> Any:
        with self._named_as_the_method():
            return super()._getobj()  # type: ignore[no-untyped-call]

    def _getinstance(self) -> Any:
        with self._named_as_the_method():
            return super()._getinstance()  # type: ignore[no-untyped-call]

    def setup(self) -> None:
        with self._named_as_the_method():
            super().setup()

    def runtest(self) -> None:
        __tracebackhide__ = True
        with self._named_as_the_method():
            super().runtest()


def one_for_each_count(node: pytest.Item | pytest.Collector) -> list[Any]:
    marker = node.get_closest_marker("ranks") if isinstance(node, TestCaseFunction) else None
    try:
        counts = dict.fromkeys(markers.counts_in(marker) if marker else ())
    except markers.MarkerError:
        return [node]  # and it fails with this error when it is run
    if len(counts) < 2:
        return [node]
    copies = []
    for count in counts:
        copies.append(_Copy.from_parent(node.parent, name=f"{node.name}[{count}ranks]"))
        copies[-1].stash[markers.count_key] = count
    return copies
