"""Starts pytest in the target's interpreter. Arguments: a JSON file of settings, then pytest's.

torch is imported once. Each pass over the tests is a fork that imports the test files anew.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import signal
import sys
import time
from importlib.machinery import SourceFileLoader
from typing import Any

OFF_THE_VIEW = "not the code to be tested"
# Passes after the second start only while the repeats have taken less than this.
_PATIENCE = 20  # seconds


def stray_code(settings: dict[str, Any]) -> str:
    """What this process has imported that it should not have. Empty if all is well."""
    found = os.path.realpath(sys.modules["torch"].__path__[0])
    if found != settings["package"]:
        return f"{OFF_THE_VIEW}: the torch in {found} was imported"
    for path, digest in settings["digests"].items():
        module = sys.modules.get(path[:-3].replace("/__init__", "").replace("/", "."))
        spec: Any = getattr(module, "__spec__", None)
        if spec and hashlib.sha256(spec.loader.get_data(spec.origin)).hexdigest() != digest:
            return f"{OFF_THE_VIEW}: {path} was imported past the patched view"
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


def _run_pass(settings: dict[str, Any], number: int) -> None:
    import pytest

    from torch_overlay.patchset.fixes import selects
    from torch_overlay.testing.ranks.forks import flush_output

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
            # By name, so that a test is in the same shard on every pass.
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
    code = pytest.main([*sys.argv[2:], result, *paths], plugins=[Selection()])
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


def main() -> int | str:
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
    _keep_bytecode_in(os.path.realpath(os.path.dirname(settings["folder"])))
    from torch_overlay.system import process_trees
    from torch_overlay.testing.devices import fork_safety
    from torch_overlay.testing.ranks import forks

    process_trees.hold_lifeline(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    fork_safety.Shield()
    with forks.imports_for_good():
        from torch_overlay.testing import releases
        from torch_overlay.testing.standins import standin

        releases.preload()
        standin.needed("cpu")  # It asks gloo once, for all passes.
    if problem := stray_code(settings):
        return problem
    deadline = 0.0
    for number in range(len(settings["passes"])):
        if number == 1:
            if not _spare_the_seconded(settings):
                break
            deadline = time.monotonic() + _PATIENCE
        elif number and time.monotonic() > deadline:
            break
        child = forks.fork(functools.partial(_run_pass, settings, number))
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the child gets it too, and ends
        code = process_trees.reap(child)
        signal.signal(signal.SIGINT, previous)
        if code not in (0, 1, 5):  # passed, failed, or had nothing to run
            return code
    process_trees.remove_openmp_file(os.getpid())
    os._exit(0)  # An orderly exit, with torch loaded, takes a third of a second.


if __name__ == "__main__":
    sys.exit(main())
