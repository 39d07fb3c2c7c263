"""Reads patch files as git and `diff -u` write them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torch_overlay.patchset.diffs import FileDiff, Hunk, is_torch_path, split_lines

HUNK_HEADER = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@ ?(.*)")
_NO_NEWLINE = ord("\\")  # how the line begins that says the one above has no line end
_COMMIT = re.compile(rb"^(?=From [0-9a-f]{40,64} |commit [0-9a-f]{40,64}\b)", re.M)
_IGNORED_HEADERS = (b"index ", b"new file mode 100644", b"deleted file mode ")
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
    return text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def parse(text: bytes) -> list[Commit]:
    """The commits of a patch file, but for those that change nothing inside `torch/`."""
    text = normalised(text)
    commits, skipped, first_line = [], 0, 0
    for piece in filter(None, _COMMIT.split(text)):
        lines = split_lines(piece)
        head, files = _Reader(lines, first_line).commit()
        first_line += len(lines)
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
    scope = header[5] if re.match(rb"(async +def|def|class) +\w|imports$", header[5]) else b""
    return Hunk(int(header[1]), int(header[3]), tuple(lines), scope.strip())


class _Reader:
    def __init__(self, lines: list[bytes], first_line: int) -> None:
        self.lines, self.first_line, self.at = lines, first_line, 0
        self.by_git = any(line.startswith(b"diff --git ") for line in lines)

    def commit(self) -> tuple[bytes, list[FileDiff]]:
        head = self._skip_to_file()
        files = list(self._files())
        if len({diff.path for diff in files}) < len(files):
            raise DamagedDiff("one commit changes a file twice; write it with `git format-patch`")
        if listed := re.search(rb"^ (\d{1,9}) files? changed(.*)", head, re.M):
            # A file that was cut off between two hunks parses well; only the diffstat tells.
            counts = int(listed[1]), sum(map(int, re.findall(rb"\d{1,9}", listed[2])))
            if counts != (len(files), sum(h.changed for diff in files for h in diff.hunks)):
                raise DamagedDiff(
                    "its diffs do not add up to its diffstat: it was cut off or edited"
                )
        return head, files

    def _damage(self, problem: str) -> DamagedDiff:
        return DamagedDiff(f"line {self.first_line + self.at + 1}: {problem}")

    def _sees(self, *starts: bytes | tuple[bytes, ...]) -> bool:
        ahead = self.lines[self.at : self.at + len(starts)]
        return len(ahead) == len(starts) and all(map(bytes.startswith, ahead, starts))

    def _skip_to_file(self) -> bytes:
        start, opening = self.at, (b"diff --git ",) if self.by_git else (b"--- ", b"+++ ", b"@@")
        while self.at < len(self.lines) and not self._sees(*opening):
            self.at += 1
        return b"".join(self.lines[start : self.at])

    def _files(self) -> Iterator[FileDiff]:
        while self.at < len(self.lines):
            yield self._file()
            end = self.at
            if not _TRAILING.match(self._skip_to_file()):
                self.at = end
                raise self._damage("expected a hunk header")

    def _file(self) -> FileDiff:
        start = self.at
        self.at += self.by_git
        while self._sees(_IGNORED_HEADERS):
            self.at += 1
        headers = b"".join(self.lines[start : self.at])
        if not self._sees(b"--- ", b"+++ "):
            return self._empty_file(headers)
        names = [line[4:].rstrip(b"\n") for line in self.lines[self.at : self.at + 2]]
        path = self._path(*(name.split(b"\t")[0] for name in names))
        self.at += 2
        hunks = [self._hunk()]
        while self._sees(b"@@"):
            hunks.append(self._hunk())
        # `diff -N` gives an absent file the date zero, in local time.
        absent = [bool(re.match(rb"/dev/null|.*\t(1970-01-01|1969-12-31)", name)) for name in names]
        creates, deletes = absent[0] and not hunks[0].before, absent[1] and not hunks[0].after
        blobs = re.search(rb"^index (\w+\.\.\w+)", headers, re.M)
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
            return re.sub(r"^\w/", "", path)
        if _NOT_SHIPPED.match(path):
            return path
        return re.sub(r"^(.*-packages/|.*?(^|/))(?=torch/)", "", path, count=1)

    def _hunk(self) -> Hunk:
        header = HUNK_HEADER.match(self.lines[self.at]) if self._sees(b"@@") else None
        if not header:
            raise self._damage("expected a hunk header")
        old_left, new_left = int(header[2] or 1), int(header[4] or 1)
        end = self.at + 1
        while old_left or new_left or b"".join(self.lines[end : end + 1])[:1] == b"\\":
            sign = self.lines[end][:1] if end < len(self.lines) else b"?"
            old_left -= sign in b" \n-"
            new_left -= sign in b" \n+"
            if sign not in b" +-\n\\" or min(old_left, new_left) < 0:
                raise self._damage("the hunk is not as long as its header says")
            end += 1
        body = [line.removesuffix(b"\n") + b"\n" for line in self.lines[self.at + 1 : end]]
        hunk = hunk_of(header, body)
        if not hunk.lines:
            raise self._damage("the hunk is empty")
        self.at = end
        return hunk
