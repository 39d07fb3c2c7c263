"""The methods and attributes of torch's classes that a patch's lines use, and a fork has lost.

A use does not name its class. So only a name counts that the stock files in the patched file's
folder define, and only once one of those files has been edited.
"""

import posixpath
import re
from functools import lru_cache

from torch_overlay.patchset import stock_members
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.patchset.versions import Span, number_of
from torch_overlay.planning import code, modules
from torch_overlay.planning.stock import is_stock
from torch_overlay.planning.trees import Tree

_USE = rb"\.([A-Za-z_]\w*)"
_DEFINITION = rb"(?m)^ +(?:async )?def (\w+)|\.(\w+)(?:: [^=\n]+)? = |^    (\w+)(?:: .*[^,\n]$| = )"


def used_by(diff: FileDiff) -> set[str]:
    """But for one that is also in quotes, as the lines then ask whether it is there."""
    added = b"\n".join(code.only(edit.new) for edit in diff.edits)
    return {name.decode() for name in re.findall(_USE, added) if b'"%s"' % name not in added}


@lru_cache(maxsize=128)
def defined_in(source: bytes | None) -> set[str]:
    """Anything that may be a member, since a doubt must not become a conflict."""
    found = re.findall(_DEFINITION, code.only((source or b"").replace(b"\r\n", b"\n")))
    return {b"".join(groups).decode() for groups in found}


def lost(patched: Tree, bare: Tree, diff: FileDiff, version: str) -> str:
    """A complaint, if the diff's lines use one. `bare` is the tree without our exact patches."""
    folder = posixpath.dirname(diff.path)
    files = stock_members.MEMBERS.get(folder, {})
    homes = {f"{folder}/{name}": spans for name, spans in files.items()}
    if all(is_stock(bare.read(path)) for path in (diff.path, *homes)):
        return ""
    for home, spans in homes.items():
        expected = {n for span, names in spans.items() for n in _expected(names, span, version)}
        for name in sorted((expected & used_by(diff)) - defined_in(patched.read(home))):
            # The fork may have adapted our lines, or moved the member to a base class.
            still_used = re.findall(_USE, code.only(patched.read(diff.path) or b""))
            places = [diff.path, *homes, *_imported_files(patched, home)]
            if name.encode() in still_used and not _is_defined(patched, places, name):
                return f"{diff.path}: the patch needs `.{name}`, which {home} no longer defines"
    return ""


def _expected(names: str, span: str, version: str) -> list[str]:
    """A rebase may have taken the patch to a release that has dropped a private member."""
    if version in Span.parse(span):
        return names.split()
    is_dropped = any(end <= number_of(version) for _, end in Span.parse(span).ranges)
    return [name for name in names.split() if is_dropped and name.startswith("_")]


def _imported_files(tree: Tree, path: str) -> list[str]:
    found: list[str] = []
    for module, name in sorted(modules.imports_of(path, tree.read(path))):
        found += [*modules.files_of(module), f"{module}/{name}.py"]
    return found


def _is_defined(tree: Tree, paths: list[str], name: str) -> bool:
    return any(name in defined_in(tree.read(path)) for path in paths)
