"""Writes a change as a patch file for `git am`: the same bytes on every machine, without git."""

import difflib
import hashlib
import re
from email.header import Header

from torch_overlay.patchset.diffs import split_lines
from torch_overlay.planning.trees import Changes

# The author of patch files, and of commits where the user has no identity or needs none.
IDENTITY = {"user.name": "torch-overlay", "user.email": "patches@torch-overlay.invalid"}
AUTHOR = f"{IDENTITY['user.name']} <{IDENTITY['user.email']}>"
_CONTEXT = 3


def format_patch(message: str, before: Changes, after: Changes) -> bytes:
    """`before` and `after` hold the content of the same paths."""
    subject, _, body = message.strip().partition("\n\n")
    subject = " ".join(subject.split())
    paths = sorted(path for path in after if after[path] != before[path])
    hunks = {path: _hunks(before[path] or b"", after[path] or b"") for path in paths}
    head = [
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001",
        f"From: {AUTHOR}",
        f"Subject: [PATCH] {subject if subject.isascii() else Header(subject, 'utf-8').encode()}",
    ]
    if not message.isascii():
        head += ["MIME-Version: 1.0", "Content-Type: text/plain; charset=UTF-8"]
    # git takes such a line for the end of the message.
    body = re.sub(r"^(?=---\s|---$|diff -|Index: )", " ", body, flags=re.M)
    head += ["", *([body] if body else []), "---", *_diffstat(hunks), "", ""]
    sections = (_header(p, before[p], after[p]) + b"".join(hunks[p]) for p in paths)
    return "\n".join(head).encode() + b"".join(sections)


def _diffstat(hunks: dict[str, list[bytes]]) -> list[str]:
    def count(sign: bytes, *paths: str) -> int:
        return sum(line.startswith(sign) for path in paths for line in hunks[path])

    width = max(map(len, hunks), default=0)
    return [
        *(f" {path:<{width}} | +{count(b'+', path)} -{count(b'-', path)}" for path in hunks),
        f" {len(hunks)} file{'s' * (len(hunks) != 1)} changed, "
        f"{count(b'+', *hunks)} insertions(+), {count(b'-', *hunks)} deletions(-)",
    ]


def _header(path: str, old: bytes | None, new: bytes | None) -> bytes:
    tab = "\t" if " " in path else ""
    index = f"index {_blob_id(old)}..{_blob_id(new)}"
    lines = [
        f"diff --git a/{path} b/{path}",
        *(["new file mode 100644"] if old is None else []),
        *(["deleted file mode 100644"] if new is None else []),
        index if old is None or new is None else f"{index} 100644",
        "--- /dev/null" if old is None else f"--- a/{path}{tab}",
        "+++ /dev/null" if new is None else f"+++ b/{path}{tab}",
    ]
    return "".join(f"{line}\n" for line in lines).encode()


def _blob_id(content: bytes | None) -> str:
    if content is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()


def _hunks(old: bytes, new: bytes) -> list[bytes]:
    """The lines of a diff, with more context where three lines would fit in two places."""
    a, b = split_lines(old), split_lines(new)
    matcher = difflib.SequenceMatcher(None, a, b)
    codes = list(matcher.get_opcodes())
    context = _CONTEXT
    while True:
        matcher.opcodes = list(codes)  # type: ignore[attr-defined]  # grouping trims it in place
        groups = list(matcher.get_grouped_opcodes(context))
        spans = [(g[0][1], g[-1][2], g[0][3], g[-1][4]) for g in groups]
        if context > len(a) + len(b) or all(
            _unique(old, a[i:j]) and _unique(new, b[k:m]) for i, j, k, m in spans
        ):
            break
        context += 1
    lines = []
    for group, (i, j, k, m) in zip(groups, spans, strict=True):
        scope = next((line for line in reversed(a[:i]) if re.match(rb" *(def|class) ", line)), b"")
        header = b"@@ -%d,%d +%d,%d @@ " % (i + (j > i), j - i, k + (m > k), m - k)
        lines.append((header + scope.strip()).rstrip() + b"\n")
        for tag, a_from, a_to, b_from, b_to in group:
            lines += [(b" " if tag == "equal" else b"-") + line for line in a[a_from:a_to]]
            lines += [b"+" + line for line in b[b_from:b_to] if tag != "equal"]
    return [
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in lines
    ]


def _unique(text: bytes, lines: list[bytes]) -> bool:
    text, wanted = b"\n" + text, b"\n" + b"".join(lines)
    return not lines or text.find(wanted) == text.rfind(wanted)
