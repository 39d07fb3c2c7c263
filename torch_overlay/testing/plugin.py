"""The pytest plugin: ``@pytest.mark.ranks(N)`` and the ``world`` fixture.

pytest loads this into every run, so it imports torch only once a marked test is collected.
"""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

from .session import plugin_options
from .world import WORLD, World

# Makes torch.cuda.is_available() leave the process safe to fork, as in a skipif at import.
FORK_SAFE_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
WE_SET_THE_CHECK = pytest.StashKey[bool]()
HARNESS = "ranks-harness"


def pytest_addoption(parser: pytest.Parser) -> None:
    plugin_options.add(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    if FORK_SAFE_CHECK not in os.environ:
        os.environ[FORK_SAFE_CHECK] = "1"
        early_config.stash[WE_SET_THE_CHECK] = True
        early_config.add_cleanup(lambda: _unset_the_check(early_config))
    plugin_options.unmistake_device_for_path(early_config, args)
    yield
    plugin_options.add_device_if_unclaimed(parser, args)


def _unset_the_check(config: pytest.Config) -> None:
    if config.stash.get(WE_SET_THE_CHECK, False):
        config.stash[WE_SET_THE_CHECK] = False
        os.environ.pop(FORK_SAFE_CHECK, None)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "ranks(N, timeout=SECONDS): run the test on N fresh processes with a process group",
    )
    if config.getoption("ranks_device") or config.getoption("ranks_json"):
        _harness(config)
    reports = not hasattr(config, "workerinput")
    if reports and plugin_options.under_torchrun():
        from .torchrun.launch import Launch

        config.pluginmanager.register(Launch(config, lambda: _harness(config)), "ranks-launch")
        reports = os.environ["RANK"] == "0"
    if reports and (config.getoption("ranks_json") or config.getoption("ranks_progress")):
        from .session.records import Records

        config.pluginmanager.register(Records(config, lambda: environment(config)), "ranks-records")


def _harness(config: pytest.Config) -> Any:
    harness = config.pluginmanager.get_plugin(HARNESS)
    if harness is None:
        from .session.harness import Harness

        harness = Harness(config)
        config.pluginmanager.register(harness, HARNESS)
    return harness


def environment(config: pytest.Config) -> dict[str, Any]:
    """The torch build, backend, devices and stand-ins of this run, as in ``--ranks-json``."""
    return _harness(config).described()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if any(item.get_closest_marker("ranks") for item in session.items):
        _harness(session.config).adopt(session)
    else:
        _unset_the_check(session.config)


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
