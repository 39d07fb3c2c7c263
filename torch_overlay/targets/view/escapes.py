"""Finds what in a command would start a Python that cannot see the view."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from torch_overlay.errors import OverlayError

_PYTHON = re.compile(r"(platform-)?python[\d.]*[dmt]*")


def refuse(command: Sequence[str], program: str | None, python: str) -> None:
    """`program` is the file that the command names, and `python` the target's interpreter."""
    is_python = program and os.path.samefile(program, python) or _is_python(command[0])
    if is_python and (option := _isolating(command[1:])):
        raise OverlayError(
            f"`python {option}` skips the start-up hook that patches torch",
            "Drop that option, or use `torch-overlay apply`.",
        )
    if program and (found := _escape_in(_first_line(program))):
        raise OverlayError(
            f"{program} starts with {found}, which skips the start-up hook that patches torch",
            f"Run it as `python {shlex.quote(program)}`, or use `torch-overlay apply`.",
        )


def warning(command: Sequence[str]) -> str:
    """Further down the command, that Python may well be one that has no use for torch."""
    found = _escape_in([word for text in command for word in re.split(r"[\s;&|()]+", text)])
    return found and (
        f"warning: {found} skips the start-up hook, so torch is NOT patched in that process. "
        "Drop it, or use `torch-overlay apply`."
    )


def _first_line(program: str) -> list[str]:
    with suppress(OSError), open(program, "rb") as file:
        if file.read(2) == b"#!":
            return os.fsdecode(file.readline(1024)).split()
    return []


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def _escape_in(words: Sequence[str]) -> str:
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        if _is_python(word) and (option := _isolating(rest)):
            return f"`python {option}`"
        if word.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", word):
            return f"`{word}`"
        if os.path.basename(word) == "env" and rest and rest[0] in ("-", "-i"):
            return f"`env {rest[0]}`"
        if word in ("-u", "--unset", "unset") and rest and rest[0] == "PYTHONPATH":
            return f"`{word} PYTHONPATH`"
    return ""


def _isolating(arguments: Sequence[str]) -> str:
    """The first of Python's own options that has -E, -I or -S in it."""
    words = iter(arguments)
    for word in words:
        letters = re.match(r"-([^-cmWX]*)([cmWX]?)(.*)", word, re.S)
        if not letters or word in ("-", "--"):
            break
        flags, valued, value = letters.groups()
        if set(flags) & set("EIS"):
            return word
        if valued in ("c", "m"):
            break
        if (valued and not value) or word == "--check-hash-based-pycs":
            next(words, None)
    return ""
