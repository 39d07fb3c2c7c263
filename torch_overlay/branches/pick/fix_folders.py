"""`pick --save-as`: a change as a fix folder, for `apply`, `run` and `wheel`."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from torch_overlay.branches import entries
from torch_overlay.branches.pick import pick_proofs
from torch_overlay.branches.pick.changes import Change, about
from torch_overlay.branches.pick.picks import PickOutcome
from torch_overlay.branches.removal import reasons
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import folders, mailbox, versions
from torch_overlay.system import atomic
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import CommitTree, read_any
from torch_overlay.verify import torch_suite

Files = dict[str, bytes | None]


def place_for(name: str, parents: Sequence[Path]) -> Path:
    """Before anything is picked."""
    if len(parents) != 1:
        raise OverlayError("--save-as needs one folder of fixes", "Name it with --patches DIR.")
    if not folders.NAME.fullmatch(name):
        raise OverlayError(f"{name!r} cannot name a fix", "Use letters, digits, dots and dashes.")
    if (parents[0] / name).exists():
        raise OverlayError(f"{parents[0] / name} exists", "Delete it, or choose another name.")
    return parents[0] / name


def save(
    git: Git, changes: Sequence[Change], outcomes: Sequence[PickOutcome], folder: Path
) -> list[str]:
    """One patch as the change was written, and one for each release. Returns what is left out."""
    commits = {"original": [change.source for change in changes]}
    for outcome in outcomes:
        picked = [change.commit for change in outcome.changes if change.commit]
        if len(picked) == len(changes):  # else the branch had a part, which its release may lack
            commits[versions.minor(outcome.version) or "branch"] = picked
    patches, marks = _patches(git, changes, commits)
    tests, proofs = _tests(git, list(commits.values())[-1])
    description = _description(git, changes, marks, proofs)
    files = {**patches, **tests, "fix.toml": description.encode(errors="replace")}
    atomic.write({folder / name: content for name, content in files.items()})
    left_out = filterfalse(_is_shipped, _sides(git, commits["original"])[1])
    return [path for path in left_out if not path.startswith(("test/", "docs/"))]


def _patches(
    git: Git, changes: Sequence[Change], commits: Mapping[str, list[str]]
) -> tuple[dict[str, bytes], list[str]]:
    """The patch files, and files that a release has if it has the code to be changed."""
    chains = [name for name in commits if _is_a_chain(git, commits[name])]
    if not chains:
        raise OverlayError(
            "other commits change the same files between these, so they make no single patch",
            "Name them oldest first, with --onto a release's branch that has none of them.",
        )
    patches: dict[str, bytes] = {}
    marks: list[str] = []
    for name in chains:
        before, after = _sides(git, commits[name])
        shipped = {path: text for path, text in after.items() if _is_shipped(path)}
        if not shipped:
            continue
        patch = _patch(git, changes, before, shipped)
        if patch not in patches.values():
            patches[f"{name}.patch"] = patch
        mark = next((path for path in shipped if before[path] is not None), None)
        if mark and mark not in marks:
            marks.append(mark)
    if not patches:
        raise OverlayError(
            "the change touches no Python file in torch/, so it cannot be a fix",
            "Leave out --save-as. The branches have been picked onto all the same.",
        )
    return patches, marks


def _is_shipped(path: str) -> bool:
    return path.startswith("torch/") and not path.startswith("torch/csrc/") and path.endswith(".py")


def _is_a_chain(git: Git, commits: Sequence[str]) -> bool:
    """Whether each finds a shipped file as the one before left it."""
    left: Files = {}
    for commit in commits:
        before, after = _sides(git, [commit])
        if any(_is_shipped(p) and left.get(p, text) != text for p, text in before.items()):
            return False
        left |= after
    return True


def _sides(git: Git, commits: Sequence[str]) -> tuple[Files, Files]:
    before: Files = {}
    after: Files = {}
    for commit in commits:
        old, new = entries.sides(git, f"{commit}^", commit)
        before = {path: entries.content(git, entry) for path, entry in old.items()} | before
        after |= {path: entries.content(git, entry) for path, entry in new.items()}
    return before, after


def _patch(git: Git, changes: Sequence[Change], before: Files, after: Files) -> bytes:
    message = "\n\n".join(about(git, change.source, "%B") for change in changes)
    first = changes[0]
    opening = f"From {first.origin or '0' * 40} Mon Sep 17 00:00:00 2001\n"
    opening += about(git, first.source, "From: %an <%ae>%nDate: %aD") + "\n"
    text = mailbox.format_patch(message.encode(errors="replace").decode(), before, after)
    return opening.encode(errors="replace") + text.removeprefix(mailbox.OPENING)


def _tests(git: Git, commits: Sequence[str]) -> tuple[Mapping[str, bytes], list[str]]:
    """The change's own tests are the fix's proofs."""
    files: dict[str, bytes] = {}
    proofs: list[str] = []
    for commit in commits:
        for path, selection in pick_proofs.selections(git, f"{commit}^", commit).items():
            path, read = torch_suite.runnable(path), partial(read_any, CommitTree(git, commit))
            for each, content in torch_suite.with_helpers(read, [path]).items():
                files[f"{torch_suite.FOLDER}/{PurePosixPath(each).name}"] = content
            # One pattern for a test and its parameters, since each pattern has to match.
            named = selection.patterns(f"{torch_suite.FOLDER}/{PurePosixPath(path).name}")[::2]
            proofs += [f"{pattern}*" for pattern in named]
    return files, proofs


def _description(git: Git, changes: Sequence[Change], marks: list[str], proofs: list[str]) -> str:
    def text(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "")

    first = changes[0]
    lines = [f"format = {folders.FORMAT}", f"summary = {text(first.subject)}", "", "[picked]"]
    lines += [f"author = {text(about(git, first.source, '%an <%ae>'))}"]
    lines += [f"commits = {text([change.origin for change in changes if change.origin])}"]
    if number := reasons.pull_request_of(about(git, first.source, "%B")):
        lines += ["", "[upstream]", f"pr = {number}"]
        lines += [f"commit = {text(first.origin)}"] if first.origin else []
    if proofs:
        lines += ["", "[[proof]]", f"tests = {text(list(dict.fromkeys(proofs)))}", "symptom = '.'"]
    for path in marks:
        lines += ["", "[[feature]]", f"path = {text(path)}"]
    return "\n".join(lines) + "\n"
