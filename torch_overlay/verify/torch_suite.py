"""Which of PyTorch's own tests to run, with the files that they need."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.fixes import selects
from torch_overlay.planning.trees import FolderTree
from torch_overlay.targets.target import Layer

FOLDER = "torch_tests"  # in a fix's folder, for tests in PyTorch's style
MIXIN = "torch/testing/_internal/distributed/distributed_test.py"
SHIPPED = "test_shipped_ddp.py"  # makes a test class of the mixin
_SHIPPED_SOURCE = Path(__file__).parents[1] / "testing" / "torch_tests" / "shipped_ddp.py"
# Where PyTorch keeps the tests of the modules that match, under test/distributed.
_TESTS_OF = {
    "_fully_shard/|_composable/fsdp/": ("_composable/fsdp/test_*.py",),
    r"distributed/fsdp/\w+\.py": ("fsdp/test_*.py",),
    "nn/parallel/": ("test_c10d_common.py", "test_c10d_gloo.py"),
    "_composable/replicate": ("_composable/test_replicate*.py",),
    "distributed/checkpoint/": ("checkpoint/test_*.py",),
    r"distributed/utils\.py": ("fsdp/test_utils.py",),
}

Read = Callable[[str], bytes | None]


def runnable(path: str) -> str:
    return SHIPPED if path == MIXIN else path


def with_helpers(read: Read, paths: Iterable[str]) -> dict[str, bytes]:
    """The files, and the modules beside them that they import."""
    files: dict[str, bytes] = {}
    waiting = list(paths)
    while waiting:
        path = waiting.pop()
        content = _SHIPPED_SOURCE.read_bytes() if path == SHIPPED else read(path)
        if content is not None and path not in files:
            files[path] = content
            names = set(re.findall(rb"(?m)^\s*(?:from|import) +(\w+)", content))
            beside = (PurePosixPath(path).with_name(f"{name.decode()}.py") for name in names)
            waiting += map(str, beside) if path != SHIPPED else ()
    return files


def named(paths: Sequence[Path]) -> tuple[list[str], dict[str, bytes]]:
    """The test files among the user's files and folders, and all that they need."""
    found: list[Path] = []
    for path in (path.resolve() for path in paths):
        inside = sorted(path.rglob("test_*.py")) if path.is_dir() else [path]
        if not inside or not inside[0].is_file() or inside[0].suffix != ".py":
            raise OverlayError(
                f"--torch-tests: {path} is no test file, nor a folder with one",
                "Name files such as test/distributed/fsdp/test_fsdp_core.py. Fixes go before it.",
            )
        found += inside
    top = next(each for each in found[0].parents if all(f.is_relative_to(each) for f in found))
    tests = list(dict.fromkeys(file.relative_to(top).as_posix() for file in found))
    return tests, with_helpers(FolderTree(top).read, tests)


def usual(layer: Layer | None, changed: Iterable[str]) -> tuple[list[str], dict[str, bytes]]:
    """The shipped DDP tests and, for a checkout, its own tests of the changed modules."""
    listed = "\n".join(changed)
    patterns = []
    for modules, their_tests in _TESTS_OF.items():
        if re.search(modules, listed):
            patterns += [f"test/distributed/{pattern}" for pattern in their_tests]
    tests = [SHIPPED]
    if layer:
        tests += [path for path in layer.paths if selects(patterns, path)]
    files = with_helpers(layer.read if layer else lambda path: None, tests)
    return [path for path in tests if path in files], files
