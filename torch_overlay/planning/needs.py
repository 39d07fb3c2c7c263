"""The names and modules that a patch's lines need from the tree around them.

A merge may keep every line of a patch, and take away an import or a module that those lines use.
"""

import ast
import builtins
import re
from collections import Counter
from functools import lru_cache

from torch_overlay.patchset.diffs import Edit, FileDiff
from torch_overlay.planning import code, file_patcher, imports, local_names, modules, names
from torch_overlay.planning.file_patcher import Misfit, plain
from torch_overlay.planning.modules import Import
from torch_overlay.planning.trees import Tree

_FUNCTION = re.compile(rb"\bdef (\w+)")


def undefined_in(source: bytes) -> set[str]:
    """The names that the module uses and does not bind. None are known beside an `import *`."""
    text = plain(source)
    if b" import *" in text:
        return set()
    unbound = imports.unbound_in(text)
    return {name for name in unbound if name not in vars(builtins) and not name.endswith("__")}


def lost_name(tree: Tree, diff: FileDiff, *, is_known: bool) -> str:
    """A complaint, if the diff's lines use a name that the patched file does not bind.

    A file that is not known to us, and has other such names too, may get them in unseen ways.
    """
    undefined = undefined_in(tree.read(diff.path) or b"")
    if not undefined:
        return ""
    lost = undefined & set().union(*(local_names.names_in(edit.new) for edit in diff.edits))
    if not lost or (not is_known and lost != undefined):
        return ""
    return f"{diff.path}: the patch needs `{min(lost)}`, which the file does not import or define"


def taken_name(tree: Tree, diff: FileDiff) -> str:
    """A complaint, if any line of the patched file uses a name that the diff leaves unbound."""
    source = plain(tree.read(diff.path) or b"")
    lost = _unbound_in(source)
    if not lost:
        return ""
    try:
        before = file_patcher.apply(diff.reversed, source).content or b""
        lost &= local_names.names_in(before) - _unbound_in(before)  # `lost_name` has the new ones
    except Misfit:  # it has been edited, so only the lines that it removes can tell
        removed = b"".join(edit.old for edit in diff.edits)
        lost = {name for name in lost if names.is_plainly_bound(removed, name.encode())}
    if not lost:
        return ""
    return f"{diff.path}: the patch leaves `{min(lost)}` undefined, and the file still uses it"


def _unbound_in(source: bytes) -> set[str]:
    return undefined_in(source) | local_names.read_too_early(source)


def shared_local(tree: Tree, diff: FileDiff) -> str:
    """A complaint, if a local of the diff's and one of the function's overwrite each other."""
    name = local_names.shared(diff, plain(tree.read(diff.path) or b""))
    return name and f"{diff.path}: the patch brings `{name}`, and its function has another"


def doubled_name(tree: Tree, diff: FileDiff) -> str:
    """A complaint, if the file binds a name of the diff's twice, so that one hides the other."""
    source = plain(tree.read(diff.path) or b"")
    name = names.shadowed(diff, source)
    if not name or not names.is_bound_twice(source, name.encode()):
        added = _FUNCTION.findall(b"\n".join(edit.new for edit in diff.edits))
        added += (name for hunk in diff.hunks for name in _FUNCTION.findall(hunk.scope))
        repeated = {each.decode() for each in added if source.count(b"def %s(" % each) > 1}
        name = min(repeated and repeated & _doubled_functions(source), default="")
    return name and f"{diff.path}: the file has another `{name}` beside the patch's"


def _doubled_functions(source: bytes) -> set[str]:
    doubled = set()
    for node in ast.walk(modules.parsed(source) or ast.parse("")):
        if isinstance(node, ast.ClassDef | ast.Module):
            methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
            # An overload or a setter has other decorators than its namesake.
            counts = Counter((m.name, *map(ast.dump, m.decorator_list)) for m in methods)
            for (name, *decorators), count in counts.items():
                if count > 1 and name != "_" and "overload" not in "".join(decorators):
                    doubled.add(name)
    return doubled


def lost_import(tree: Tree, diff: FileDiff) -> str:
    """A complaint, if the patched file has an import of the diff's that would fail."""
    for module, name in sorted(imported_by(diff)):
        if modules.is_built(module, name) or modules.provides(tree, module, name):
            continue
        # It may stand under `try`, or the fork may have adapted it.
        if (module, name) in modules.imports_of(diff.path, tree.read(diff.path)):
            dotted = f"{module}/{name}".strip("/").replace("/", ".")
            return f"{diff.path}: the patch needs `{dotted}`, which this torch lacks"
    return ""


def imported_by(diff: FileDiff) -> set[Import]:
    """What the diff's lines import from torch's modules."""
    found = set()
    for binding in (binding for edit in diff.edits for binding in _bindings_of(edit)):
        module = modules.absolute(diff.path, (binding.module or binding.name).decode())
        if module.startswith("torch/"):
            found.add((module, binding.name.decode().strip("*") if binding.module else ""))
    return found


@lru_cache(maxsize=1024)
def _bindings_of(edit: Edit) -> frozenset[imports.Binding]:
    if meaning := imports.of_edit(edit):
        return meaning.added
    if b"import " not in edit.new:
        return frozenset()
    return frozenset(imports.bindings_throughout(code.blanked(edit.new)))
