"""What every pytest of the environment loads, however old it is."""

from __future__ import annotations

import pytest

_OLDEST = 8

if getattr(pytest, "version_tuple", (0,))[0] >= _OLDEST:
    pytest_plugins = ["pycoll._pytest.hooks"]
else:

    def pytest_runtest_setup(item: pytest.Item) -> None:
        """Or a test that is meant for several ranks would pass on one."""
        if item.get_closest_marker("ranks"):
            needs = f"tests on ranks need pytest {_OLDEST} or later, not {pytest.__version__}"
            pytest.fail(needs, pytrace=False)
