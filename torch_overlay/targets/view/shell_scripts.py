"""The commands in the shell scripts that a command line names."""

import os
import re
from collections.abc import Iterator, Sequence

from torch_overlay.targets.view import command_lines
from torch_overlay.targets.view.command_lines import SHELL, Call

_LONGEST = 1 << 18  # bytes to read of a file
_IMPORTS_TORCH = re.compile(r"\b(import|from) torch\b")


def commands(command: Sequence[str], program: str | None) -> Iterator[tuple[str, list[str]]]:
    """Each with its file and line. `program` is the file that the command names."""
    scripts = [program] if program and _is_a_shell_script(program) else []
    for path in dict.fromkeys([*scripts, *_named_in(command_lines.calls(command))]):
        pending = ""
        for number, line in enumerate(_text_of(path).splitlines(), 1):
            pending += re.sub(r"(^|\s)#.*", "", line)
            if pending.endswith("\\"):
                pending = pending[:-1]
                continue
            for words in command_lines.split(pending):
                yield f"{path}:{number}", words
            pending = ""


def surely_uses_torch(words: Sequence[str]) -> bool:
    for word in words:
        if os.path.basename(word) in ("torchrun", "torch.distributed.run"):
            return True
        if _IMPORTS_TORCH.search(_text_of(word) if word.endswith(".py") else word):
            return True
    return False


def _named_in(calls: Sequence[Call]) -> Iterator[str]:
    for call in calls:
        if SHELL.fullmatch(call.program) and not call.started:
            yield from [word for word in call.arguments if os.path.isfile(word)][:1]
        yield from _named_in(call.started)


def _is_a_shell_script(path: str) -> bool:
    first = _text_of(path).partition("\n")[0]
    names = (os.path.basename(word) for word in first[2:].split())
    return first.startswith("#!") and any(map(SHELL.fullmatch, names))


def _text_of(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # reading would drain a pipe
        return ""
    with open(path, "rb") as file:
        return file.read(_LONGEST).decode(errors="replace")
