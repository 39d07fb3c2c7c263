"""Writes a change as a patch file for `git am`: the same bytes on every machine, without git."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from torch_overlay.patchset.diffs import FileDiff, Hunk, split_lines

# The author of patch files, and of commits where the user has no identity or needs none.
IDENTITY = {"user.name": "torch-overlay", "user.email": "patches@torch-overlay.invalid"}
AUTHOR = f"{IDENTITY['user.name']} <{IDENTITY['user.email']}>"
_FIRST_LINE = f"From {'0' * 40} Mon Sep 17 00:00:00 2001"
OPENING = f"{_FIRST_LINE}\nFrom: {AUTHOR}\n".encode()
CONTEXT = 3

Contents = Mapping[str, bytes | None]  # by path; None stands for no file


def format_patch(message: str, before: Contents, after: Contents) -> bytes:
    """`before` and `after` hold the content of the same paths."""
    # `patch` takes a hunk with more context above than below for one at the end of the file.
    return render(message, compare(before, after, even=True))


def compare(
    before: Contents, after: Contents, context: int = CONTEXT, *, even: bool = False
) -> tuple[FileDiff, ...]:
    return tuple(
        FileDiff(
            path,
            hunks(before[path] or b"", after[path] or b"", context, even=even),
            creates=before[path] is None,
            deletes=after[path] is None,
            blobs=f"{blob_id(before[path])}..{blob_id(after[path])}",
        )
        for path in sorted(after)
        if after[path] != before[path]
    )


def render(
    message: str,
    diffs: Sequence[FileDiff],
    *,
    author: str = AUTHOR,
    date: str = "",
    notes: str = "",
) -> bytes:
    """`notes` stand below the `---` line, where git leaves them out of the commit."""
    head = _opening(author, date) + _message_text(message)
    if notes:
        head += f"{notes}\n".encode()
    sections = (_file_header(d) + b"".join(map(hunk_text, d.hunks)) for d in diffs)
    return head + _diffstat(diffs) + b"".join(sections)


def _opening(author: str, date: str) -> bytes:
    if author == AUTHOR and not date:
        return OPENING
    from email.header import Header
    from email.utils import quote

    name, address = _split_author(author)
    if not name.isascii():
        name = Header(name, "utf-8").encode()
    elif re.search(r'[][()<>@,:;"\\]', name):
        name = f'"{quote(name)}"'
    lines = [_FIRST_LINE, f"From: {name} <{address}>", *([f"Date: {date}"] if date else [])]
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def as_git_names(author: str) -> str:
    """`Name <address>`, from any way of writing an author in a mail."""
    name, address = _split_author(author)
    return f"{name} <{address}>"


def _split_author(author: str) -> tuple[str, str]:
    """The name and the address. Either stands in for the other where it is missing."""
    from email.utils import unquote

    name, _, address = author.rpartition("<")
    name, address = unquote(name.strip()), address.strip(" >")
    return name or address, address


def _message_text(message: str) -> bytes:
    """From the subject to the `---` line."""
    from email.header import Header

    subject, _, body = message.strip().partition("\n\n")
    subject = " ".join(subject.split())
    head = [
        f"Subject: [PATCH] {subject if subject.isascii() else Header(subject, 'utf-8').encode()}"
    ]
    if not message.isascii():
        head += ["MIME-Version: 1.0", "Content-Type: text/plain; charset=UTF-8"]
    # Such a line would be taken for the end of the message.
    body = re.sub(r"^(?=---\s|---$|diff -|Index: |From \w{40})", " ", body, flags=re.M)
    return "\n".join([*head, "", *([body] if body else []), "---", ""]).encode()


def _file_header(diff: FileDiff) -> bytes:
    path, tab = diff.path, "\t" if " " in diff.path else ""
    lines = [f"diff --git a/{path} b/{path}"]
    lines += ["new file mode 100644"] * diff.creates + ["deleted file mode 100644"] * diff.deletes
    sides = (None, b"") if diff.creates else (b"", None)
    if blobs := diff.blobs if diff.hunks else "..".join(map(blob_id, sides)):
        lines += [f"index {blobs}" + ("" if diff.creates or diff.deletes else " 100644")]
    if diff.hunks:
        lines += ["--- /dev/null" if diff.creates else f"--- a/{path}{tab}"]
        lines += ["+++ /dev/null" if diff.deletes else f"+++ b/{path}{tab}"]
    return "".join(f"{line}\n" for line in lines).encode()


def hunk_text(hunk: Hunk) -> bytes:
    sizes = len(hunk.old_lines), len(hunk.reversed.old_lines)
    header = b"@@ -%d,%d +%d,%d @@ " % (hunk.old_start, sizes[0], hunk.new_start, sizes[1])
    lines = [(header + hunk.scope).rstrip() + b"\n", *hunk.lines]
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in lines
    )


def blob_id(content: bytes | None) -> str:
    if content is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


@lru_cache(maxsize=512)  # each check of a branch compares the same commits
def hunks(
    old: bytes, new: bytes, context: int = CONTEXT, *, even: bool = False
) -> tuple[Hunk, ...]:
    """With more context where that much fits in two places and, unless `even`, in an import."""
    import difflib

    a, b = split_lines(old), split_lines(new)
    matcher = difflib.SequenceMatcher(None, a, b)
    codes = list(matcher.get_opcodes())
    while True:
        matcher.opcodes = list(codes)  # type: ignore[attr-defined]  # grouping trims it in place
        groups = list(matcher.get_grouped_opcodes(context))
        spans = [(g[0][1], g[-1][2], g[0][3], g[-1][4]) for g in groups]
        if context > len(a) + len(b) or all(
            _unique(old, a[i:j]) and _unique(new, b[k:m]) for i, j, k, m in spans
        ):
            break
        context += 1
    found, done = [], 0
    for group, (i, j, k, m) in zip(groups, spans, strict=True):
        lead = 0 if even else _rest_of_import(a, done, i)
        lines = [b" " + line for line in a[i - lead : i]]
        for tag, a_from, a_to, b_from, b_to in group:
            lines += [(b" " if tag == "equal" else b"-") + line for line in a[a_from:a_to]]
            lines += [b"+" + line for line in b[b_from:b_to] if tag != "equal"]
        found.append(Hunk(i - lead + (j > i), k - lead + (m > k), tuple(lines), scope_of(a[:i])))
        done = j
    return tuple(found)


def scope_of(above: Sequence[bytes]) -> bytes:
    """The start of the last `def` or `class` line. Its arguments differ between releases."""
    found = (re.match(rb" *((async +)?def|class) +\w+", line) for line in reversed(above))
    return next((each[0].strip() for each in found if each), b"")


def _rest_of_import(lines: list[bytes], limit: int, start: int) -> int:
    """How many more lines a hunk needs above to show from which module its names are imported."""
    at = start
    while limit < at < len(lines) and re.fullmatch(rb" +\w+( as \w+)?,\n", lines[at]):
        at -= 1
    return start - at if at < start and re.match(rb"from \S+ import \(", lines[at]) else 0


def _unique(text: bytes, lines: list[bytes]) -> bool:
    text, wanted = b"\n" + text, b"\n" + b"".join(lines)
    return not lines or text.find(wanted) == text.rfind(wanted)


def _diffstat(diffs: Sequence[FileDiff]) -> bytes:
    def count(sign: bytes, *among: FileDiff) -> int:
        return sum(line[:1] == sign for d in among for hunk in d.hunks for line in hunk.lines)

    width = max((len(diff.path) for diff in diffs), default=0)
    rows = [f" {d.path:<{width}} | +{count(b'+', d)} -{count(b'-', d)}\n" for d in diffs]
    total = (
        f" {len(diffs)} file{'s' * (len(diffs) != 1)} changed, "
        f"{count(b'+', *diffs)} insertions(+), {count(b'-', *diffs)} deletions(-)\n\n"
    )
    return "".join([*rows, total]).encode()
