"""`test`: pytest on our suite, in an interpreter that has neither."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from torch_overlay.patchset.catalog import Catalog
from torch_overlay.system import handover
from torch_overlay.targets.target import Viewed
from torch_overlay.targets.view import views
from torch_overlay.verify import loans, torch_suite

# The working folder is taken off the path: in a checkout, it would hide the installed torch.
_START = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)];"
    "import pytest; sys.exit(pytest.console_main())"
)


def run(viewed: Viewed, catalog: Catalog, arguments: Sequence[str]) -> int:
    """Returns pytest's exit status."""
    with TemporaryDirectory(prefix="torch-overlay-") as name:
        folder = Path(name)
        loan = loans.lend(catalog, folder, more=("xdist", "execnet"))
        view = views.create(viewed.torch.root, viewed.changes, folder / "views")
        variables = views.environment(view, loans.variables(loan, os.environ))
        command = [str(viewed.torch.python), "-B", "-c", _START, str(loan.spares)]
        command += ["-p", "torch_overlay.testing.plugin", "-p", "xdist.plugin"]
        command += ["-p", "no:cacheprovider", f"--torch-tests-in={torch_suite.FOLDER}"]
        command += ["-c", str(loan.suite / "pytest.ini"), *_with_paths(arguments, loan.suite)]
        return handover.wait_for(command, variables | {"PYTHONDONTWRITEBYTECODE": "1"})


def _with_paths(arguments: Sequence[str], suite: Path) -> list[str]:
    """A test is named as in the suite or as in a clone. With none named, all of them run."""
    words, is_named = [], False
    for previous, word in zip(["", *arguments], arguments, strict=False):
        name = (word + "/").removeprefix("test/distributed/").rstrip("/")
        is_value = word.startswith("-") or previous in ("-k", "-m")
        is_ours = not is_value and word and (suite / name.partition("::")[0]).exists()
        is_ours = is_ours and not os.path.isabs(word) and ".." not in word
        is_named |= bool(is_ours) or (not is_value and word.partition("::")[0].endswith(".py"))
        words.append(str(suite / name) if is_ours else word)
    return words if is_named else [str(suite), *words]
