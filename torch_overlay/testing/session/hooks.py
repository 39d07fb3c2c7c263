"""The hooks that every run of pytest gets. They import torch only for a marked test."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

from ..devices import fork_safety
from ..world import WORLD, World
from . import plugin_options

SHIELD = pytest.StashKey[fork_safety.Shield]()
HARNESS = "ranks-harness"


def pytest_addoption(parser: pytest.Parser) -> None:
    plugin_options.add(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    early_config.stash[SHIELD] = fork_safety.Shield()
    early_config.add_cleanup(early_config.stash[SHIELD].remove)
    plugin_options.unmistake_device_for_path(early_config, args)
    yield
    plugin_options.add_device_if_unclaimed(parser, args)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "ranks(N, timeout=SECONDS): run the test on N fresh processes with a process group",
    )
    if config.getoption("ranks_device") or config.getoption("ranks_json"):
        _harness(config)
    if config.getoption("ranks_torch_tests") or config.getoption("ranks_torch_tests_in"):
        from ..torch_tests.adoption import TorchTests

        config.pluginmanager.register(TorchTests(config, lambda: _harness(config)), "ranks-torch")
    reports = not hasattr(config, "workerinput")
    if reports and plugin_options.under_torchrun():
        from ..torchrun.launch import Launch

        config.pluginmanager.register(Launch(config, lambda: _harness(config)), "ranks-launch")
        reports = os.environ["RANK"] == "0"
    if reports and (config.getoption("ranks_json") or config.getoption("ranks_progress")):
        from .records import Records

        config.pluginmanager.register(Records(config, lambda: environment(config)), "ranks-records")


def _harness(config: pytest.Config) -> Any:
    harness = config.pluginmanager.get_plugin(HARNESS)
    if harness is None:
        from .harness import Harness

        harness = Harness(config)
        config.pluginmanager.register(harness, HARNESS)
    return harness


def environment(config: pytest.Config) -> dict[str, Any]:
    """The torch build, backend, devices and stand-ins of this run, as in ``--ranks-json``."""
    return _harness(config).described()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, object, object]:
    report = yield
    if isinstance(collector, pytest.Module):
        fork_safety.note(f"importing {collector.nodeid}")
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    from .ranked_test import has_ranks

    if any(map(has_ranks, session.items)):
        _harness(session.config).adopt(session)
    elif SHIELD in session.config.stash:
        session.config.stash[SHIELD].remove()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """xdist's controller collects nothing, so it learns of marked tests from its workers."""
    if described := getattr(node, "workeroutput", {}).get("ranks_environment"):
        _harness(node.config).learn(described)


@pytest.fixture
def world(request: pytest.FixtureRequest) -> World:
    """This rank's ``rank``, ``size``, ``device`` and ``mesh``, in a test marked ``ranks``."""
    if WORLD not in request.node.stash:
        pytest.fail("the `world` fixture needs @pytest.mark.ranks(N) on the test", pytrace=False)
    return request.node.stash[WORLD]
