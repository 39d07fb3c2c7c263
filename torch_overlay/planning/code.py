"""Python source as code: without its comments and docstrings.

Regular expressions do this, not a parser: it is many times quicker, and works on a few lines.
"""

import re
from functools import lru_cache

_PROSE = re.compile(
    rb"""(?P<comment>#[^\n]*)"""
    rb'''|(?P<long>"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'''
    rb"""|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*''')"""
    rb"""|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*\'""",
    re.S,
)
_DEFINITION = re.compile(rb"\n([ \t]*)(?:async +def|def|class) +(\w+)")


def blanked(source: bytes) -> bytes:
    """With spaces for comments and docstrings, so that everything keeps its offset."""
    pieces, done = [], 0
    for found in _PROSE.finditer(source):
        start, end = found.span()
        lead = source[source.rfind(b"\n", 0, start) + 1 : start] if found["long"] else b"?"
        if found["comment"] or lead.strip() in (b"", b"r"):
            start -= lead.endswith(b"r")
            pieces += [source[done:start], b" " * (end - start)]
            done = end
    return b"".join([*pieces, source[done:]])


@lru_cache(maxsize=128)
def only(source: bytes) -> bytes:
    """Without comments, docstrings, and the spaces and lines that only they took up."""
    pairs = (line.rstrip() or not line for line in blanked(source).split(b"\n"))
    return b"\n".join(b"" if line is True else line for line in pairs if line)


def squeezed(source: bytes) -> bytes:
    """What stays the same when a formatter runs, or someone rewords the comments."""
    text = b"".join(blanked(source).split()).replace(b"'", b'"')
    return text.translate(None, b"(),")


def indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def body_of(source: bytes, name: str) -> bytes | None:
    """The definition of a function or class, which may be named as in `Class.method`."""
    for part in name.encode().split(b"."):
        text = b"\n" + source
        found = next((d for d in _DEFINITION.finditer(text) if d[2] == part), None)
        if found is None:
            return None
        end = re.compile(rb"\n[ \t]{0,%d}[^\s)\]]" % len(found[1])).search(text, found.end())
        source = text[found.start() + 1 : end.start() + 1 if end else None]
    return source


def is_within(source: bytes, offset: int, scope: bytes) -> bool:
    """Whether that `def` or `class` line is the last of its depth above the offset.

    Also true if the source has no such definition, which then says nothing about the place.
    """
    wanted = _DEFINITION.match(b"\n" + scope)
    definitions = _definitions(source)
    if not wanted or all(name != wanted[2] for _, _, name in definitions):
        return True
    shallowest = len(source)
    for start, depth, name in reversed(definitions):
        if start < offset and depth < shallowest:
            if name == wanted[2]:
                return True
            shallowest = depth
    return False


def scope_at(source: bytes, offset: int) -> bytes:
    """The name of the last function or class that begins above the offset."""
    return next((name for start, _, name in reversed(_definitions(source)) if start < offset), b"")


@lru_cache(maxsize=32)
def _definitions(source: bytes) -> list[tuple[int, int, bytes]]:
    return [(d.start(), len(d[1]), d[2]) for d in _DEFINITION.finditer(b"\n" + source)]


@lru_cache(maxsize=128)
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
