"""The source check: every fix fits, compiles and comes off again on a release's real sources."""

import ast
import json
import subprocess
import symtable
from collections.abc import Iterator, Sequence
from functools import cache

from ruff import find_ruff_bin

from torch_overlay.authoring import fix_files, ports
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import patch_stack, plan
from torch_overlay.planning.plan import Plan, State
from torch_overlay.planning.trees import ChangedTree, Tree

# The oldest Python that torch ran on, from each release on.
_OLDEST_PYTHON = {(1, 12): (3, 7), (2, 0): (3, 8), (2, 5): (3, 9), (2, 9): (3, 10)}


def stock(release: str) -> Tree:
    return ports.Snapshot(release, {})


def needed_on(release: str, catalog: Catalog) -> set[str]:
    statuses = plan.make(stock(release), catalog).statuses
    return {status.fix.name for status in statuses if status.state is State.NEEDED}


def problems_on(
    release: str, catalog: Catalog, chosen: Sequence[Fix], tried: set[object]
) -> Iterator[str]:
    """`tried` holds the variants that need not be tried alone again, and gains more."""
    tree = stock(release)
    together = plan.make(tree, catalog)
    for status in (status for status in together.statuses if status.fix in chosen):
        fix, upstream = status.fix, status.fix.upstream
        variants = (fix.name, *(variant.name for variant in status.variants))
        if status.state in (State.CONFLICT, State.APPLIED):
            yield f"{fix.name} is {status.state.value} beside the others: {status.detail}"
        elif status.state is State.NEEDED and variants not in tried:
            tried.add(variants)
            yield from (f"{fix.name} alone {p}" for p in _alone(release, catalog, fix, together))
        merged = upstream and upstream.release and versions.numbers(upstream.release)
        if merged and versions.numbers(release) >= merged and status.state is not State.UPSTREAM:
            yield f"{fix.name} is {status.state.value}, though upstream has it"
    for version in ("1.0", "99.0"):  # a vendor's version string says little
        renamed = ChangedTree(tree, {"torch/version.py": f"__version__ = '{version}'".encode()})
        if plan.make(renamed, catalog).changes != together.changes:
            yield f"the patches give another result if the version string says {version}"
    yield from (f"all together {p}" for p in once_applied(release, tree, catalog, together))
    for status in plan.make(in_another_layout(tree, together), catalog).statuses:
        if status.fix in chosen and status.state in (State.NEEDED, State.CONFLICT):
            yield f"{status.fix.name}, merged upstream in another layout, is {status.state.value}"


def problems_in_files(catalog: Catalog, chosen: Sequence[Fix]) -> Iterator[str]:
    for fix in chosen:
        served = {r: port for r in versions.RELEASES if (port := ports.stored(fix, r, catalog))}
        if not served:
            yield f"{fix.name} fits no release"
        elif fix_files.stored(fix, served, catalog).files != fix_files.present(fix):
            redo = f"run `edit {list(served)[-1]} {fix.name}`, then `save`"
            yield f"{fix.folder} is not what `save` writes: {redo}"


def in_another_layout(tree: Tree, planned: Plan) -> Tree:
    changes = {path: _reworded(content) for path, content in planned.changes.items() if content}
    return ChangedTree(tree, changes)


@cache
def _reworded(content: bytes) -> bytes:
    """The same code, with no comment and another layout."""
    return ast.unparse(ast.parse(content)).encode()


def _alone(release: str, catalog: Catalog, fix: Fix, together: Plan) -> Iterator[str]:
    tree = stock(release)
    alone = plan.make(tree, catalog, [fix])
    if alone.statuses[-1].state is not State.NEEDED:
        yield f"does not fit: {alone.statuses[-1].detail}"
        return
    yield from once_applied(release, tree, catalog, alone)
    rest = plan.make(ChangedTree(tree, alone.changes), catalog)
    if alone.changes | rest.changes != together.changes:
        details = [status.detail for status in rest.statuses if status.detail]
        yield f"and then the others is not the same as all together: {details}"


def once_applied(release: str, tree: Tree, catalog: Catalog, planned: Plan) -> Iterator[str]:
    python = [v for first, v in _OLDEST_PYTHON.items() if versions.numbers(release) >= first][-1]
    for path, content in planned.changes.items():
        if content and path.endswith(".py"):
            yield from _module_problems(path, tree.read(path) or b"", content, python)
    bare, found = patch_stack.peel(ChangedTree(tree, planned.changes), catalog)
    if set(found) != {step.key for step in planned.steps}:
        yield f"is then seen as {sorted(found)}"
    elif any(bare.read(path) != tree.read(path) for path in planned.changes):
        yield "does not come off byte for byte"


def _module_problems(path: str, old: bytes, new: bytes, python: tuple[int, int]) -> Iterator[str]:
    error = _syntax_error(new, python)
    if error:
        yield f"does not compile on Python {python[0]}.{python[1]}: {path}: {error}"
        return
    # Most point releases are never run, so nothing else would catch a NameError there.
    for problem in sorted(_undefined(new) - _undefined(old)):
        yield f"{path}: {problem}"
    gone = sorted(_names(old) - _names(new))
    if gone:
        yield f"{path} no longer has {', '.join(gone)}, which programs may import"


@cache
def _syntax_error(content: bytes, python: tuple[int, int]) -> str:
    try:
        compile(ast.parse(content, feature_version=python), "patched", "exec", dont_inherit=True)
    except SyntaxError as error:
        return str(error)
    return ""


@cache
def _names(content: bytes) -> frozenset[str]:
    """What a module binds, with the methods of its classes."""
    table = symtable.symtable(content.decode(), "patched", "exec")
    classes = (child for child in table.get_children() if isinstance(child, symtable.Class))
    return frozenset(
        f"{scope.get_name()}.{symbol.get_name()}".removeprefix("top.")
        for scope in (table, *classes)
        for symbol in scope.get_symbols()
        if symbol.is_assigned() or symbol.is_imported()
    )


@cache
def _undefined(content: bytes) -> frozenset[str]:
    command = [find_ruff_bin(), "check", "--isolated", "--select=F821", "--output-format=json", "-"]
    found = json.loads(subprocess.run(command, input=content, capture_output=True).stdout)
    return frozenset(problem["message"] for problem in found)
