"""Puts changes into a work tree, and commits them as the user would."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.patchset.mailbox import AUTHOR
from torch_overlay.planning.trees import Changes, FolderTree
from torch_overlay.system import atomic
from torch_overlay.system.git import Git

# Our commands must not start a repack in the background, nor stumble over line ends.
SETTINGS = {"gc.auto": "0", "maintenance.auto": "false", "core.safecrlf": "false"}
NO_HOOKS = {"core.hooksPath": os.devnull}


def with_local_line_ends(root: Path, changes: Changes) -> dict[str, bytes | None]:
    """CRLF where the file on disk has it; a new file follows the package."""
    disk = FolderTree(root)
    converted = {}
    for path, content in changes.items():
        model = disk.read(path) or disk.read("torch/__init__.py")
        converted[path] = with_line_ends_of(model, content)
    return converted


def with_line_ends_of(model: bytes | None, content: bytes | None) -> bytes | None:
    if model and content and 0 < model.count(b"\r\n") == model.count(b"\n"):
        return content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    return content


def write(root: Path, changes: Changes) -> None:
    atomic.write({root / path: content for path, content in changes.items()})
    for path in (path for path, content in changes.items() if content is None):
        with suppress(OSError):  # not empty
            os.removedirs((root / path).parent)


def stage(git: Git, changes: Changes) -> None:
    if not changes:
        return
    write(git.folder, with_local_line_ends(git.folder, changes))
    git.run("update-index", "--add", "--remove", "--", *changes)


def author_of(fix: Fix, variant: Variant) -> str:
    """A fix that was picked, or is the user's own, keeps its author. Empty for any other."""
    named = variant.author if fix.own and variant.author != AUTHOR else ""
    return named or (fix.picked.author if fix.picked else "")


def user_of(git: Git) -> str:
    """Whom git would name as a commit's author, as `Name <address>`. Empty if nobody."""
    person, bracket, _ = (git.answer("var", "GIT_AUTHOR_IDENT") or "").rpartition(">")
    return person + bracket


def as_author_of(fix: Fix, variant: Variant, git: Git) -> Git:
    name, _, address = author_of(fix, variant).rpartition("<")
    name, address = name.strip(' "'), address.rstrip(">")
    author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": address} if name else {}
    return replace(git, variables={**git.variables, **author})


def commit(git: Git, name: str, message: str, only: Iterable[str] = ()) -> None:
    """With the user's identity, hooks and signing. `only` leaves other staged files staged."""
    done = git.attempt(
        "commit", "-q", "--cleanup=whitespace", "-F", "-", "--", *only, stdin=message.encode()
    )
    if done.returncode:
        raise OverlayError(
            f"git refused the commit of {name}: a commit hook or signing failed",
            *(done.stdout + done.stderr).decode(errors="replace").splitlines()[-20:],
            "Nothing is lost. Mend that and run the command again, or skip hooks with --no-hooks.",
        )


def commit_or_reset(git: Git, name: str, message: str) -> None:
    """For a work tree of ours, which must be fit to continue if the commit is refused."""
    try:
        commit(git, name, message)
    except OverlayError:
        git.attempt("reset", "-q", "--hard")
        raise
