"""The commands in the shell scripts that a command line names."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence

from torch_overlay.targets.view import command_lines, launchers, shell_syntax
from torch_overlay.targets.view.command_lines import SHELL, Call
from torch_overlay.targets.view.shell_syntax import text_of

_IMPORTS_TORCH = re.compile(r"\b(import|from) torch\b")


def commands(
    command: Sequence[str], program: str | None, variables: Mapping[str, str]
) -> Iterator[tuple[str, list[str], bool]]:
    """Each with its file and line, and whether it is sure to run.

    `program` is the file that the command names.
    """
    scripts = {program: True} if program and _is_a_shell_script(program) else {}
    for path, is_started in _named_in(command_lines.calls(command), variables):
        scripts.setdefault(path, is_started)
    for path, is_started in scripts.items():
        for line, words, is_certain in shell_syntax.statements(text_of(path)):
            yield f"{path}:{line}", words, is_started and is_certain


def surely_uses_torch(words: Sequence[str]) -> bool:
    for word in words:
        if os.path.basename(word) in ("torchrun", "torch.distributed.run"):
            return True
        if _IMPORTS_TORCH.search(text_of(word) if word.endswith(".py") else word):
            return True
    return False


def _named_in(calls: Sequence[Call], variables: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Each script, and whether it is sure to be started."""
    for call in calls:
        is_a_shell = bool(SHELL.fullmatch(call.program))
        if is_a_shell and not call.started:
            yield from [(word, True) for word in call.arguments if os.path.isfile(word)][:1]
        # A shell may decide against it, and another host or an image has other files.
        is_direct = not is_a_shell and not launchers.dropping(call, variables)
        for started in call.started:
            path = shutil.which(started.path, path=variables.get("PATH"))
            if call.program in ("sbatch", "srun"):  # they look in the working folder too
                path = path or started.path
            if path and _is_a_shell_script(path):
                yield path, is_direct
        for path, is_started in _named_in(call.started, variables):
            yield path, is_direct and is_started


def _is_a_shell_script(path: str) -> bool:
    first = text_of(path).partition("\n")[0]
    names = (os.path.basename(word) for word in first[2:].split())
    return first.startswith("#!") and any(map(SHELL.fullmatch, names))
