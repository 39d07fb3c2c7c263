"""Lends pytest, this package and the suite to an interpreter, installing nothing into it."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import fork_checks, woven
from torch_overlay.patchset.catalog import Catalog, is_shipped
from torch_overlay.patchset.fixes import Fix
from torch_overlay.patchset.locations import SUITE

# Ours win over the target's, so that an old pytest or a plugin there cannot change a verdict.
_TOOLS = ("pytest", "_pytest", "pluggy", "iniconfig", "torch_overlay")
_FOR_TORCHS_HELPERS = "expecttest"  # the suite itself runs without it
# The target's win over ours, since its torch may depend on their versions.
_SPARES = ("py", "packaging", "pygments", "typing_extensions", "exceptiongroup", "tomli")
# Settings of the caller's own test run or launcher, which would change what the suite does.
_FOREIGN = re.compile(
    r"PYTEST_|EXPECTTEST_|TORCHELASTIC_|PYTHONOPTIMIZE$|PYTHONWARNINGS$|TORCH_ALLOW_TF32_"
)
_NOT_TESTS = shutil.ignore_patterns("__pycache__", ".*", "*.patch", "*.diff")


@dataclass(frozen=True)
class Loan:
    tools: Path  # for the front of sys.path
    spares: Path  # for its end
    suite: Path  # a copy, with the tests of users' own fixes in folders named after them
    own_tests: tuple[Path, ...]


def lend(catalog: Catalog, folder: Path, more: tuple[str, ...] = ()) -> Loan:
    for kind, names in (("tools", (*_TOOLS, _FOR_TORCHS_HELPERS, *more)), ("spares", _SPARES)):
        (folder / kind).mkdir()
        for name in names:
            spec = find_spec(name)
            if spec and spec.origin:
                origin = Path(spec.origin).absolute()
                source = origin.parent if spec.submodule_search_locations else origin
                if source.is_dir() and name != "torch_overlay":  # which finds patches/ beside it
                    _copy(source, folder / kind / source.name)  # so that bytecode can be kept
                else:
                    (folder / kind / source.name).symlink_to(source)
            elif kind == "tools" and name != _FOR_TORCHS_HELPERS:
                raise OverlayError(
                    f"`verify` needs {name}, which is not installed beside torch-overlay",
                    "Install torch-overlay with its dependencies.",
                )
    suite = folder / "suite"
    _copy(SUITE, suite)
    (suite / "pytest.ini").write_text("[pytest]\n")
    own_tests = []
    for fix in catalog.fixes:
        if fix.folder and not is_shipped(fix) and _has_tests(fix.folder):
            own_tests.append(suite / fix.name)
            _copy(fix.folder, suite / fix.name)
            _leave_out_fork_check(fix, suite)
            (suite / fix.name / "__init__.py").touch()  # two fixes may name a test file alike
    return Loan(folder / "tools", folder / "spares", suite, tuple(own_tests))


def variables(loan: Loan, base: Mapping[str, str]) -> dict[str, str]:
    """The environment in which to run the lent tests."""
    kept = {name: value for name, value in base.items() if not _FOREIGN.match(name)}
    inherited = filter(None, kept.get("PYTHONPATH", "").split(os.pathsep))
    path = [loan.tools, *loan.own_tests, *map(os.path.abspath, inherited)]
    lent = {"PYTHONPATH": os.pathsep.join(map(str, path)), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return kept | lent


def _has_tests(folder: Path) -> bool:
    return any(not path.is_relative_to(folder / woven.MODULES) for path in folder.rglob("*.py"))


def _leave_out_fork_check(fix: Fix, suite: Path) -> None:
    """It is written for PyTorch's test runner, and joins the suite only if fix.toml names it."""
    if file := fork_checks.file_of(fix):
        name = f"{fix.name}/{file.name}"
        if not any(test.startswith(name) for test in (*fix.proof_tests, *fix.guards)):
            (suite / name).unlink()


def _copy(source: Path, copy: Path) -> None:
    """Without the modes, which on a read-only install would make the copy read-only too."""
    shutil.copytree(
        source, copy, ignore=_NOT_TESTS, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    for folder in (copy, *(path for path in copy.rglob("*") if path.is_dir())):
        folder.chmod(0o755)
