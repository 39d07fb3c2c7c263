"""Installed from its wheel, away from the checkout."""

import json
import os
import subprocess
import sys

from .installs import REPO


def files(folder, pattern):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern)}


def test_every_module_patch_and_test_ships(from_a_wheel):
    package = from_a_wheel / "torch_overlay"
    assert files(REPO / "torch_overlay", "*.py").items() <= files(package, "*.py").items()
    assert files(REPO / "test/distributed", "*.py") == files(package / "suite", "*.py")
    native = "testing/sim/native"
    assert files(REPO / "torch_overlay" / native, "*") == files(package / native, "*") != {}
    for pattern in ("*.patch", "fix.toml", "*.py", "*.md"):
        assert files(REPO / "patches", pattern) == files(package / "patches", pattern)


def test_torch_is_not_a_requirement(from_a_wheel):
    (metadata,) = from_a_wheel.glob("torch_overlay-*/METADATA")
    assert "Requires-Dist: pytest" in metadata.read_text()
    assert "Requires-Dist: torch" not in metadata.read_text()


def test_the_installed_command_proves_a_fix(from_a_wheel, real_install, tmp_path):
    command = [sys.executable, from_a_wheel / "bin/torch-overlay", "verify", "tp-frozen-params"]
    done = subprocess.run(
        [*command, "--quick", "--json", "--python", real_install.python],
        env=os.environ | {"PYTHONPATH": str(from_a_wheel)},
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["fixes"][0]["verdict"] == "proven"


def test_a_missing_dependency_is_named(tmp_path):
    command = [sys.executable, "-S", "-m", "torch_overlay", "wheel", "a.whl", "--out", tmp_path]
    done = subprocess.run(command, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 2 and "without --no-deps" in done.stderr
