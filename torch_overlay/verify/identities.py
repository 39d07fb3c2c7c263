"""Tells whether a logbook's results still hold for this call of `verify`."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch_overlay.patchset.catalog import is_shipped
from torch_overlay.system import cache
from torch_overlay.targets.install.transaction import digest
from torch_overlay.verify.logbook import digest_of
from torch_overlay.verify.prove import Proof

_HARNESS = Path(__file__).parents[1] / "testing"


def usual_logbook(proof: Proof, gpus: Sequence[str]) -> Path:
    name = digest_of([_of_the_command(proof, gpus), _own_folders(proof)])
    return cache.cache_dir() / "logbooks" / f"{name}.json"


def of(proof: Proof, suite: Path, gpus: Sequence[str], outputs: Sequence[Path]) -> str:
    """Changes with anything that could change a test's outcome, a view's own files aside.

    `suite` has a copy of the folder of each of the user's fixes, in which `outputs` may be.
    """
    files: list[tuple[str, object]] = []
    originals = _own_folders(proof)
    for file in _files_in(suite):
        top, *rest = file.relative_to(suite).parts
        if top not in originals or not _is_output(originals[top].joinpath(*rest), outputs):
            files.append((str(file.relative_to(suite)), _content(file)))
    for folder in (_HARNESS, *(fix.folder for fix in proof.subject.catalog.fixes if fix.folder)):
        files += [(file.name, _content(file)) for file in sorted(folder.rglob("*.py"))]
    for file in _files_in(proof.subject.torch.path):
        # The libraries of a GPU build would take too long to read.
        files.append((file.name, _content(file) if file.suffix == ".py" else file.stat().st_size))
    return digest_of([_of_the_command(proof, gpus), files])


def _of_the_command(proof: Proof, gpus: Sequence[str]) -> str:
    options = replace(proof.settings, jobs=None, quick=False, each=False)
    return digest_of([proof.subject.torch.path, options, gpus])


def _own_folders(proof: Proof) -> dict[str, Path]:
    fixes = proof.subject.catalog.fixes
    return {fix.name: fix.folder.resolve() for fix in fixes if fix.folder and not is_shipped(fix)}


def _is_output(file: Path, outputs: Sequence[Path]) -> bool:
    """Of this call, or of an earlier job of Slurm's."""
    for output in (*outputs, Path("/dev/stdout"), Path("/dev/stderr")):
        with suppress(OSError):
            if file.samefile(output):
                return True
    return file.match("slurm-*.out")


def _content(file: Path) -> str | None:
    return digest(file.read_bytes())


def _files_in(folder: Path) -> list[Path]:
    """Unlike `Path.rglob`, it enters linked folders."""
    paths = (folder / name for name in glob.iglob("**", root_dir=folder, recursive=True))
    return sorted(path for path in paths if path.suffix != ".pyc" and path.is_file())
