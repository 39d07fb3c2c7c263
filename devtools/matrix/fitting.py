"""The source check: every fix fits, compiles and comes off again on a release's real sources."""

import ast
import json
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache

from ruff import find_ruff_bin

from torch_overlay.authoring import saving, sources
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import Misfit
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import plan
from torch_overlay.planning.plan import Plan, State, Step
from torch_overlay.planning.trees import ChangedTree, FolderTree, Tree

# The oldest Python that torch ran on, from each release on.
_OLDEST_PYTHON = {(1, 12): (3, 7), (2, 0): (3, 8), (2, 5): (3, 9), (2, 9): (3, 10)}


def stock(release: str) -> FolderTree:
    return FolderTree(sources.fetch(release))


def problems_on(release: str, catalog: Catalog, chosen: Sequence[Fix]) -> Iterator[str]:
    tree = stock(release)
    together = plan.make(tree, catalog)
    for status in (status for status in together.statuses if status.fix in chosen):
        fix, upstream = status.fix, status.fix.upstream
        if status.state in (State.CONFLICT, State.APPLIED):
            yield f"{fix.name} is {status.state.value} beside the others: {status.detail}"
        elif status.state is State.NEEDED:
            yield from (f"{fix.name} alone {p}" for p in _alone(release, catalog, fix, together))
        merged = upstream and upstream.release and versions.numbers(upstream.release)
        if merged and versions.numbers(release) >= merged and status.state is not State.UPSTREAM:
            yield f"{fix.name} is {status.state.value}, though upstream has it"
    for step in (step for step in together.steps if step.fix in chosen):
        yield from _in_doubt(release, ChangedTree(tree, step.before), step)
    yield from (f"all together {p}" for p in _once_applied(release, tree, catalog, together))


def problems_in_files(catalog: Catalog, chosen: Sequence[Fix]) -> Iterator[str]:
    for fix in chosen:
        for variant in fix.variants:
            name = f"patches/{fix.name}/{variant.name}.patch"
            redo = f"run `edit {variant.name} {fix.name}`, then `save`"
            try:
                if saving.canonical(fix, variant, catalog) != variant.text:
                    yield f"{name} is not what `save` writes: {redo}"
            except (Misfit, OverlayError) as error:
                yield f"{name} does not fit its own release: {error}: {redo}"


def _in_doubt(release: str, tree: Tree, step: Step) -> Iterator[str]:
    """A vendor's version string says little, so content alone must lead to the right file."""
    variants = plan.preferred(step.fix, release)
    meant = next(variant for variant in variants if plan.fitting(tree, [variant]))
    for other in variants:
        rival = other.lines_matched >= meant.lines_matched and plan.fitting(tree, [other])
        if rival and plan.patch(tree, other.diffs) != plan.patch(tree, meant.diffs):
            yield (
                f"{step.fix.name}: {other.name}.patch fits as well as {meant.name}.patch, with "
                "another result: make one file serve both releases"
            )


def _alone(release: str, catalog: Catalog, fix: Fix, together: Plan) -> Iterator[str]:
    tree = stock(release)
    alone = plan.make(tree, catalog, [fix])
    if alone.statuses[-1].state is not State.NEEDED:
        yield f"does not fit: {alone.statuses[-1].detail}"
        return
    yield from _once_applied(release, tree, catalog, alone)
    rest = plan.make(ChangedTree(tree, alone.changes), catalog)
    if alone.changes | rest.changes != together.changes:
        details = [status.detail for status in rest.statuses if status.detail]
        yield f"and then the others is not the same as all together: {details}"


def _once_applied(release: str, tree: Tree, catalog: Catalog, planned: Plan) -> Iterator[str]:
    python = [v for first, v in _OLDEST_PYTHON.items() if versions.numbers(release) >= first][-1]
    for path, content in planned.changes.items():
        if content and path.endswith(".py") and (error := _syntax_error(content, python)):
            yield f"does not compile on Python {python[0]}.{python[1]}: {path}: {error}"
        elif content and path.endswith(".py"):
            # Most point releases are never run, so nothing else would catch a NameError there.
            for problem in sorted(_undefined(content) - _undefined(tree.read(path) or b"")):
                yield f"{path}: {problem}"
    bare, found = plan.peel(ChangedTree(tree, planned.changes), catalog)
    if set(found) != {step.fix.name for step in planned.steps}:
        yield f"is then seen as {sorted(found)}"
    elif any(bare.read(path) != tree.read(path) for path in planned.changes):
        yield "does not come off byte for byte"


@cache
def _syntax_error(content: bytes, python: tuple[int, int]) -> str:
    try:
        compile(ast.parse(content, feature_version=python), "patched", "exec", dont_inherit=True)
    except SyntaxError as error:
        return str(error)
    return ""


@cache
def _undefined(content: bytes) -> frozenset[str]:
    command = [find_ruff_bin(), "check", "--isolated", "--select=F821", "--output-format=json", "-"]
    found = json.loads(subprocess.run(command, input=content, capture_output=True).stdout)
    return frozenset(problem["message"] for problem in found)
