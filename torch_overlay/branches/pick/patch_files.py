"""Turns a patch file, as GitHub or `git format-patch` writes it, into commits on no branch.

A three-way merge needs each file as it was before the change. That is the blob that the patch
names, if the repository has it. Otherwise `bases` finds one.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from torch_overlay.authoring.drifted_files import Sides
from torch_overlay.branches import bases, entries, moves
from torch_overlay.branches.entries import Entries, Entry
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import folders, patch_parser
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.repository import Repository

_HINT = "Download the commit's or the pull request's address with `.patch` added to it."


def as_commits(
    repository: Repository, path: Path, tips: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each commit of the file, and the id that the file gives it."""
    text = patch_parser.normalised(folders.read_file(path, _HINT))
    mails = re.split(rb"(?m)^(?=From [0-9a-f]{40} Mon Sep 17 00:00:00 2001$)", text)[1:]
    mails = [mail for mail in mails if b"\ndiff --git " in mail]  # not a cover letter
    if not mails:
        raise OverlayError(f"{path} holds no commit with its author and message", _HINT)
    git = repository.git
    earlier: dict[str, Entry] = {}
    places = [*tips, *filter(None, [repository.commit_of("HEAD")])]
    listings = {commit: entries.listing(git, commit) for commit in places}
    for mail in mails:
        origin = mail[5:45].decode()
        author, message, patch = _opened(git, mail)
        before: dict[str, Entry | None] = {}
        after: dict[str, Entry | None] = {}
        for section in re.split(rb"(?m)^(?=diff --git )", patch)[1:]:
            try:
                old, new = _sides(git, section, earlier, listings)
            except (OverlayError, patch_parser.DamagedDiff) as error:
                raise OverlayError(f"damaged patch {path}", str(error), _HINT) from None
            before |= old
            after |= new
        earlier |= {name: entry for name, entry in after.items() if entry}
        base = entries.commit(git, None, before, "Base", author)
        yield entries.commit(git, base, after, message, author), origin if int(origin, 16) else ""


def _opened(git: Git, mail: bytes) -> tuple[dict[str, str], str, bytes]:
    with tempfile.TemporaryDirectory(prefix="torch-overlay-") as folder:
        body, patch = Path(folder, "body"), Path(folder, "patch")
        said = git.text("mailinfo", "-b", "-u", "--no-scissors", body, patch, stdin=mail)
        fields = dict(line.partition(": ")[::2] for line in said.splitlines())
        author = entries.authorship(*(fields.get(key, "") for key in ("Author", "Email", "Date")))
        message = f"{fields.get('Subject', '')}\n\n{os.fsdecode(body.read_bytes())}"
        return author, message.strip() + "\n", patch.read_bytes()


def _sides(
    git: Git, section: bytes, earlier: dict[str, Entry], listings: dict[str, dict[str, Entry]]
) -> tuple[Entries, Entries]:
    """One file's part of a patch: the file before and after."""
    # Reversed, git names the file as it was.
    counted = git.run("apply", "--reverse", "--numstat", "-z", stdin=section)
    path = os.fsdecode(counted.split(b"\t", 2)[-1].rstrip(b"\0").split(b"\0")[-1])
    header, mark, hunks = section.partition(b"\n@@")
    is_program = re.search(rb"(?m)^(index \S+|old mode) 100755", header)
    mode = "100755" if is_program else entries.PLAIN
    fitted: dict[bytes | None, tuple[Entries, Entries]] = {}

    def fit(content: bytes | None) -> Sides | None:
        with entries.index_of(git, None, {path: entries.written(git, content, mode)}) as aside:
            old = aside.text("write-tree")
            if aside.attempt("apply", "--cached", "--whitespace=nowarn", stdin=section).returncode:
                return None
            fitted[content] = entries.sides(git, old, aside.text("write-tree"))
        return content, None

    named = re.search(rb"(?m)^index (\w+)\.\.", header)
    made_from: list[bytes | None] = [*bases.blob(git, named[1].decode())] if named else []
    for content in [None] if b"\nnew file mode " in header else made_from:
        if fit(content):
            return fitted[content]
    diff = _diff(path, header, mark + hunks)
    at_hand = _at_hand(git, path, earlier, listings)
    older = (bases.earlier_versions(git, tip, path) for tip in listings if path in listings[tip])
    wanted = {line for hunk in diff.hunks for line in hunk.before.splitlines()}
    nearest = max(at_hand, key=lambda text: len(wanted & set(text.splitlines())), default=None)
    before, after = bases.search(diff, chain(at_hand, *older), fit, nearest)
    if after is None and before in fitted:
        return fitted[before]
    if not mark or b"\nrename from " in header:
        raise OverlayError(f"this repository has no version of {path} that the patch fits")
    return {path: entries.written(git, before, mode)}, {path: entries.written(git, after, mode)}


def _diff(path: str, header: bytes, hunks: bytes) -> FileDiff:
    if not hunks:
        return FileDiff(path, ())
    old = b"/dev/null" if b"\n--- /dev/null" in header else b"a/torch/file.py"
    new = b"/dev/null" if b"\n+++ /dev/null" in header else b"b/torch/file.py"
    return patch_parser.parse(b"--- %s\n+++ %s%s" % (old, new, hunks))[0].diffs[0]


def _at_hand(
    git: Git, path: str, earlier: dict[str, Entry], listings: dict[str, dict[str, Entry]]
) -> list[bytes]:
    """The file as the patch's earlier commits left it, and as each branch has it."""
    found = [earlier[path]] if path in earlier else []
    for files in listings.values():
        found += [files[place] for place in moves.namesakes(path, files)]
    return [entries.content(git, entry) or b"" for entry in dict.fromkeys(found)]
