"""Finds what in a command would start a Python that cannot see the view."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from torch_overlay.errors import OverlayError
from torch_overlay.targets.view import launchers

_PYTHON = re.compile(r"(platform-)?python[\d.]*[dmt]*")
_SHELL = re.compile(r"(ba|da|z|k)?sh|su|runuser")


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


def refuse_further_down(command: Sequence[str], variables: Mapping[str, str]) -> None:
    """For what the command's own program starts, as far as the command line shows that."""
    for words in _simple_commands(command):
        if found := _escape_in(words):
            raise OverlayError(
                f"{found} skips the start-up hook, so torch would NOT be patched in that process",
                "Drop it, or use `torch-overlay apply`. Extend PYTHONPATH as in "
                "`PYTHONPATH=$PYTHONPATH:src`.",
            )
        for index, word in enumerate(words):
            if found := launchers.dropping(word, words[index + 1 :], variables):
                raise OverlayError(
                    f"`{found}` drops PYTHONPATH, so torch would NOT be patched in what it starts",
                    f"Put `torch-overlay run --` after `{found}`, or use `torch-overlay apply`.",
                )


def _simple_commands(command: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command, and those in its shell scripts, without the arguments of a Python program."""
    yield _before_the_program(command)
    is_in_a_shell = False
    for previous, word in zip(["", *command], command, strict=False):
        is_in_a_shell |= bool(_SHELL.fullmatch(os.path.basename(previous)))
        if is_in_a_shell and re.fullmatch(r"-[a-z]*c", previous):
            for words in _split(word):
                if any(map(_may_run_python, words)):  # a script also does other things
                    yield from _simple_commands(words)


def _may_run_python(word: str) -> bool:
    if any(map(_is_python, word.split())) or _SHELL.fullmatch(os.path.basename(word)):
        return True
    return bool(re.search(r"PYTHONPATH|\.(py|sh)\b|\b(torchrun|srun|sbatch)\b", word))


def _split(script: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words: list[str] = []
    with suppress(ValueError):  # an open quote is for the shell to report
        for word in lexer:
            if word.strip(";&|()\n"):
                words.append(word)
            else:
                yield words
                words = []
    yield words


def _before_the_program(words: Sequence[str]) -> Sequence[str]:
    for index, word in enumerate(words):
        if _is_python(word):
            return [*words[: index + 1], *filter(None, [_isolating(words[index + 1 :])])]
        if word.endswith(".py") or os.path.basename(word) in ("torchrun", "echo"):
            return words[:index]
    return words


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
        if (
            os.path.basename(word) == "env"
            and rest
            and rest[0] in ("-", "-i", "--ignore-environment")
        ):
            return f"`env {rest[0]}`"
        if word in ("-uPYTHONPATH", "--unset=PYTHONPATH"):
            return f"`{word}`"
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
