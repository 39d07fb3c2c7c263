"""Reads patch files as git and `diff -u` write them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from torch_overlay.patchset.diffs import FileDiff, Hunk, is_torch_path, split_lines

HUNK_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@ ?(.*)")
_NO_NEWLINE = ord("\\")  # how the line begins that says the one above has no line end
# Every command reads all our patches, so the text is searched and not walked line by line.
_COMMIT = re.compile(rb"\n(?=From [0-9a-f]{40,64} |commit [0-9a-f]{40,64}\b)")
_GIT_FILE = re.compile(rb"\ndiff --git ")
_PLAIN_FILE = re.compile(rb"\n--- .*\n\+\+\+ .*\n@@")
_HEADERS = re.compile(
    rb"(?:diff --git .*\n)?(?:(?:index |new file mode 100644|deleted file mode ).*\n)*"
)
_NAMES = re.compile(rb"--- (.*)\n\+\+\+ (.*)\n")
_BLOBS = re.compile(rb"\nindex (\w+\.\.\w+)")
_ABSENT = re.compile(rb"/dev/null|.*\t(1970-01-01|1969-12-31)")  # `diff -N` dates it zero
_DIFFSTAT = re.compile(rb"\n (\d{1,9}) files? changed(.*)")
_NUMBER = re.compile(rb"\d{1,9}")
_SCOPE = re.compile(rb"(async +def|def|class) +\w|imports$")
_SIDE = re.compile(r"^\w/")
_OTHER_LINE = re.compile(rb"\n[^ +-]")
# What may follow a file's last hunk: git's signature, and what `diff -r` and quilt put between.
_TRAILING = re.compile(rb"\s*(\Z|-- ?\n|base-commit: |diff |Only in |Index: )")
# A pull request's diff brings these along. No install has them.
_NOT_SHIPPED = re.compile(r"(\w/)?(test|docs|benchmarks)/")


class DamagedDiff(ValueError):
    pass


class Commit(NamedTuple):
    head: bytes  # what stands before the first diff: mail headers and the message
    diffs: tuple[FileDiff, ...]


def normalised(text: bytes) -> bytes:
    text = text.removeprefix(b"\xef\xbb\xbf")
    return text.replace(b"\r\n", b"\n") if b"\r" in text else text


def parse(text: bytes) -> list[Commit]:
    """The commits of a patch file, but for those that change nothing inside `torch/`."""
    text = normalised(text)
    commits, skipped, first_line = [], 0, 0
    for piece in _COMMIT.split(text.removesuffix(b"\n")):
        head, files = _Reader(piece, first_line).commit()
        first_line += piece.count(b"\n") + 1
        shipped = tuple(diff for diff in files if is_torch_path(diff.path))
        skipped += len(files) - len(shipped)
        commits += [Commit(head, shipped)] if shipped else []
    if commits:
        return commits
    if skipped:
        raise DamagedDiff("all that it changes is outside the torch package")
    if b"\r+++ " in text:
        raise DamagedDiff("its lines end in CR alone; save it with LF or CRLF")
    raise DamagedDiff("it holds no diff; write it with `git format-patch` or `diff -u`")


def hunk_of(header: re.Match[bytes], body: list[bytes]) -> Hunk:
    # Editors strip the lone space of an empty context line.
    lines = [b" \n" if line == b"\n" else line for line in body]
    for at in [n for n, line in enumerate(lines) if line[0] == _NO_NEWLINE][::-1]:
        lines[max(at - 1, 0) : at + 1] = [lines[at - 1][:-1]] if at else []
    return _hunk_with(header, tuple(lines))


def _hunk_with(header: re.Match[bytes], lines: tuple[bytes, ...]) -> Hunk:
    scope = header[5] if _SCOPE.match(header[5]) else b""
    return Hunk(int(header[1]), int(header[3]), lines, scope.strip())


@lru_cache(maxsize=64)
def _usual_lines(body: bytes, old: int, new: int) -> tuple[bytes, ...]:
    """Empty unless they are as many as the header says. A fix's files share most hunks."""
    same, added, removed = (body.count(sign) for sign in (b"\n ", b"\n+", b"\n-"))
    return tuple(split_lines(body[1:])) if (same + removed, same + added) == (old, new) else ()


