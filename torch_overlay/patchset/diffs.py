"""Unified diffs: read strictly, applied exactly, at any offset and with no fuzz."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

_HUNK_HEADER = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_IGNORED_HEADERS = (b"index ", b"new file mode 100644", b"deleted file mode ")
_FLIPPED = {b"+": b"-", b"-": b"+", b" ": b" "}


class DamagedDiff(ValueError):
    pass


class Misfit(Exception):
    """A diff does not fit. The message names the file and the hunk."""


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    lines: tuple[bytes, ...]  # each with its leading " ", "-" or "+"
    changed: int  # how many are added or removed

    @property
    def before(self) -> bytes:
        return b"".join(line[1:] for line in self.lines if line[:1] != b"+")

    @property
    def after(self) -> bytes:
        return b"".join(line[1:] for line in self.lines if line[:1] != b"-")

    def reversed(self) -> "Hunk":
        lines = tuple(_FLIPPED[line[:1]] + line[1:] for line in self.lines)
        return Hunk(self.new_start, self.old_start, lines, self.changed)


@dataclass(frozen=True)
class FileDiff:
    path: str
    hunks: tuple[Hunk, ...]
    creates: bool = False
    deletes: bool = False

    @cached_property
    def own_lines(self) -> frozenset[bytes]:
        """The added lines, stripped, that are long enough to tell this diff by."""
        lines = [line for hunk in self.hunks for line in hunk.lines if len(line) > 20]
        old = {line[1:].strip() for line in lines if line[:1] != b"+"}
        new = {line[1:].strip() for line in lines if line[:1] == b"+"}
        return frozenset(line for line in new - old if len(line) > 20)

    def reversed(self) -> "FileDiff":
        hunks = tuple(hunk.reversed() for hunk in self.hunks)
        return replace(self, hunks=hunks, creates=self.deletes, deletes=self.creates)


def is_torch_path(path: str) -> bool:
    """Whether the path stays inside the torch package, however it is read."""
    parts = path.split("/")
    return (
        len(parts) > 1
        and parts[0] == "torch"
        and not any(part in ("", ".", "..", ".git") for part in parts)
        and not re.search(r"[\\\x00-\x1f]", path)
    )


def split_lines(text: bytes) -> list[bytes]:
    """Like git, and unlike `splitlines`, only a line feed ends a line."""
    return io.BytesIO(text).readlines()


def parse(text: bytes) -> tuple[FileDiff, ...]:
    """The diffs of a patch that git wrote. Text before the first one is the commit message."""
    lines = split_lines(text)
    signs = bytes(line[0] for line in lines)
    candidates = (found.start() for found in re.finditer(b"d", signs))
    starts = [n for n in candidates if lines[n].startswith(b"diff --git ")]
    if b"\rdiff --git " in text and not starts:
        raise DamagedDiff("its lines end in CR alone; save it with LF or CRLF")
    if not starts:
        raise DamagedDiff("it holds no `diff --git` section")
    ends = [*starts[1:], len(lines)]
    diffs = tuple(_parse_file(lines, signs, *span) for span in zip(starts, ends, strict=True))
    if len({diff.path for diff in diffs}) < len(diffs):
        raise DamagedDiff("it changes one file twice; make it a single commit")
    listed = re.search(rb"^ (\d+) files? changed(.*)", b"".join(lines[: starts[0]]), re.MULTILINE)
    if listed:
        # A file that was cut off between two hunks parses well; only the diffstat tells.
        changed = sum(hunk.changed for diff in diffs for hunk in diff.hunks)
        if (int(listed[1]), sum(map(int, re.findall(rb"\d+", listed[2])))) != (len(diffs), changed):
            raise DamagedDiff("its diffs do not add up to its diffstat: it was cut off or edited")
    return diffs


def _parse_file(lines: list[bytes], signs: bytes, at: int, end: int) -> FileDiff:
    at += 1
    while at < end and lines[at].startswith(_IGNORED_HEADERS):
        at += 1
    if at + 2 >= end or lines[at][:4] != b"--- " or lines[at + 1][:4] != b"+++ ":
        raise DamagedDiff(
            f"line {at + 1}: expected a text diff (not a rename, link, mode or binary change)"
        )
    old, new = _path(lines[at], at), _path(lines[at + 1], at + 1)
    path = old or new
    if path is None or (old and new and old != new):
        raise DamagedDiff(f"line {at + 1}: the two file names differ; renames are not supported")
    at += 2
    hunks = []
    while at < end and lines[at].startswith(b"@@"):
        hunk, at = _parse_hunk(lines, signs, at, end)
        hunks.append(hunk)
    rest = b"".join(lines[at:end])
    if not hunks or (rest.strip() and not re.match(rb"-- ?\n|\n*base-commit: ", rest)):
        raise DamagedDiff(f"line {at + 1}: expected a hunk header")
    return FileDiff(path, tuple(hunks), creates=old is None, deletes=new is None)


def _path(line: bytes, at: int) -> str | None:
    name = line[4:].rstrip(b"\n").split(b"\t")[0]
    if name == b"/dev/null":
        return None
    if name.startswith(b'"'):  # git quotes accents as octal escapes
        name = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), name[1:-1])
    path = name.decode(errors="replace")
    if path[:2] not in ("a/", "b/") or not is_torch_path(path[2:]):
        raise DamagedDiff(f"line {at + 1}: {path!r} is outside the torch package")
    if path.endswith(" "):
        raise DamagedDiff(f"line {at + 1}: spaces were added to the ends of its lines")
    return path[2:]


def _parse_hunk(lines: list[bytes], signs: bytes, at: int, end: int) -> tuple[Hunk, int]:
    """`signs` holds each line's first byte. Counting in it, not line by line, keeps this fast."""
    header = _HUNK_HEADER.match(lines[at])
    if not header:
        raise DamagedDiff(f"line {at + 1}: expected a hunk header")
    old_left, new_left = int(header[2] or 1), int(header[4] or 1)
    start = at = at + 1
    while old_left or new_left:
        step = max(old_left, new_left)  # the hunk has at least this many more lines
        run = signs[at : min(at + step, end)]
        context = run.count(b" ") + run.count(b"\n")
        old_left -= context + run.count(b"-")
        new_left -= context + run.count(b"+")
        if len(run) < step or run.translate(None, b" +-\n\\") or min(old_left, new_left) < 0:
            raise DamagedDiff(f"line {start}: the hunk is not as long as its header says")
        at += step
    at += signs[at : at + 1] == b"\\"
    body, run = lines[start:at], signs[start:at]
    if not run or run.startswith(b"\\"):
        raise DamagedDiff(f"line {start}: the hunk is empty")
    body[-1] = body[-1].removesuffix(b"\n") + b"\n"
    for found in reversed(list(re.finditer(rb"[\n\\]", run))):
        n = found.start()
        if found[0] == b"\n":  # editors strip the lone space of an empty context line
            body[n] = b" " + body[n]
        else:  # no newline at end of file
            body[n - 1 : n + 1] = [body[n - 1][:-1]]
    return Hunk(int(header[1]), int(header[3]), tuple(body), run.count(b"+") + run.count(b"-")), at


