"""Every use of pytest's private parts, so that a new pytest can break only this file."""

from __future__ import annotations

import copy
import importlib
import inspect
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

# Function-scoped, but made before the fork so that all ranks see one folder.
SHARED_FOLDERS = ("tmp_path", "tmpdir")


def import_builtin_plugins() -> None:
    """For a process that will fork many runs of pytest."""
    from _pytest.config import default_plugins

    for name in default_plugins:
        importlib.import_module(f"_pytest.{name}")


def set_up_shared_fixtures(item: pytest.Function) -> None:
    """Set up, in the parent, the fixtures that outlive a test, and its temporary folder."""
    if isinstance(item.instance, unittest.TestCase):
        vars(item)["_explicit_tearDown"] = None  # Its teardown() reads what its setup() sets.
    definitions = item._fixtureinfo.name2fixturedefs
    for name in item.fixturenames:
        if not definitions.get(name):
            continue  # The ranks report it as missing.
        definition = definitions[name][-1]
        builtin = definition.func.__module__.startswith("_pytest.")
        if definition.scope != "function" or (name in SHARED_FOLDERS and builtin):
            value = item._request.getfixturevalue(name)
            if isinstance(value, pytest.TempPathFactory):
                value.getbasetemp()  # Made on first use, which empties a --basetemp folder.


def detach_from_parent(item: pytest.Function) -> None:
    """In a rank: let go of the parent's reporters, capture and finalizers."""
    from _pytest.capture import MultiCapture

    del item.setup, item.runtest  # See RankedTest.take_over.
    for finalizers, _ in item.session._setupstate.stack.values():
        finalizers.clear()
    for name in ("pytest_runtest_logreport", "pytest_exception_interact"):
        hook = getattr(item.config.hook, name)
        for implementation in hook.get_hookimpls():
            hook._remove_plugin(implementation.plugin)
    capture = item.config.pluginmanager.get_plugin("capturemanager")
    if capture is not None:
        # Kept alive, since collecting it would close descriptors that are still in use.
        capture.inherited = capture._global_capturing
        capture._global_capturing = MultiCapture(None, None, None)
        capture._global_capturing.start_capturing()
    item._report_sections.clear()


def tear_down(session: pytest.Session, keep_for: pytest.Item | None = None) -> None:
    """Run the finalizers of all that ``keep_for`` does not need."""
    session._setupstate.teardown_exact(keep_for)


def take_sections(item: pytest.Item) -> list[tuple[str, str]]:
    """Remove and return what plugins captured for the test, such as its log, by kind."""
    sections = [(kind, text) for _, kind, text in item._report_sections]
    item._report_sections.clear()
    return sections


def serialise(report: pytest.TestReport) -> dict[str, Any]:
    """The part of a rank's report that the parent uses, without what other plugins hung on it."""
    data = report._to_json()
    names = ("nodeid", "location", "outcome", "longrepr", "when", "wasxfail")
    return {name: data[name] for name in names if name in data} | {"keywords": {}}


def deserialise(data: dict[str, Any]) -> pytest.TestReport:
    return pytest.TestReport._from_json(copy.deepcopy(data))


def crash_message(report: Any) -> str:
    """The exception's type and message in a failed report, or else its whole text."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is None:
        return str(report.longrepr)
    # pytest drops the type from a plain assert.
    return ("AssertionError: " if crash.message.startswith("assert ") else "") + crash.message


def rewrite_asserts(tree: Any, source: bytes, path: str) -> None:
    """Make the module's failed asserts show their values."""
    from _pytest.assertion import rewrite

    rewrite.rewrite_asserts(tree, source, path)


def is_async(function: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def join_accounts(
    accounts: Sequence[tuple[str, object]], message: str, location: tuple[str, int | None, str]
) -> Any:
    """Make one ``longrepr`` of several, each under its title, in a form that xdist can send."""
    from _pytest._code import code

    def text(*lines: str) -> code.ReprTraceback:
        entry = code.ReprEntryNative([f"{line}\n" for line in lines])
        return code.ReprTraceback([entry], None, "native")

    chain: list[Any] = []
    for title, account in accounts:
        heading = f"[{title}]"
        if isinstance(account, code.ExceptionChainRepr):
            chain += [(text(heading), None, None), *account.chain]
        else:
            chain.append((text(heading, "", str(account)), None, None))
        if account is not accounts[-1][1]:
            chain.append((text(""), None, None))
    crash = getattr(accounts[0][1], "reprcrash", None) or code.ReprFileLocation(
        location[0], (location[1] or 0) + 1, message
    )
    # The short summary quotes the last link of a chain.
    return code.ExceptionChainRepr([*chain, (text(), crash, None)])


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    from _pytest.junitxml import xml_key

    if xml_key in config.stash:
        config.stash[xml_key].add_global_property(name, value)


def get_tmp_path(item: pytest.Function) -> Path | None:
    definition = item._request._fixture_defs.get("tmp_path")
    return definition.cached_result[0] if definition and definition.cached_result else None


def set_tmp_path(item: pytest.Function, path: Path) -> None:
    for name in SHARED_FOLDERS:
        definition: Any = item._request._fixture_defs.get(name)
        if definition and definition.cached_result:
            old, *rest = definition.cached_result
            definition.cached_result = (type(old)(path), *rest)


def unregister(config: pytest.Config, *names: str) -> None:
    for name in names:
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)


def swap_terminal(config: pytest.Config, file: Any) -> object:
    """Send pytest's terminal output to ``file``, and return where it went before."""
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return None
    writer = config.get_terminal_writer()
    previous, writer._file = writer._file, file
    return previous


def stop_writing_reports(config: pytest.Config) -> None:
    """Leave the JUnit file, the cache and a --basetemp folder to another process."""
    from _pytest.junitxml import xml_key

    if xml_key in config.stash:
        config.pluginmanager.unregister(config.stash[xml_key])
        del config.stash[xml_key]
    unregister(config, "lfplugin", "nfplugin", "stepwiseplugin")
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._given_basetemp = None
