"""Writes a patch's variants as one file. See Note [Woven patches]."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from torch_overlay.patchset import mailbox, versions, woven
from torch_overlay.patchset.diffs import IMPORTS, FileDiff, Hunk, split_lines

_NUMBERS = re.compile(rb"\A@@ -[^@]* @@")


@dataclass(frozen=True)
class Form:
    """A patch as it is on one release."""

    message: str
    diffs: tuple[FileDiff, ...]


@dataclass
class _Line:
    text: bytes
    releases: list[str]


def weave(forms: Mapping[str, Form], modules: dict[str, bytes]) -> bytes:
    """`forms` are by release, oldest first. Adds the modules that the patch adds to `modules`."""
    lines = _aligned({r: split_lines(mailbox.message_text(f.message)) for r, f in forms.items()})
    for diffs in by_file(forms):
        newest = list(diffs.values())[-1]
        source = f"{woven.MODULES}/{newest.path}"
        if newest.creates and source not in modules:
            modules[source] = _content(newest)
        lines += _aligned({r: _section(diff, source, modules) for r, diff in diffs.items()})
    served = versions.span_text(forms, ["0.0.0", *versions.known(forms)])
    pieces = [mailbox.OPENING, f"Releases: {served}\n".encode()]
    shared = True
    for releases, group in itertools.groupby(lines, lambda line: line.releases):
        if len(releases) < len(forms):
            pieces.append(f"#only {versions.span_text(releases, list(forms))}\n".encode())
        elif not shared:
            pieces.append(b"#all\n")
        shared = len(releases) == len(forms)
        pieces += [line.text for line in group]
    return b"".join([*pieces, b"" if shared else b"#all\n", woven.END])


def by_file(forms: Mapping[str, Form]) -> list[dict[str, FileDiff]]:
    """Each file's diff on each release. A file that moved keeps its name, give or take a `_`."""
    files: list[dict[str, FileDiff]] = []
    for release, form in forms.items():
        paths = {diff.path for diff in form.diffs}
        for diff in form.diffs:
            last = {list(file.values())[-1].path: file for file in files if release not in file}
            moved = (last[p] for p in last if p not in paths and stem(p) == stem(diff.path))
            file = last.get(diff.path) or next(moved, None)
            if file is None:
                files.append(file := {})
            file[release] = diff
    return sorted(files, key=lambda file: list(file.values())[-1].path)


def stem(path: str) -> str:
    return PurePosixPath(path).name.lstrip("_")


def _content(diff: FileDiff) -> bytes:
    return b"".join(hunk.after for hunk in diff.hunks)


def _section(diff: FileDiff, source: str, modules: Mapping[str, bytes]) -> list[bytes]:
    header, hunks = mailbox.file_header(replace(diff, blobs="")), diff.hunks
    if diff.creates and source in modules:
        names = f"a/{source} b/{diff.path}\ncopy from {source}\ncopy to {diff.path}"
        header = f"diff --git {names}\n".encode()
        hunks = mailbox.hunks(modules[source], _content(diff), context=1)
    elif not hunks:
        header = b"%s--- a/%s\n+++ /dev/null\n" % (header.split(b"index ")[0], diff.path.encode())
    return split_lines(header + b"".join(map(_hunk_text, hunks)))


def _hunk_text(hunk: Hunk) -> bytes:
    if hunk.scope == IMPORTS:
        return woven.IMPORTS_HEADER + b"".join(hunk.lines)
    return mailbox.hunk_text(hunk)


def _aligned(texts: Mapping[str, Sequence[bytes]]) -> list[_Line]:
    """Every release's lines in one list, in which a line that goes on to the next stands once."""
    lines: list[_Line] = []
    previous = None
    for release, text in texts.items():
        live = [n for n, line in enumerate(lines) if line.releases[-1] == previous]
        matched = _matches([lines[n].text for n in live], text)
        merged: list[_Line] = []
        fresh: list[_Line] = []
        done = 0
        for index, line in enumerate(text):
            if index not in matched:
                fresh.append(_Line(line, [release]))
                continue
            at = live[matched[index]]
            merged += [*_joined(lines[done:at], fresh), _Line(line, [*lines[at].releases, release])]
            fresh, done = [], at + 1
        lines, previous = [*merged, *_joined(lines[done:], fresh)], release
    return lines


def _joined(older: list[_Line], fresh: list[_Line]) -> list[_Line]:
    """A release may bring back the very lines that an earlier one had at this place."""
    for at in range(len(older) - len(fresh) + 1 if fresh else 0):
        run = older[at : at + len(fresh)]
        if [line.text for line in run] == [line.text for line in fresh]:
            for line in run:
                line.releases = [*line.releases, *fresh[0].releases]
            return older
    return older + fresh


def _matches(old: Sequence[bytes], new: Sequence[bytes]) -> dict[int, int]:
    """For each new line that is an old one, which. A bracket alone between changes is not."""
    a, b = ([_NUMBERS.sub(b"@@", line) for line in lines] for lines in (old, new))
    return {
        block.b + n: block.a + n
        for block in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
        if block.size > 2 or re.search(rb"[\w@]|^---", b"".join(b[block.b : block.b + block.size]))
        for n in range(block.size)
    }