class _Reader:
    def __init__(self, commit: bytes, first_line: int) -> None:
        self.text, self.first_line = b"\n" + commit + b"\n", first_line
        self.at = 1  # always the start of a line, after a line end
        self.by_git = b"\ndiff --git " in self.text

    def commit(self) -> tuple[bytes, list[FileDiff]]:
        head = self._skip_to_file()
        files = list(self._files())
        if len({diff.path for diff in files}) < len(files):
            raise DamagedDiff("one commit changes a file twice; write it with `git format-patch`")
        if listed := _DIFFSTAT.search(b"\n" + head):
            # A file that was cut off between two hunks parses well; only the diffstat tells.
            counts = int(listed[1]), sum(map(int, _NUMBER.findall(listed[2])))
            if counts != (len(files), sum(h.changed for diff in files for h in diff.hunks)):
                raise DamagedDiff(
                    "its diffs do not add up to its diffstat: it was cut off or edited"
                )
        return head, files

    def _damage(self, problem: str) -> DamagedDiff:
        line = self.first_line + self.text.count(b"\n", 0, self.at)
        return DamagedDiff(f"line {line}: {problem}")

    def _skip_to_file(self) -> bytes:
        start = self.at
        found = (_GIT_FILE if self.by_git else _PLAIN_FILE).search(self.text, start - 1)
        self.at = found.start() + 1 if found else len(self.text)
        return self.text[start : self.at]

    def _files(self) -> Iterator[FileDiff]:
        while self.at < len(self.text):
            yield self._file()
            end = self.at
            if not _TRAILING.match(self._skip_to_file()):
                self.at = end
                raise self._damage("expected a hunk header")

    def _file(self) -> FileDiff:
        headers = _HEADERS.match(self.text, self.at)
        assert headers
        self.at = headers.end()
        names = _NAMES.match(self.text, self.at)
        if not names:
            return self._empty_file(headers[0])
        path = self._path(*(name.split(b"\t")[0] for name in names.groups()))
        self.at = names.end()
        hunks = [self._hunk()]
        while self.text.startswith(b"@@", self.at):
            hunks.append(self._hunk())
        creates = bool(_ABSENT.match(names[1])) and not hunks[0].before
        deletes = bool(_ABSENT.match(names[2])) and not hunks[0].after
        blobs = _BLOBS.search(headers[0])
        return FileDiff(path, tuple(hunks), creates, deletes, blobs[1].decode() if blobs else "")

    def _empty_file(self, headers: bytes) -> FileDiff:
        """Git writes no hunk for a file that has no line, and names it only in the first line."""
        creates, deletes = b"\nnew file " in headers, b"\ndeleted file " in headers
        if not (creates or deletes) or not re.search(rb"[ .](e69de29|473a0f4)", headers):
            raise self._damage("expected a text diff (not a rename, link, mode or binary change)")
        names = headers.split(b"\n")[0].removeprefix(b"diff --git ")
        return FileDiff(self._path(names[: len(names) // 2]), (), creates, deletes)

    def _path(self, *names: bytes) -> str:
        paths = [self._inside(name) for name in names if name != b"/dev/null"]
        if not self.by_git:  # as in `diff -u a.py.orig a.py`
            modules = [path for path in paths if is_torch_path(path) and path.endswith(".py")]
            paths = sorted(modules or filter(is_torch_path, paths), key=len)[:1] or paths[-1:]
        if len(set(paths)) != 1:
            raise self._damage("the two file names differ; renames are not supported")
        (path,) = set(paths)
        if path.endswith(" "):
            raise self._damage("spaces were added to the ends of its lines")
        if not is_torch_path(path) and not _NOT_SHIPPED.match(path):
            raise self._damage(f"{path!r} is outside the torch package")
        return path

    def _inside(self, name: bytes) -> str:
        """The path from `torch/` on, whatever folder the diff was made in."""
        if name.startswith(b'"'):  # git quotes accents as octal escapes
            name = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), name[1:-1])
        path = name.decode(errors="replace")
        if self.by_git:
            return _SIDE.sub("", path)
        if _NOT_SHIPPED.match(path):
            return path
        return re.sub(r"^(.*-packages/|.*?(^|/))(?=torch/)", "", path, count=1)

    def _hunk(self) -> Hunk:
        header = HUNK_HEADER.match(self.text, self.at)
        if not header:
            raise self._damage("expected a hunk header")
        sizes = int(header[2] or 1), int(header[4] or 1)
        other = _OTHER_LINE.search(self.text, header.end())
        end = other.start() + 1 if other else len(self.text)
        lines = _usual_lines(self.text[header.end() : end], *sizes)
        if lines and not self.text.startswith(b"\\", end):
            self.at = end
            return _hunk_with(header, lines)
        return self._unusual_hunk(header, *sizes)

    def _unusual_hunk(self, header: re.Match[bytes], old_left: int, new_left: int) -> Hunk:
        """One that is damaged, has an empty or unended line, or is followed by a line with `-`."""
        body, end = [], header.end() + 1
        while old_left or new_left or self.text.startswith(b"\\", end):
            sign = self.text[end : end + 1] or b"?"
            old_left -= sign in b" \n-"
            new_left -= sign in b" \n+"
            if sign not in b" +-\n\\" or min(old_left, new_left) < 0:
                raise self._damage("the hunk is not as long as its header says")
            body.append(self.text[end : self.text.index(b"\n", end) + 1])
            end += len(body[-1])
        hunk = hunk_of(header, body)
        if not hunk.lines:
            raise self._damage("the hunk is empty")
        self.at = end
        return hunk
