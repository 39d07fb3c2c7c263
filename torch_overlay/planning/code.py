"""Python source as code: without its comments and docstrings.

Regular expressions do this, not a parser: it is many times quicker, and works on a few lines.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import filterfalse

# A comment or a string. Each branch begins with a literal, which lets `re` skip ahead quickly.
_PROSE = re.compile(
    rb"""#[^\n]*"""
    rb'''|"(?:""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""|[^"\\\n]*(?:\\.[^"\\\n]*)*")'''
    rb"""|'(?:''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''|[^'\\\n]*(?:\\.[^'\\\n]*)*')""",
    re.S,
)
_HASH, _LONG_QUOTES = ord("#"), (b'"""', b"'''")
# A string's prefix, or a string that is a line of its own at the top level, and so is a note.
_QUOTING = re.compile(rb"""(?<=[\s(\[{,=])[fr]{1,2}(?=['"])|\n['"].*['"](?=\n)""")
_DEFINITION = re.compile(rb"\n([ \t]*)(?:async +def|def|class) +(\w+)")


def blanked(source: bytes) -> bytes:
    """With spaces for comments and docstrings, so that everything keeps its offset."""
    pieces, done = [], 0
    for found in _PROSE.finditer(source):
        start, end = found.span()
        if source[start] != _HASH:
            if source[start : start + 3] not in _LONG_QUOTES:
                continue
            lead = source[source.rfind(b"\n", 0, start) + 1 : start].lstrip()
            if lead not in (b"", b"r"):
                continue
            start -= len(lead)
        pieces += [source[done:start], b" " * (end - start)]
        done = end
    return b"".join([*pieces, source[done:]])


@lru_cache(maxsize=128)
def only(source: bytes) -> bytes:
    """Without comments, docstrings, and the spaces and lines that only they took up."""
    lines = blanked(source).split(b"\n")
    return b"\n".join(map(bytes.rstrip, filterfalse(bytes.isspace, lines)))


def squeezed(source: bytes) -> bytes:
    """What stays the same when a formatter runs, or someone rewords the comments."""
    text = _QUOTING.sub(b"", blanked(source))
    return b"".join(text.split()).translate(None, b"(),'\"\\")


def indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def body_of(source: bytes, name: str) -> bytes | None:
    """The definition of a function or class, which may be named as in `Class.method`."""
    for part in name.encode().split(b"."):
        text = b"\n" + source
        found = _definition_of(text, part)
        if found is None:
            return None
        source = text[found.start() + 1 : end_of_block(text, found.end(), len(found[1]))]
    return source


def _definition_of(text: bytes, name: bytes) -> re.Match[bytes] | None:
    at = text.find(b" " + name)
    while at >= 0:
        found = _DEFINITION.match(text, text.rfind(b"\n", 0, at))
        if found and found[2] == name:
            return found
        at = text.find(b" " + name, at + 1)
    return None


def plainly_has(source: bytes, words: bytes) -> bool:
    """Whether the words stand where no comment or docstring can be. If not, ask `only`."""
    at = source.find(words)
    if at < 0 or b"'''" in source or source.count(b'"""', 0, at) % 2:
        return False
    return b"#" not in source[source.rfind(b"\n", 0, at) + 1 : at]


def end_of_block(source: bytes, offset: int, depth: int) -> int:
    """Where the next line begins that is indented by no more than `depth`."""
    end = re.compile(rb"\n[ \t]{0,%d}[^\s)\]]" % depth).search(source, offset)
    return end.start() + 1 if end else len(source)


@lru_cache(maxsize=1024)
def is_within(source: bytes, offset: int, scope: bytes) -> bool:
    """Whether the offset is in the function or class that `scope` begins, as in `def forward`.

    Also true if the source has no such definition, which then says nothing about the place.
    """
    wanted = _DEFINITION.match(b"\n" + scope)
    if not wanted or not any(wanted[0].lstrip() + end in source for end in (b"(", b":")):
        return True
    shallowest = len(source)
    for depth, name in definitions_above(source, offset):
        if depth < shallowest and name == wanted[2]:
            return True
        shallowest = min(shallowest, depth)
        if not shallowest:
            break
    return False


def scope_at(source: bytes, offset: int) -> bytes:
    """The name of the last function or class that begins above the offset."""
    return next((name for _, name in definitions_above(source, offset)), b"")


def definitions_above(source: bytes, offset: int) -> Iterator[tuple[int, bytes]]:
    """The depth and name of each, nearest first."""
    while offset > 0:
        start = source.rfind(b"\n", 0, max(offset - 4000, 0)) + 1
        found = _DEFINITION.findall(b"\n" + source[start:offset])
        yield from ((len(lead), name) for lead, name in reversed(found))
        offset = start


@lru_cache(maxsize=16)
def meaning(source: bytes) -> str:
    """The same for two sources that differ only in prose and layout. Empty for invalid Python."""
    import ast

    if syntax_error(source):
        return ""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return ast.dump(tree)


@lru_cache(maxsize=1024)
def syntax_error(source: bytes) -> str:
    """Empty for valid Python."""
    import warnings

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, "patched", "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return ""


def lines_in(source: bytes) -> list[bytes]:
    """Those that have code, without their indentation."""
    return [line for line in map(bytes.strip, only(source).splitlines()) if line]
