"""The pytest plugin: ``@pytest.mark.ranks(N)`` and the ``world`` fixture.

pytest loads this into every run, even beside a release of pytest that the hooks cannot use.
"""

from __future__ import annotations

import pytest

OLDEST_PYTEST = (8, 4)

if getattr(pytest, "version_tuple", ()) >= OLDEST_PYTEST:
    from .session.hooks import *  # noqa: F403 - pytest looks for the hooks in this module
else:

    def pytest_configure(config: pytest.Config) -> None:
        config.addinivalue_line("markers", "ranks(N): needs a newer pytest")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(item: pytest.Item) -> None:
        if item.get_closest_marker("ranks"):
            oldest = ".".join(map(str, OLDEST_PYTEST))
            reason = f"tests marked `ranks` need pytest {oldest}, and this is {pytest.__version__}"
            pytest.fail(f"{reason}: upgrade it", pytrace=False)