def apply(diff: FileDiff, content: bytes | None) -> bytes | None:
    """The file after the diff; None stands for no file. CRLF files stay CRLF."""
    if diff.creates:
        if content is not None:
            raise Misfit(f"{diff.path}: the patch adds this file, but it exists")
        return b"".join(hunk.after for hunk in diff.hunks)
    if content is None:
        raise Misfit(f"{diff.path}: no such file")
    crlf = b"\r" in content and content.count(b"\r\n") == content.count(b"\n")
    text = content.replace(b"\r\n", b"\n") if crlf else content
    bom = b"\xef\xbb\xbf" if text.startswith(b"\xef\xbb\xbf") else b""
    text = text.removeprefix(bom)
    pieces, done = [bom], 0
    for number, hunk in enumerate(diff.hunks, 1):
        places = [place for place in _places(text, hunk) if place >= done]
        if len(places) != 1:
            problem = f"fits in {len(places)} places" if places else "does not match"
            raise Misfit(f"{diff.path}: hunk {number} {problem} near line {hunk.old_start}")
        pieces += [text[done : places[0]], hunk.after]
        done = places[0] + len(hunk.before)
    result = b"".join(pieces) + text[done:]
    if diff.deletes:
        if result != bom:
            raise Misfit(f"{diff.path}: the patch deletes this file, but it has more lines")
        return None
    return result.replace(b"\n", b"\r\n") if crlf else result


def _places(text: bytes, hunk: Hunk) -> Iterator[int]:
    """Every line start at which the hunk's old lines stand."""
    wanted = hunk.before
    # As in git: no context on one side means that the hunk touches that end of the file.
    at_end = hunk.lines[-1][:1] != b" "
    at_start = hunk.lines[0][:1] != b" " and hunk.old_start <= 1
    place = text.find(wanted)
    while place >= 0:
        starts_line = place == 0 or (not at_start and text[place - 1] == ord("\n"))
        if starts_line and (not at_end or place + len(wanted) == len(text)):
            yield place
        place = text.find(wanted, place + 1)


def added_runs(hunks: Sequence[Hunk]) -> list[bytes]:
    """Each unbroken stretch of added lines."""
    runs = [b""]
    for line in (line for hunk in hunks for line in (*hunk.lines, b" ")):
        if line[:1] == b"+":
            runs[-1] += line[1:]
        elif runs[-1]:
            runs.append(b"")
    return runs[:-1]
