"""Finds what in a command would start a Python that cannot see the view."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from torch_overlay.errors import OverlayError
from torch_overlay.targets.view import command_lines, launchers, shell_scripts
from torch_overlay.targets.view.command_lines import SHELL, Call, is_python

_CLEARING = ("-", "-i", "--ignore-environment")  # options of `env`


def refuse(command: Sequence[str], program: str | None, python: str) -> None:
    """`program` is the file that the command names, and `python` the target's interpreter."""
    runs_python = program and os.path.samefile(program, python) or is_python(command[0])
    if runs_python and (option := _isolating(command[1:])):
        raise OverlayError(
            f"`python {option}` skips the start-up hook that patches torch",
            "Drop that option, or use `torch-overlay apply`.",
        )
    if program and (found := _escape_in(_first_line(program))):
        raise OverlayError(
            f"{program} starts with {found}, which skips the start-up hook that patches torch",
            f"Run it as `python {shlex.quote(program)}`, or use `torch-overlay apply`.",
        )


def refuse_further_down(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """For what the command's own program starts, as far as the command line shows that.

    Returns a warning for each launcher that may lose the view, and may not.
    """
    for words in _simple_commands(command):
        if found := _escape_in(words):
            raise OverlayError(
                f"{found} skips the start-up hook, so torch would NOT be patched in that process",
                "Drop it, or use `torch-overlay apply`. Extend PYTHONPATH as in "
                "`PYTHONPATH=$PYTHONPATH:src`.",
            )
    return list(dict.fromkeys(_judge_launchers(command_lines.calls(command), variables)))


def refuse_in_scripts(
    command: Sequence[str], program: str | None, variables: Mapping[str, str]
) -> list[str]:
    """For a Python that a shell script starts with none of our variables.

    Returns a warning for each that may not run, or may not use torch. One that has lost only
    PYTHONPATH finds the view again: see tether.py.
    """
    warnings, unchanged = [], dict(variables)
    for place, words, is_certain in shell_scripts.commands(command, program, variables):
        for word in words:  # the script may set or unset a variable that a launcher heeds
            unchanged.pop(word.partition("=")[0], None)
        found = next(_cut_off_by(command_lines.calls(words), unchanged), "")
        if not found:
            continue
        loss = f"{place}: torch would NOT be patched under {found}"
        remedy = "Drop that, put `torch-overlay run --` after it, or use `torch-overlay apply`."
        if is_certain and shell_scripts.surely_uses_torch(words):
            raise OverlayError(loss, remedy)
        question = "Does that use torch?" if is_certain else "Does that line run, and use torch?"
        warnings.append(f"warning: {loss}. {question} {remedy}")
    return warnings


def _cut_off_by(calls: Sequence[Call], variables: Mapping[str, str]) -> Iterator[str]:
    for call in (each for each in calls if each.reaches_python):
        if is_python(call.program) and (option := _isolating(call.arguments)):
            yield f"`python {option}`"
        elif call.program == "env" and (options := set(call.arguments) & set(_CLEARING)):
            if not launchers.hands_it_on(call):
                yield f"`env {min(options)}`"
        elif found := launchers.dropping(call, variables):
            yield f"`{found}`"
        yield from _cut_off_by(call.started, variables)


def _judge_launchers(calls: Sequence[Call], variables: Mapping[str, str]) -> Iterator[str]:
    for call in calls:
        if found := launchers.dropping(call, variables):
            loss = f"`{found}` drops PYTHONPATH, so torch would NOT be patched in what it starts"
            remedy = f"Put `torch-overlay run --` after `{found}`, or use `torch-overlay apply`."
            if call.reaches_python:
                raise OverlayError(loss, remedy)
            yield f"warning: {loss}. Does that use torch? {remedy}"
        elif launchers.leaves_it_behind(call, variables):
            yield (
                f"warning: Open MPI's `{call.program}` does not hand PYTHONPATH to other hosts, so "
                "torch would NOT be patched there. Add `-x PYTHONPATH`, and share the cache."
            )
        yield from _judge_launchers(call.started, variables)


def _simple_commands(command: Sequence[str]) -> Iterator[Sequence[str]]:
    """The command, and those in its shell scripts, without the arguments of a Python program."""
    yield _before_the_program(command)
    is_in_a_shell = False
    for previous, word in zip(["", *command], command, strict=False):
        is_in_a_shell |= bool(SHELL.fullmatch(os.path.basename(previous)))
        if is_in_a_shell and re.fullmatch(r"-[a-z]*c", previous):
            for words in command_lines.split(word):
                if any(map(_may_run_python, words)):  # a script also does other things
                    yield from _simple_commands(words)


def _may_run_python(word: str) -> bool:
    if any(map(is_python, word.split())) or SHELL.fullmatch(os.path.basename(word)):
        return True
    return bool(re.search(r"PYTHONPATH|\.(py|sh)\b|\b(torchrun|srun|sbatch)\b", word))


def _before_the_program(words: Sequence[str]) -> Sequence[str]:
    for index, word in enumerate(words):
        if is_python(word):
            return [*words[: index + 1], *filter(None, [_isolating(words[index + 1 :])])]
        if word.endswith(".py") or os.path.basename(word) in ("torchrun", "echo"):
            return words[:index]
    return words


def _first_line(program: str) -> list[str]:
    with suppress(OSError), open(program, "rb") as file:
        if file.read(2) == b"#!":
            return os.fsdecode(file.readline(1024)).split()
    return []


def _escape_in(words: Sequence[str]) -> str:
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        if is_python(word) and (option := _isolating(rest)):
            return f"`python {option}`"
        if word.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", word):
            return f"`{word}`"
        if os.path.basename(word) == "env" and rest and rest[0] in _CLEARING:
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
