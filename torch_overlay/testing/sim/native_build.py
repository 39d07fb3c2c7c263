"""Compile the device against the headers of the torch under test, once."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).with_name("native")
_HEADER = "torch/library.h"


class CannotSimulate(Exception):
    """Says what is missing, and what to do about it."""


@dataclass(frozen=True)
class TorchBuild:
    """What the compiler has to know of a torch."""

    package: Path
    prefix: Path  # conda keeps headers and libraries here, not in the package
    version: str
    cxx11_abi: bool

    @classmethod
    def imported(cls) -> TorchBuild:
        import torch

        package = Path(torch._C.__file__).parent
        version = f"{torch.__version__} {torch.version.git_version}"
        return cls(package, _prefix_of(package), version, torch.compiled_with_cxx11_abi())

    def flags(self) -> list[str]:
        places = [self.package, self.prefix]
        headers = [place / "include" for place in places]
        if not any((folder / _HEADER).is_file() for folder in headers):
            raise CannotSimulate(
                f"this torch has no C++ headers: {_HEADER} is in neither {headers[0]} nor"
                f" {headers[1]}. Install a build that has them, as PyPI's and conda-forge's do,"
                " or your distribution's libtorch-dev"
            )
        extensions = (self.package / "utils" / "cpp_extension.py").read_bytes()
        major, minor = re.findall(r"\d+", self.version)[:2]
        return [
            *("-shared", "-fPIC", "-O1", "-w"),
            "-DNDEBUG",  # As in a release build of torch: some of its classes differ without it.
            "-std=c++17" if b"'-std=c++17'" in extensions else "-std=c++20",
            f"-D_GLIBCXX_USE_CXX11_ABI={self.cxx11_abi:d}",
            f"-DSIM_TORCH={int(major) * 100 + int(minor)}",
            *(f"-I{folder}" for folder in headers),
            *(f"-L{place / 'lib'}" for place in places),
            *("-lc10", "-ltorch_cpu"),
        ]

    def fingerprint(self) -> str:
        """A rebuilt torch can keep its version, so its library's size and time count too."""
        libraries = (path.stat() for path in self.package.glob("lib/libtorch_cpu.*"))
        facts = [self, *((status.st_size, status.st_mtime_ns) for status in libraries)]
        facts += [self.flags(), *(path.read_bytes() for path in sorted(SOURCES.iterdir()))]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _prefix_of(package: Path) -> Path:
    """A virtual environment may take its torch from another prefix, which then has the headers."""
    around = package.resolve().parents[3:4]  # PREFIX/lib/pythonX.Y/site-packages/torch
    for prefix in (*around, Path(sys.prefix), Path(sys.base_prefix)):
        if (prefix / "include" / _HEADER).is_file():
            return prefix
    return Path(sys.prefix)


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("TORCH_OVERLAY_CACHE") or base / "torch-overlay").absolute() / "sim"


def library(build: TorchBuild) -> Path:
    """The compiled device."""
    return compiled(SOURCES / "sim.cpp", cache_folder() / build.fingerprint(), build.flags)


def compiled(source: Path, folder: Path, flags: Callable[[], Sequence[str]]) -> Path:
    """Of several processes that want the library, one compiles it and the rest wait."""
    made, finished = folder / f"{source.stem}.so", folder / "finished"
    if _is_whole(made, finished):
        return made
    command = [*_compiler(), str(source), "-o", str(made), *flags()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log").open("a+", errors="replace") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            if not _is_whole(made, finished):
                finished.unlink(missing_ok=True)
                made.unlink(missing_ok=True)  # Another process may have it mapped.
                log.truncate(0)
                if subprocess.run(command, stdout=log, stderr=log).returncode:
                    raise CannotSimulate(
                        f"{command[0]} could not compile the simulated device; see {log.name}."
                        " Install g++ 10 or later, or name another compiler in CXX"
                    )
                finished.write_bytes(_digest(made))
    except OSError as error:
        raise CannotSimulate(
            f"cannot compile the simulated device into {folder}: {error.strerror}."
            " Set TORCH_OVERLAY_CACHE to a folder that you can write"
        ) from None
    return made


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _is_whole(made: Path, finished: Path) -> bool:
    """Loading a library that a full disk or a copy has cut short would kill the process."""
    try:
        return finished.read_bytes() == _digest(made)
    except OSError:
        return False


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    cause = f"CXX names {named[0]}, which is not there" if named else "there is none on PATH"
    raise CannotSimulate(
        f"the simulated device needs a C++ compiler, and {cause}. Install g++"
        " (`apt-get install g++`, or conda's cxx-compiler), or name one in CXX"
    )
