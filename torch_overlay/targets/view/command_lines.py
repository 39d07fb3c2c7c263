"""Tells the programs in a command line from their options and operands."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

SHELL = re.compile(r"(ba|da|z|k)?sh|su|runuser")
_PYTHON = re.compile(r"(platform-)?python[\d.]*[dmt]*")
_WRITTEN_IN_PYTHON = re.compile(r"torchrun|deepspeed|accelerate|pytest|.*\.py")
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|if|then|elif|else|while|until|do|[!{]", re.S)


class _Syntax(NamedTuple):
    operands: int = 0  # before the command that it starts: a subcommand, a host, an image
    flags: str = ""  # a pattern for the options that take no value


_SLURM = _Syntax(0, "-[lOuvQ]|--(exclusive|label|overlap|overcommit|pty|unbuffered|verbose|wait)")
_CONTAINER = _Syntax(2, "-[dit]|--(rm|detach|init|interactive|privileged|tty)")
_IMAGE = _Syntax(2, "-[Ccefw]|--(nv|rocm|cleanenv|contain.*|fakeroot|no-home|writable.*)")
_MPI = _Syntax(0, "--?(allow-run-as-root|oversubscribe|tag-output|genvall|envall)")
_WRAPPERS = {
    **dict.fromkeys(("command", "exec", "nohup", "setsid", "time"), _Syntax(0, "-.*")),
    **dict.fromkeys(("ionice", "nice", "numactl", "pdsh", "stdbuf"), _Syntax()),
    **dict.fromkeys(("srun", "sbatch"), _SLURM),
    **dict.fromkeys(("docker", "podman"), _CONTAINER),
    **dict.fromkeys(("apptainer", "singularity"), _IMAGE),
    **dict.fromkeys(("mpirun", "mpiexec"), _MPI),
    **dict.fromkeys(("sudo", "doas"), _Syntax(0, "-[AbEHiknPSs]|--(preserve-env|login)")),
    **dict.fromkeys(("conda", "uv"), _Syntax(1, "--(no-.*|live-stream)")),
    "env": _Syntax(0, "-i?|--ignore-environment"),
    "kubectl": _Syntax(2, "-[it]"),
    "ray": _Syntax(2, "--no-wait"),
    "runuser": _Syntax(0, "-[lmp]?|--login"),
    "setpriv": _Syntax(0, "--(reset-env|no-new-privs|\\w+-groups)"),
    "ssh": _Syntax(1, "-[46AaCfNnqTtvXxY]"),
    "taskset": _Syntax(1, "-.*"),
    "timeout": _Syntax(1, "-v|--(foreground|preserve-status|verbose)"),
}
_TWO_VALUES = re.compile(r"--?(g?mca|g?env)")  # of MPI's launchers


class Call(NamedTuple):
    path: str  # of the program, as it is written
    arguments: Sequence[str]  # its own, and not those of a command that it starts
    started: Sequence["Call"]

    @property
    def program(self) -> str:
        return os.path.basename(self.path)

    @property
    def reaches_python(self) -> bool:
        if is_python(self.program) or _WRITTEN_IN_PYTHON.fullmatch(self.program):
            return True
        return any(call.reaches_python for call in self.started)


def calls(words: Sequence[str]) -> list[Call]:
    """The call that the words make, if any. Only a program known here is seen to start others."""
    while words and _BEFORE_A_PROGRAM.fullmatch(words[0]):
        words = words[1:]
    if not words:
        return []
    program, arguments = os.path.basename(words[0]), words[1:]
    if SHELL.fullmatch(program) and not (program == "runuser" and "-u" in arguments[:1]):
        for option, script in zip(arguments, arguments[1:], strict=False):
            if re.fullmatch(r"-[a-z]*c", option):
                return [Call(words[0], arguments, _calls_in(script))]
    if program not in _WRAPPERS:
        return [Call(words[0], arguments, [])]
    count = _own_count(program, arguments)
    own, inner = arguments[:count], arguments[count:]
    is_a_script = program in ("ssh", "pdsh") and len(inner) == 1
    return [Call(words[0], own, _calls_in(inner[0]) if is_a_script else calls(inner))]


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def split(script: str) -> Iterator[list[str]]:
    """The simple commands of a shell script."""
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


def _calls_in(script: str) -> list[Call]:
    return [call for words in split(script) for call in calls(words)]


def _own_count(program: str, arguments: Sequence[str]) -> int:
    """How many of a wrapper's arguments stand before the command that it starts."""
    syntax = _WRAPPERS[program]
    operands = syntax.operands
    values = 0  # that the last option has yet to take
    for index, word in enumerate(arguments):
        if word == "--" and (not operands or program in ("kubectl", "ray")):
            return index + 1
        if word.startswith("-"):
            values = _value_count(word, syntax)
        elif values and not is_python(word) and word != "torchrun":
            values -= 1
        elif operands:
            operands, values = operands - 1, 0
        elif "=" not in word or " " in word:
            return index
    return len(arguments)


def _value_count(option: str, syntax: _Syntax) -> int:
    """How many of the words after an option belong to it."""
    if option == "--" or "=" in option or re.fullmatch(syntax.flags, option):
        return 0
    if syntax is _MPI:  # its long options may have a single dash
        return 2 if _TWO_VALUES.fullmatch(option) else 1
    is_joined = not option.startswith("--") and len(option) > 2  # as in -n4
    return 0 if is_joined else 1
