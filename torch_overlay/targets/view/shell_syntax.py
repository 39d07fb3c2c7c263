"""The statements of a shell script, and which of them are sure to run."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST = 1 << 18  # bytes to read of a file
_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\$?\(\([^\n]*?\)\)|\\.|<<<|[<>]&|&>|<(?!<)"""
_WORD += r"""|[^\s;&|()'"\\<])+"""
_TOKEN = re.compile(
    rf"\\\n|#[^\n]*|<<(?!<)-?[ \t]*(?P<document>{_WORD})|(?P<word>{_WORD})"
    r"|(?P<operator>&&|\|\||[;&|()\n])",
    re.S,
)
_CLOSERS = {
    "if": "fi",
    "case": "esac",
    "{": "}",
    **dict.fromkeys(("for", "select", "until", "while"), "done"),
}
_LEADING = ("if", "then", "elif", "else", "while", "until", "do", "{", "!", "time")


class Statement(NamedTuple):
    line: int
    words: list[str]
    is_certain: bool  # not in a function, a branch or a loop, nor after a way out of the script


def statements(script: str) -> Iterator[Statement]:
    blocks: list[str] = []  # what will close each open one
    is_chained = may_have_ended = False
    for line, words, operator in _simple_commands(script):
        command = _follow_blocks(words, blocks)
        if command:
            yield Statement(line, command, not (blocks or is_chained or may_have_ended))
            may_have_ended |= _ends_well(command)
        if operator == "(":
            blocks.append(")")
        elif operator == ")" and blocks[-1:] == [")"]:  # any other ends a pattern of a `case`
            blocks.pop()
        elif operator in ("&&", "||"):
            is_chained = True
        elif operator != "|" and (words or operator != "\n"):
            is_chained = False


def batch_options(script: str) -> list[str]:
    """Those in the #SBATCH lines, which Slurm reads as far as the first command."""
    options: list[str] = []
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            options += map(_unquoted, line.removeprefix("#SBATCH").partition("#")[0].split())
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return options


def text_of(path: str) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # reading would drain a pipe
        return ""
    with open(path, "rb") as file:
        return file.read(_LONGEST).decode(errors="replace")


def _simple_commands(script: str) -> Iterator[tuple[int, list[str], str]]:
    """The last line, the words and the closing operator of each. Here-documents are left out."""
    script += "\n"
    words: list[str] = []
    delimiters: list[str] = []
    position = 0
    while token := _TOKEN.search(script, position):
        position = token.end()
        if token["document"]:
            delimiters.append(_unquoted(token["document"]))
        elif token["word"]:
            words.append(_unquoted(token["word"]))
        elif token["operator"]:
            yield script.count("\n", 0, token.start()) + 1, words, token["operator"]
            words = []
        while delimiters and token["operator"] == "\n":
            last_line = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}\r?\n", re.M)
            end = last_line.search(script, position)
            position = end.end() if end else len(script)


def _follow_blocks(words: list[str], blocks: list[str]) -> list[str]:
    """Open and close `blocks` as the keywords say. Returns the command after those."""
    if words[:1] == ["function"]:
        words = words[2:]
    for index, word in enumerate(words):
        if word in _CLOSERS:
            blocks.append(_CLOSERS[word])
        elif blocks[-1:] == [word]:
            blocks.pop()
        if word not in _LEADING:
            return words[index:]
    return []


def _ends_well(command: list[str]) -> bool:
    """Whether the script may stop here with its job done."""
    program, first = command[0], "".join(command[1:2])
    if program == "exec":
        return bool(first) and not re.match(r"[\d&]?[<>]", first)
    return program == "exit" and not re.fullmatch(r"[1-9]\d*", first)


def _unquoted(word: str) -> str:
    try:
        return "".join(shlex.split(word.replace("\\\n", "")))
    except ValueError:  # an open quote is for the shell to report
        return word
