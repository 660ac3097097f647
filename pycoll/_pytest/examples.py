"""Hypothesis on several ranks.

Each rank runs its own engine. With one seed, the same verdict on every example and nothing that
depends on the clock, the engines make the same choices, in shrinking too.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import secrets
import time
import unittest
from collections.abc import Callable, Iterator
from typing import Any

import hypothesis
import pytest
from hypothesis import HealthCheck, Phase, core
from hypothesis.control import current_build_context
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from mpi4py import MPI

import pycoll
from pycoll._pytest.protocol import FailedElsewhere

_SETTINGS = "_hypothesis_internal_use_settings"
_PATIENCE_SECONDS = 10  # of a rank whose example failed, for peers that may be waiting for it


class OutOfStep(BaseException):
    """Not an `Exception`, or hypothesis would try to shrink it."""


@contextlib.contextmanager
def in_step(item: pytest.Function, ranks: MPI.Intracomm) -> Iterator[None]:
    test = item.function
    settings: Any = getattr(test, _SETTINGS, hypothesis.settings.default)
    peers = pycoll.Communicator(ranks, timeout=math.inf, timing=pycoll.Timing())
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(_Steps(item, peers)) as steps:
        # Hypothesis also draws the constants of imported modules, and a rank may have its own.
        mine = {kind: list(found) for kind, found in vars(providers._get_local_constants()).items()}
        seed, lists = peers.bcast_object((secrets.randbits(64), mine))
        constants = Constants(**lists)
        patch.setattr(providers, "_get_local_constants", lambda: constants)
        providers.CONSTANTS_CACHE.cache.clear()
        seeded = getattr(test, "_hypothesis_internal_use_seed", None) is not None
        if core.global_force_seed is None and not seeded and not settings.derandomize:
            patch.setattr(core, "global_force_seed", seed)
            if peers.rank == 0:
                item.add_report_section("call", "seed", f"repeat with --hypothesis-seed={seed}")
        handle = getattr(test, "hypothesis", None)  # a state machine has none
        if handle and not inspect.iscoroutinefunction(handle.inner_test):
            patch.setattr(test, _SETTINGS, _clockless(settings, item))
            patch.setattr(handle, "inner_test", steps.wrap(handle.inner_test, settings))
        yield


def _clockless(settings: hypothesis.settings, item: pytest.Function) -> hypothesis.settings:
    """Without all that one rank could see differently: times, scores, traces, the database."""
    suppressed = {HealthCheck.too_slow, HealthCheck.differing_executors}
    fixtures = item._fixtureinfo
    if all(
        name == "comm" or fixtures.name2fixturedefs[name][-1].scope != "function"
        for name in fixtures.argnames
        if name in fixtures.name2fixturedefs and name not in _direct_parameters(item)
    ):
        suppressed.add(HealthCheck.function_scoped_fixture)  # a guard makes `comm` as good as new
    return hypothesis.settings(
        settings,
        database=None,
        deadline=None,
        phases=[phase for phase in settings.phases if phase not in (Phase.target, Phase.explain)],
        report_multiple_bugs=False,
        suppress_health_check=[*suppressed, *settings.suppress_health_check],
    )


def _direct_parameters(item: pytest.Function) -> set[str]:
    callspec = getattr(item, "callspec", None)
    params = callspec.params if callspec else {}
    return {name for name, value in params.items() if item.funcargs.get(name) is value}


class _Steps:
    """The ranks meet before and after each example."""

    def __init__(self, item: pytest.Function, peers: pycoll.Communicator) -> None:
        self._peers, self._lost = peers, False
        comm = item.funcargs.get("comm")
        self._guard = (
            comm.guard if isinstance(comm, pycoll.Communicator) else contextlib.nullcontext
        )

    def wrap(self, test: Callable[..., Any], settings: hypothesis.settings) -> Callable[..., Any]:
        # Ranks wait for each other, so only a deadline that the user chose is kept.
        deadline = settings.deadline
        chosen = deadline and deadline != hypothesis.settings.get_profile("default").deadline
        limit = deadline.total_seconds() if deadline and chosen else math.inf

        @functools.wraps(test)
        def example(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            self._agree_on(repr(current_build_context().data.choices))
            try:
                with self._guard():
                    began = time.monotonic()
                    result = test(*arguments, **keywords)
                    if (seconds := time.monotonic() - began) > limit:
                        raise TimeoutError(f"took {seconds:.3f} s, past its deadline of {limit} s")
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                self._share(error)
                raise
            self._share(None)
            return result

        return example

    def _agree_on(self, choices: str | None) -> None:
        """`None` says that this rank's engine has finished."""
        if len(set(self._peers.allgather_object(choices))) > 1:
            self._lost = True
            if choices is not None:
                raise OutOfStep("the ranks drew different examples; does a strategy use the rank?")

    def _share(self, error: BaseException | None) -> None:
        """Raises where another rank's verdict overrules this one's."""
        __tracebackhide__ = True
        mine = _verdict(error)
        arrival, deadline = self._peers.ibarrier(), time.monotonic() + _PATIENCE_SECONDS
        while error is not None and not arrival.test():
            if time.monotonic() > deadline and mine == "failed":
                self._lost = True
                raise OutOfStep(
                    "this example failed here, and other ranks never finished it"
                ) from error
            time.sleep(1e-4)
        arrival.wait()
        verdicts = self._peers.allgather_object(mine)
        worst = max(verdicts, key=_VERDICTS.index)
        if worst == mine:
            return
        rank = verdicts.index(worst)
        if worst == "skipped":
            pytest.skip(f"rank {rank} skipped")
        if worst in ("rejected", "stopped"):
            raise UnsatisfiedAssumption(f"rejected on rank {rank}")
        raise FailedElsewhere(f"rank {rank} failed on this example") from None

    def close(self) -> None:
        if not self._lost:
            self._agree_on(None)
        error = OutOfStep() if self._lost else None  # with an error, closing waits for nobody
        with contextlib.suppress(pycoll.Error):
            self._peers.__exit__(OutOfStep if error else None, error, None)


_VERDICTS = ["passed", "told", "stopped", "rejected", "skipped", "failed"]


def _verdict(error: BaseException | None) -> str:
    match error:
        case None:
            return "passed"
        case pycoll.PeerError():
            return "told"
        case StopTest():
            return "stopped"
        case UnsatisfiedAssumption():
            return "rejected"
        case pytest.skip.Exception() | unittest.SkipTest():
            return "skipped"
    return "failed"
