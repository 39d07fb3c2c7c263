"""Make or reuse an environment with one torch release, and print its interpreter.

Runs on the standard library alone, since it is the first step on a fresh machine.
"""

import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

from devtools import script
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.system.cache import cache_dir
from torch_overlay.system.locks import locked

# The releases that have a CPU build on conda-forge, and the Python to take each with.
CONDA_BUILDS = {
    **dict.fromkeys(("1.12.1", "1.13.1", "2.0.0"), "3.10"),
    **dict.fromkeys(("2.1.2", "2.3.1", "2.4.1", "2.5.1", "2.6.0", "2.7.1", "2.8.0"), "3.11"),
    "2.9.1": "3.11",
    "2.10.0": "3.12",
    "2.12.1": "3.11",
    "2.13.0": "3.11",
    "2.14.1": "3.13",
}
# What some tests train with, and skip without.
LIBRARIES = ("transformers", "accelerate", "lightning", "attrs", "pydantic", "torch_geometric")
# Collecting garbage is 40% of the time of a process that imports torch and does little else.
# scripts/test starts thousands, and sets this variable. Benchmarks and proofs run without it.
QUICK_START = (
    "import atexit, gc, os; os.environ.get('QUICK_PYTHON_START')"
    " and (gc.set_threshold(2_000_000), atexit.register(gc.freeze))\n"
)


def test_tools() -> list[str]:
    """With the bounds that the package itself has."""
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[1] / "setup.cfg")
    required = setup["options"]["install_requires"].split()
    return [each for each in required if each.startswith(("pytest", "expecttest"))]


def build_for(name: str) -> str:
    """The release that `name` means: for `2.0`, the one that has a CPU build."""
    return next((r for r in CONDA_BUILDS if versions.minor(r) == name), versions.resolve(name))


def exists(release: str) -> bool:
    return (_folder(release) / ".ready").exists()


def ensure(release: str, extras: tuple[str, ...] = ()) -> Path:
    folder = _folder(release)
    python = folder / "bin" / "python"
    marks = {package: folder / f".with-{package.replace('/', '_')}" for package in extras}
    if _is_ready(release) and all(mark.exists() for mark in marks.values()):
        return python
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent):
        if not exists(release):
            shutil.rmtree(folder, ignore_errors=True)
            _create(release, folder)
            (folder / ".ready").touch()
        _quick_start_file(release).write_text(QUICK_START)
        if missing := [package for package, mark in marks.items() if not mark.exists()]:
            _pip(python, *missing)
            for package in missing:
                marks[package].touch()
    return python


def remove(release: str) -> None:
    """Delete the environment, and the cached packages that no other one links to."""
    folders = _folder(release).parent
    folders.mkdir(parents=True, exist_ok=True)
    with locked(folders):  # one that is being made has not linked to its packages yet
        shutil.rmtree(_folder(release), ignore_errors=True)
        records = folders.glob("*/conda-meta/*.json")
        in_use = {record.stem for record in records}
        for index in list(_packages().glob("**/info/index.json")):
            if index.parent.parent.name not in in_use:
                shutil.rmtree(index.parent.parent, ignore_errors=True)


def _folder(release: str) -> Path:
    return cache_dir() / "envs" / release


def _is_ready(release: str) -> bool:
    return exists(release) and _quick_start_file(release).exists()


def _quick_start_file(release: str) -> Path:
    return next(_folder(release).glob("lib/python3.*/site-packages")) / "quick-start.pth"


def _packages() -> Path:
    return cache_dir() / "conda" / "pkgs"


def _create(release: str, folder: Path) -> None:
    print(f"making an environment with torch {release} in {folder}", file=sys.stderr)
    numpy = "numpy<2" if versions.numbers(release) < (2, 4) else "numpy"
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    python = folder / "bin" / "python"
    if conda and release in CONDA_BUILDS:
        _run(
            [conda, "create", "-q", "-y", "-p", str(folder), "--override-channels"]
            + ["-c", "conda-forge", f"python={CONDA_BUILDS[release]}", f"pytorch={release}=cpu*"]
            + [numpy, "pip"],
            CONDA_PKGS_DIRS=str(_packages()),
        )
        for archive in [*_packages().glob("**/*.conda"), *_packages().glob("**/*.tar.bz2")]:
            if archive.is_file() and archive.stat().st_nlink == 1:
                archive.unlink()
    else:
        _run([_python_for(release), "-m", "venv", str(folder)])
        _pip(python, f"torch=={release}", numpy)
    _pip(python, *test_tools())


def _python_for(release: str) -> str:
    """Old releases have no wheels for a new Python, so prefer one of their time."""
    if versions.numbers(release) >= (2, 6):
        return sys.executable
    for name in (f"python{CONDA_BUILDS.get(release, '3.11')}", "python3.10"):
        found = shutil.which(name)
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    return sys.executable


def _pip(python: Path, *packages: str) -> None:
    _run([str(python), "-m", "pip", "install", "-q", "--no-cache-dir", *packages])


def _run(command: list[str], **variables: str) -> None:
    done = subprocess.run(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise OverlayError(
            f"this failed: {' '.join(command)}",
            *done.stdout.splitlines()[-15:],
            "Check the release, the network and the free disk, then run it again.",
        )


def main() -> int:
    parser = script.parser("env", __doc__.splitlines()[0])
    parser.add_argument("release", help="such as 2.10 or 2.5.1")
    parser.add_argument(
        "--with", dest="extras", action="append", default=[], metavar="PACKAGE", help="add from pip"
    )
    parser.add_argument("--with-test-libraries", action="store_true", help=", ".join(LIBRARIES))
    parser.add_argument("--remove", action="store_true", help="delete the environment instead")
    args = parser.parse_args()
    release = build_for(args.release)
    if args.remove:
        remove(release)
    else:
        print(ensure(release, (*args.extras, *LIBRARIES * args.with_test_libraries)))
    return 0


if __name__ == "__main__":
    script.run(main)
