"""Picks the errors out of a log of any length, each with the frames of its own rank."""

import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

LONGEST_LINE = 4096  # characters; a longer one is read as several
_DEEPEST, _MOST_RANKS = 100, 1024
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# As Python, IPython, rich and pytest print one.
_FRAME = re.compile(r'(?:File "([^"]+)", line |(?<!\S)(\S+\.py):)\d+[,:]? in ([\w.<>]+)')
_MESSAGE = re.compile(r"(?<![\w.])[\w.]*?(?:Error|Exception|(Warning))(?::.*|\s*$)")
# What torchrun, srun, mpirun and Ray put in front of a line.
_SPEAKER = re.compile(r"\[[A-Za-z_]+ ?\d+\]|\[\d+,\d+\]|^ *\d+: |pid=\d+")
_RANK = re.compile(r"\[rank(\d+)\]")
# Ranks write into each other's lines, and a log in JSON has a whole traceback on one.
_BREAK = re.compile(r"(?<=[^\]:\s])(?=\[rank\d+\]:)|\\n")


@dataclass(frozen=True)
class LogEntry:
    message: str  # from the type on, as in `RuntimeError: ...`
    frames: tuple[tuple[str, str], ...] = ()  # each a file and a function, outermost first
    rank: int | None = None
    is_warning: bool = False

    @property
    def headline(self) -> str:
        return self.message if len(self.message) <= 200 else self.message[:197] + "..."


@dataclass
class _Stack:
    frames: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=_DEEPEST))
    # Ranks without a prefix share a stack, so its frames stay until another traceback begins.
    has_ended: bool = False


def entries(log: BinaryIO) -> Iterator[LogEntry]:
    """A short text without any error is taken for a bare message."""
    text = io.TextIOWrapper(log, encoding="utf-8-sig", errors="replace")
    stacks: dict[tuple[str, ...], _Stack] = {}
    head, size, has_errors = "", 0, False
    for line in iter(partial(text.readline, LONGEST_LINE), ""):
        if size <= LONGEST_LINE:
            head, size = head + line, size + len(line)
        line = _COLOUR.sub("", line) if "\x1b" in line else line
        # These tests are all that most lines cost.
        if "Error" in line or ".py" in line or "Exception" in line or "Traceback" in line:
            for part in _BREAK.split(line.replace('\\"', '"')):
                if entry := _take(part, stacks):
                    has_errors |= not entry.is_warning
                    yield entry
    if not has_errors and size <= LONGEST_LINE and head.strip():
        yield LogEntry(" ".join(_COLOUR.sub("", head).split()))


def _take(line: str, stacks: dict[tuple[str, ...], _Stack]) -> LogEntry | None:
    frame, message = _FRAME.search(line), _MESSAGE.search(line)
    starts = [found.start() for found in (frame, message) if found]
    if not starts and "Traceback" not in line:
        return None
    prefix = line[: min(starts, default=len(line))]
    speaker = tuple(_SPEAKER.findall(prefix))
    if speaker not in stacks and len(stacks) >= _MOST_RANKS:
        del stacks[next(iter(stacks))]
    stack = stacks.setdefault(speaker, _Stack())
    if "Traceback" in prefix and stack.has_ended:
        stack = stacks[speaker] = _Stack()
    if frame and frame.start() == len(prefix):
        stack.frames.append(((frame[1] or frame[2])[-500:], frame[3][:100]))
    if not message:
        return None
    if message[1]:
        return LogEntry(line.strip(), is_warning=True)
    stack.has_ended, rank = True, _RANK.search(prefix)
    return LogEntry(message[0].strip(), tuple(stack.frames), int(rank[1]) if rank else None)
