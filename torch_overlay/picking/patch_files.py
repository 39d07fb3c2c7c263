"""Turns a patch file, as GitHub or `git format-patch` writes it, into commits on no branch.

A three-way merge needs each file as it was before the change. That is the blob that the patch
names, if the repository has it. Otherwise it is any version that the patch fits, or one rebuilt
from the hunks.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch_overlay.authoring import rebuilding
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import folders, parsing
from torch_overlay.picking import entries, moves
from torch_overlay.picking.entries import Entries, Entry
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.repository import Repository

_HINT = "Download the commit's or the pull request's address with `.patch` added to it."
_VERSIONS = 20  # of a file, to try from a branch's history
_PLAIN = "100644"


def as_commits(
    repository: Repository, path: Path, tips: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Each commit of the file, and the id that the file gives it."""
    text = parsing.normalised(folders.read_file(path, _HINT))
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
            except (OverlayError, parsing.DamagedDiff) as error:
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
    if re.search(rb"(?m)^new file mode ", section.partition(b"\n@@")[0]):
        bases: Iterator[Entry | None] = iter([None])
    else:
        bases = _candidates(git, path, section, earlier, listings)
    for base in bases:
        with entries.index_of(git, None, {path: base}) as aside:
            old = aside.text("write-tree")
            if not aside.attempt(
                "apply", "--cached", "--whitespace=nowarn", stdin=section
            ).returncode:
                return entries.sides(git, old, aside.text("write-tree"))
    return _rebuilt(git, path, section, listings)


def _candidates(
    git: Git,
    path: str,
    section: bytes,
    earlier: dict[str, Entry],
    listings: dict[str, dict[str, Entry]],
) -> Iterator[Entry]:
    def blob(name: str) -> Iterator[Entry]:
        if found := offline.answer("rev-parse", "-q", "--verify", name):
            yield mode, found

    offline = Git(git.folder, {"GIT_NO_LAZY_FETCH": "1"})
    mode = "100755" if re.search(rb"(?m)^(index \S+|old mode) 100755", section) else _PLAIN
    if named := re.search(rb"(?m)^index (\w+)\.\.", section):
        yield from blob(named[1].decode() + "^{blob}")
    yield from filter(None, [earlier.get(path)])
    places = [(tip, p) for tip, files in listings.items() for p in moves.namesakes(path, files)]
    yield from ((mode, listings[tip][place][1]) for tip, place in places)
    for tip in (tip for tip, place in places if place == path):
        for commit in (offline.answer("rev-list", f"-{_VERSIONS}", tip, "--", path) or "").split():
            yield from blob(f"{commit}:{path}")


def _rebuilt(
    git: Git, path: str, section: bytes, listings: dict[str, dict[str, Entry]]
) -> tuple[Entries, Entries]:
    header, mark, hunks = section.partition(b"\n@@")
    if not mark or b"\nrename from " in header:
        raise OverlayError(f"this repository has no version of {path} that the patch fits")
    new = b"/dev/null" if b"\n+++ /dev/null" in header else b"b/torch/file.py"
    (diff,) = parsing.parse(b"--- a/torch/file.py\n+++ " + new + mark + hunks)[0].diffs
    context = b"".join(hunk.before for hunk in diff.hunks)
    versions = (
        entries.content(git, files[place])
        for files in listings.values()
        for place in moves.namesakes(path, files)
    )
    wanted = set(context.splitlines())
    nearest = max(
        versions, key=lambda text: len(wanted & set((text or b"").splitlines())), default=None
    )

    def stored(text: bytes | None) -> Entries:
        if text is None:
            return {path: None}
        return {path: (_PLAIN, git.text("hash-object", "-w", "--stdin", stdin=text))}

    before, after = rebuilding.rebuilt(diff, nearest)
    return stored(before), stored(after)
