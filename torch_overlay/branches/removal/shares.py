"""Which part of a commit is the fix. An amend or a squash may have put the fork's work in it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from torch_overlay.branches.removal import ownership
from torch_overlay.patchset import commit_messages, fork_checks, mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import is_torch_path
from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import file_patcher, patch_stack
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.trees import ChangedTree, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import adaptations
from torch_overlay.targets.checkout.git_trees import WholeTree
from torch_overlay.targets.checkout.ledger import Delta, Holding, lines_of


@dataclass(frozen=True)
class Share:
    delta: Delta  # what is undone when the fix comes off
    doubtful: tuple[str, ...] = ()  # the files in which the fork has adapted the fix
    is_adapted: bool = False  # the commit changes the fix's files otherwise than the patch does
    strange: tuple[str, ...] = ()  # the files with lines of unknown origin: it cannot be undone
    left: tuple[str, ...] = ()  # the files of its test that stay, for the same reason


def of_follow_up(holding: Holding, earlier: Sequence[Holding]) -> Share:
    """A commit of the fork's that adapts the `earlier` ones. What it does elsewhere stays."""
    changes = (mailbox.compare(each.delta.old, each.delta.new) for each in earlier)
    adapted = Variant("", b"", tuple(diff for diffs in changes for diff in diffs))
    delta = holding.delta.within(adapted.paths)
    old = dict(delta.old)
    for diff in mailbox.compare(delta.old, delta.new):
        if hunks := adaptations.hunks_apart(diff, adapted):
            with suppress(Misfit):
                kept = file_patcher.apply(replace(diff, hunks=hunks), old[diff.path])
                old[diff.path] = kept.content
    doubtful = tuple(path for path in old if old[path] != delta.new[path])
    return Share(Delta(old, delta.new), doubtful, is_adapted=True)


def of_commit(holding: Holding, catalog: Catalog) -> Share:
    """The part of the commit that is known, by its content, to be of the fixes that it records."""
    parent = _parent(holding)
    change = holding.delta.in_torch
    known = ownership.of((record.fix for record in holding.records), catalog)
    code = _in_files_of(known, holding, catalog)
    is_adapted = False
    doubtful: list[str] = []
    strange: list[str] = []
    if holding.records_exactly(change):
        code = change
    elif holding.records_exactly(code):
        pass
    elif patched := _patched(holding, catalog, parent):
        code = patched
        is_adapted = any(change.new[path] != text for path, text in patched.new.items())
    else:
        strange = known.strange_files(code)
        is_resolved = commit_messages.was_resolved(holding.message, holding.records[0].fix)
        if is_resolved and not holding.is_squash:
            doubtful, strange = strange, known.strange_files(code, _variants(holding, catalog))
    tests, left = tests_of(holding, catalog)
    delta = Delta({**code.old, **tests.old}, {**code.new, **tests.new})
    return Share(delta, tuple(doubtful), is_adapted, tuple(strange), tuple(left))


def without_edited_tests(share: Share, tree: Tree) -> Share:
    """A test file that the commit made, and that the fork has changed since, is the fork's."""
    edited = []
    for path, text in share.delta.new.items():
        is_own_file = share.delta.old[path] is None and not is_torch_path(path)
        if is_own_file and tree.read(path) not in (text, None):
            edited.append(path)
    delta = share.delta.within(share.delta.new.keys() - edited)
    return replace(share, delta=delta, left=(*share.left, *edited))


def is_left(holding: Holding, catalog: Catalog, tree: Tree) -> bool:
    """Whether the tree still has something of the one patch that the holding records."""
    (record,) = holding.records
    known = ownership.of([record.fix], catalog)
    change = holding.delta.within(known.paths)
    if known.are_left(change, tree):
        return True
    is_outdated = record.fix in catalog.names and commit_messages.is_outdated(
        record, catalog.get(record.fix)
    )
    return is_outdated and change.mostly_stands(tree)


def _parent(holding: Holding) -> Tree:
    return WholeTree(Git(holding.folder), f"{holding.commit}^")


def _variants(holding: Holding, catalog: Catalog) -> list[Variant]:
    """Today's, of every patch that the commit names."""
    found: list[Variant] = []
    for name, place, _ in holding.records:
        series = catalog.get(name).series if name in catalog.names else ()
        found += series[place] if place < len(series) else ()
    return found


def _patched(holding: Holding, catalog: Catalog, parent: Tree) -> Delta | None:
    """What the recorded patch alone makes of the commit's parent, if it is known and fits."""
    change = holding.delta.in_torch
    if len(holding.records) > 1:
        return None
    record = holding.records[0]
    variants = [each for each in _variants(holding, catalog) if each.revision == record.revision]
    if not variants:
        return None
    before = ChangedTree(parent, change.old)
    # Another fix may have written among its context lines.
    stack = patch_stack.PatchStack(before)
    variant = stack.fitting(variants)
    if variant is None:
        stack = patch_stack.PatchStack(before, on=patch_stack.peel(before, catalog)[1])
        variant = stack.fitting(variants)
    with suppress(Misfit):
        new = stack.push((record.fix, record.place), variant) if variant else {}
        if new and new.keys() <= change.new.keys():
            return Delta(change.within(new).old, new)
    return None


def _in_files_of(known: ownership.Known, holding: Holding, catalog: Catalog) -> Delta:
    """The change of the fix's files. It is all of the change if nothing says which those are."""
    change = holding.delta.in_torch
    if not known.paths:
        return change
    has_moved = not any(each.paths <= change.new.keys() for each in _variants(holding, catalog))
    paths = set(known.paths)
    if has_moved and not holding.is_squash:
        paths.update(path for path in change.new if known.telling(change.added(path)))
    return change.within(paths)


def tests_of(holding: Holding, catalog: Catalog) -> tuple[Delta, list[str]]:
    """The change of the fix's test, and the files that stay as they may hold the fork's tests."""
    change = holding.delta
    todays: dict[str, bytes] = {}
    for name, place, _ in holding.records:
        if name in catalog.names:
            tree = ChangedTree(_parent(holding), dict(todays))
            todays |= fork_checks.carried(catalog.get(name), place, tree.read)
    stems = {fork_checks.stem(record.fix) for record in holding.records}
    new: dict[str, bytes | None] = {}
    left = []
    for path, text in change.new.items():
        if is_torch_path(path):
            continue
        stem = PurePosixPath(path).stem
        if path in todays and lines_of(todays[path]) <= lines_of(text):
            new[path] = todays[path]
        elif path in todays or stems & {stem, re.sub(r"_\d+$", "", stem)}:
            # An earlier revision has an earlier test, in a file that was made for it.
            if change.old[path] is None and not _is_current(holding, catalog):
                new[path] = text
            else:
                left.append(path)
    return Delta(change.within(new).old, new), left


def _is_current(holding: Holding, catalog: Catalog) -> bool:
    todays = {variant.revision for variant in _variants(holding, catalog)}
    return all(record.revision in todays for record in holding.records)
