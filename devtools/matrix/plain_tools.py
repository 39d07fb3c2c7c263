"""The check that git and `patch` alone put each patch file on, and give what `apply` gives."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from devtools.matrix import source_check
from torch_overlay.patchset import folders, mailbox, notes
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import plan
from torch_overlay.planning.plan import Step
from torch_overlay.planning.trees import Changes, RememberedTree
from torch_overlay.system.git import Git

Given = TypeVar("Given")
Outcome = subprocess.CompletedProcess[bytes]


def problems_on(
    release: str, catalog: Catalog, chosen: Sequence[Fix], tried: set[object]
) -> Iterator[str]:
    """`tried` holds each file with the contents that it has been put on, and gains more."""
    stock = RememberedTree(source_check.stock(release))
    for fix in chosen:
        whole = plan.make(stock, catalog, [fix]).steps
        steps = [step for step in whole if step.fix is fix]
        serving = files_for(fix, release)
        if len(serving) != bool(steps):
            state = "needed" if steps else "not needed"
            yield f"{fix.name} is {state}, and {len(serving)} of its files say they serve it"
            continue
        if steps and len(whole) > len(steps):
            yield from _after_its_prerequisites(release, whole, tried)
        before, after = _sides(steps)
        case = (*serving, *before.items(), *after.items())
        if not serving or case in tried:
            continue
        tools = {"git apply": _git_apply, "patch": _patch}
        if serving[0] not in tried:  # the mail around the diffs is the same on each release
            tools["git am"] = _git_am
        tried.update((case, serving[0]))
        for name, tool in tools.items():
            if problem := _problem(tool, serving[0], before, after):
                yield f"`{name}` of {fix.name}/{serving[0].name} {problem}"


def _after_its_prerequisites(
    release: str, steps: Sequence[Step], tried: set[object]
) -> Iterator[str]:
    """Git must put those on too, one after the other."""
    fixes = {step.fix.name: step.fix for step in steps}
    files = [file for fix in fixes.values() for file in files_for(fix, release)]
    before, after = _sides(steps)
    case = (*files, *before.items())
    if case not in tried:
        tried.add(case)
        if problem := _problem(_git_apply_each, files, before, after):
            yield f"`git apply` of {', '.join(fixes)} in turn {problem}"


def files_for(fix: Fix, release: str) -> list[Path]:
    found = []
    for path in folders.patch_files(fix.folder) if fix.folder else ():
        served = notes.releases_in(path.read_bytes())
        if served and release in served:
            found.append(path)
    return found


def _sides(steps: Sequence[Step]) -> tuple[Changes, Changes]:
    """The files that the fix changes: with what it requires, and then with the fix too."""
    before: dict[str, bytes | None] = {}
    after: dict[str, bytes | None] = {}
    for step in steps:
        before = {**step.before, **before}
        after |= step.after
    return before, after


def _problem(
    tool: Callable[[Path, Given], Outcome], file: Given, before: Changes, after: Changes
) -> str:
    with tempfile.TemporaryDirectory(prefix="plain-tools-") as name:
        root = Path(name)
        for path, content in before.items():
            if content is not None:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_bytes(content)
        done = tool(root, file)
        if done.returncode:
            return f"fails: {' '.join((done.stderr or done.stdout).decode().split())}"
        made = {}
        for found in filter(Path.is_file, root.glob("torch/**/*")):
            made[found.relative_to(root).as_posix()] = found.read_bytes()
    for path in sorted({*made, *after}):
        if made.get(path) != after.get(path):
            return f"does not leave {path} as `apply` does"
    return ""


def _git(root: Path) -> Git:
    alone = {"GIT_CEILING_DIRECTORIES": str(root.parent), "GIT_CONFIG_GLOBAL": os.devnull}
    return Git(root, variables=alone, settings=mailbox.IDENTITY)


def _git_apply(root: Path, file: Path) -> Outcome:
    return _git(root).attempt("apply", file)


def _git_apply_each(root: Path, files: Sequence[Path]) -> Outcome:
    for file in files:
        if (done := _git_apply(root, file)).returncode:
            break
    return done


def _git_am(root: Path, file: Path) -> Outcome:
    git = _git(root)
    git.run("init", "-q", "--template=")
    git.run("add", "--all")
    git.run("commit", "-q", "--allow-empty", "-m", "Before")
    return git.attempt("am", file)


def _patch(root: Path, file: Path) -> Outcome:
    command = ["patch", "-p1", "--fuzz=0", "--force", "--no-backup-if-mismatch", "--input"]
    return subprocess.run([*command, file], cwd=root, capture_output=True)
