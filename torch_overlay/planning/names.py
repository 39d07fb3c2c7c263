"""The names that a patch binds in a module must mean there what the patch takes them to mean."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile

from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.planning import code, imports
from torch_overlay.planning.imports import Binding

_AT_THE_TOP = re.compile(rb"\n(?=[^\s)\]#])")
_HEADER = re.compile(rb"(?:def|class|async def) +\w+")
_DEFINED = re.compile(rb"^[ \t]*(?:def|class|async def) +(\w+)", re.M)
_DEFINED_AT_THE_TOP = re.compile(rb"\n(?:def|class|async def) +(\w+)")
_ASSIGNED = re.compile(rb"^[ \t]*(\w+) *(?::[^=\n]+)?=(?!=)(?!.*, *$)", re.M)  # no keyword argument

Origin = Binding | None  # None stands for a definition or an assignment


def shadowed(diff: FileDiff, patched: bytes) -> str:
    """A name that the diff imports or defines, and that the patched module binds otherwise too."""
    if diff.creates or not diff.path.endswith(".py"):
        return ""
    for binding in sorted(imports.net(diff.edits)[0]):
        if _outline(patched).count(binding.bound) < 2:
            continue
        if any(_meaning(o) != _meaning(binding) for o in _origins(patched, binding.bound)):
            return binding.bound.decode()
    for name in _defined_by(diff):
        if _outline(patched).count(name) > 1 and len(_origins(patched, name)) > 1:
            return name.decode()
    return ""


def unbound(diff: FileDiff, patched: bytes, alternatives: Iterable[FileDiff]) -> str:
    """A name that the module lacks, though the diff imports it or counts on its being there.

    `alternatives` are the patch's diffs for other releases: what they import, this one may use.
    """
    own = imports.net(diff.edits)[0]
    others: set[Binding] = set()
    for other in alternatives:
        if other.path == diff.path and other is not diff:
            others |= _imported_by(other)
    new_code = b"".join(edit.new for edit in diff.edits)
    wanted = own | imports.mentioned(others - own, new_code)
    elsewhere = wanted and wanted - imports.bindings_in(patched)
    doubtful = {b for b in elsewhere - own if not _origins(patched, b.bound)}
    absent = {
        binding
        for binding in elsewhere & own
        if _meaning(binding) not in map(_meaning, _origins(patched, binding.bound))
    }
    return min((b.bound.decode() for b in absent | imports.missed(patched, doubtful)), default="")


def left_over(diff: FileDiff, patched: bytes) -> str:
    """An import that the diff drops, and that is still there though nothing uses it."""
    dropped = imports.net(diff.edits)[1]
    for binding in sorted(dropped and dropped & imports.bindings_in(patched)):
        if not imports.mentioned([binding], imports.drop(patched, [binding])):
            return binding.bound.decode()
    return ""


def is_plainly_bound(source: bytes, name: bytes) -> bool:
    """By an import, a definition or a simple assignment. Only a parser sees the other ways."""
    return b"\ndef %s(" % name in source or bool(_origins(source, name))


def is_bound_twice(source: bytes, name: bytes) -> bool:
    return len(_origins(source, name)) > 1


def _imported_by(diff: FileDiff) -> set[Binding]:
    """Imports come first in a file, so the search ends at the first hunk that has none."""
    hunks = takewhile(lambda hunk: b"import " in b"".join(hunk.lines), diff.hunks)
    return imports.net(edit for hunk in hunks for edit in hunk.edits)[0]


def _meaning(origin: Origin) -> object:
    """`import torch` and `import torch.nn` bind the same thing."""
    return origin.bound if origin and not origin.module and not origin.alias else origin


def _defined_by(diff: FileDiff) -> list[bytes]:
    """The new functions and classes at the top level, but for those that are meant to repeat."""
    added = b"\n" + b"".join(edit.new for edit in diff.edits)
    if b"overload\n" in added:
        return []
    names = _DEFINED_AT_THE_TOP.findall(added)
    return [name for name in names if name != b"_" and names.count(name) == 1]


def _origins(source: bytes, name: bytes) -> list[Origin]:
    """Each statement that binds the name in the module, be it under `try` or `if`."""
    outline = _outline(source)
    if name not in outline:
        return []
    return _all_origins(outline).get(name, [])


@lru_cache(maxsize=64)
def _outline(source: bytes) -> bytes:
    """Without the bodies of its functions and classes."""
    kept = []
    for statement in _AT_THE_TOP.split(source):
        header = _HEADER.match(statement)
        kept.append(header[0] if header else statement)
    return b"\n".join(kept)


@lru_cache(maxsize=64)
def _all_origins(outline: bytes) -> dict[bytes, list[Origin]]:
    text = code.blanked(outline)
    found: dict[bytes, list[Origin]] = {}
    for binding in imports.bindings_throughout(text):
        found.setdefault(binding.bound, []).append(binding)
    for name in (*_DEFINED.findall(text), *_ASSIGNED.findall(text)):
        found.setdefault(name, []).append(None)
    return found
