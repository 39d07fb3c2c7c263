"""Runs pytest in the target's interpreter. Its argument is a JSON file of settings.

torch is imported once, and each session is a fork: see Note [Templates] in `template_chain`.
Each pass of a session over its tests is a fork again, which imports the test files anew.
"""

from __future__ import annotations

import functools
import hashlib
import importlib
import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from typing import Any

OFF_THE_VIEW = "not the code to be tested"
# Passes after the second start only while the repeats have taken less than this.
_PATIENCE = 20  # seconds
# No view changes these. They come before torch, so that all sessions share them.
_OUR_MODULES = (
    "torch_overlay.patchset.fixes",
    "torch_overlay.testing.session.hooks",
    "torch_overlay.testing.session.records",
    "torch_overlay.testing.torch_tests.adoption",
)
_TORCHS_LIBRARIES = ("sympy", "fsspec")
# The spec of each module that was found right. Ranks inherit it, and check only later imports.
_checked: dict[str, Any] = {}


def stray_code(settings: dict[str, Any]) -> str:
    """What this process has imported that it should not have. Empty if all is well."""
    found = os.path.realpath(sys.modules["torch"].__path__[0])
    if found != settings["package"]:
        return f"{OFF_THE_VIEW}: the torch in {found} was imported"
    for name, (path, digest) in settings["digests"].items():
        spec: Any = getattr(sys.modules.get(name), "__spec__", None)
        if not spec or spec is _checked.get(name):
            continue
        if hashlib.sha256(spec.loader.get_data(spec.origin)).hexdigest() != digest:
            return f"{OFF_THE_VIEW}: {path} was imported past the patched view"
        _checked[name] = spec
    return ""


def _result_file(settings: dict[str, Any], number: int) -> str:
    return os.path.join(settings["folder"], f"result-{number}.json")


def _spare_the_seconded(settings: dict[str, Any]) -> bool:
    """After the first pass. Returns whether any test is left to repeat."""
    from torch_overlay.patchset.fixes import selects

    with open(_result_file(settings, 0), encoding="utf-8") as file:
        tests = json.load(file)["tests"]
    passed = {test for test, entry in tests.items() if entry["outcome"] == "passed"}
    done = passed.intersection(settings["seconded"])
    settings["spared"] += done
    return any(selects(settings["passes"][1][0], test) for test in tests.keys() - done)


def _seed_afresh() -> None:
    """As a new interpreter would, so that a test which depends on chance shows as flaky."""
    sys.modules["torch"].default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _run_pass(settings: dict[str, Any], number: int, news: int) -> None:
    import pytest

    from torch_overlay.patchset.fixes import selects
    from torch_overlay.testing.ranks.forks import flush_output

    os.close(news)  # Its closing tells that the session has ended.
    _seed_afresh()
    patterns, paths = settings["passes"][number]
    spared = set(settings["spared"])
    shard, shards = settings["shard"]

    class Selection:
        def pytest_collectstart(self, collector: Any) -> None:
            # Two fixes may name a test file alike, and `my-fix` is no name for a package.
            other = getattr(sys.modules.get(collector.path.stem), "__file__", None) or ""
            is_another = other.startswith(os.getcwd()) and other != str(collector.path)
            if isinstance(collector, pytest.Module) and is_another:
                del sys.modules[collector.path.stem]

        def pytest_collection_modifyitems(self, items: list[Any]) -> None:
            # By name alone, since another pass or a later call may collect other tests beside it.
            items[:] = [
                item
                for item in items
                if selects(patterns, item.nodeid)
                and item.nodeid not in spared
                and hashlib.sha256(ascii(item.nodeid).encode()).digest()[0] % shards == shard
            ]

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self) -> Any:  # in each rank, too
            try:
                return (yield)
            finally:
                if problem := stray_code(settings):
                    raise RuntimeError(problem)

    result = f"--ranks-json={_result_file(settings, number)}"
    code = pytest.main([*settings["options"], result, *paths], plugins=[Selection()])
    flush_output()
    os._exit(code)


def _keep_bytecode_in(folder: str) -> None:
    """Each view would otherwise compile pytest and the tests anew. The target gets nothing."""
    write = SourceFileLoader.set_data

    def write_if_ours(loader: SourceFileLoader, path: str, data: Any, **options: Any) -> None:
        if os.path.realpath(path).startswith(folder + os.sep):
            write(loader, path, data, **options)

    SourceFileLoader.set_data = write_if_ours  # type: ignore[method-assign,assignment]
    sys.dont_write_bytecode = False


def _import_tools() -> None:
    from torch_overlay.testing.session import internals

    internals.import_builtin_plugins()
    for name in _OUR_MODULES:
        importlib.import_module(name)
    for name in _TORCHS_LIBRARIES:
        with suppress(ImportError):
            importlib.import_module(name)


def _run_passes(settings: dict[str, Any], news: int) -> int:
    from torch_overlay.system import process_trees
    from torch_overlay.testing.ranks import forks

    deadline = 0.0
    for number in range(len(settings["passes"])):
        if number == 1:
            if not _spare_the_seconded(settings):
                break
            deadline = time.monotonic() + _PATIENCE
        elif number and time.monotonic() > deadline:
            break
        child = forks.fork(functools.partial(_run_pass, settings, number, news))
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the child gets it too, and ends
        code = process_trees.reap(child)
        signal.signal(signal.SIGINT, previous)
        if code not in (0, 1, 5):  # passed, failed, or had nothing to run
            return code
    return 0


def main() -> str:
    if sys.version_info[:2] < (3, 10):  # noqa: UP036 - this runs in the target
        return f"the suite needs Python 3.10 or later, and this is {sys.version.split()[0]}"
    if "torch" in sys.modules:
        return (
            f"{OFF_THE_VIEW}: a .pth file or sitecustomize imports torch as Python starts, "
            "before the tests can set it up. Move that file aside while `verify` runs"
        )
    with open(sys.argv[1], encoding="utf-8") as file:
        settings = json.load(file)
    sys.path.append(settings["spares"])
    # `verify` stops a session with SIGINT, which a shell's background jobs inherit as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _keep_bytecode_in(os.path.realpath(settings["scratch"]))
    from torch_overlay.system import process_trees
    from torch_overlay.testing.devices import fork_safety
    from torch_overlay.testing.ranks import forks, warmup
    from torch_overlay.verify.template_chain import Chain

    process_trees.hold_lifeline(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    fork_safety.Shield()
    chain = Chain(socket.socket(fileno=settings["requests"]), settings["view"], settings["pauses"])
    sys.meta_path.insert(0, chain)
    with forks.imports_for_good():
        _import_tools()
        importlib.import_module("torch")
        if not chain.request:  # Most sessions are still to be forked from this process.
            warmup.use_huge_pages()
        from torch_overlay.testing import releases, twins  # noqa: F401 - for all passes
        from torch_overlay.testing.standins import standin

        releases.preload()
        chain.finish()
        standin.needed("cpu")  # It asks gloo once, for all passes.
    if problem := stray_code(chain.request):
        return problem
    os.write(chain.news, b"%d\n" % _run_passes(chain.request, chain.news))
    process_trees.remove_openmp_file(os.getpid())
    os._exit(0)  # An orderly exit, with torch loaded, takes a third of a second.


if __name__ == "__main__":
    sys.exit(main())
