"""Which part of a commit is the fix. An amend or a squash may have put the fork's work in it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from torch_overlay.patchset import commit_messages, fork_checks, mailbox, released
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import is_torch_path
from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import revisions, stacking
from torch_overlay.planning.applying import Misfit
from torch_overlay.planning.trees import ChangedTree, Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout.git_trees import WholeTree
from torch_overlay.targets.checkout.ledger import Delta, Holding, lines_of


@dataclass(frozen=True)
class Share:
    delta: Delta  # what is undone when the fix comes off
    doubtful: tuple[str, ...] = ()  # the files in which that may undo the fork's work too
    is_adapted: bool = False  # the commit changes the fix's files otherwise than the patch does


def of_follow_up(holding: Holding, earlier: Sequence[Holding]) -> Share:
    """A commit of the fork's that adapts the `earlier` ones. Its other files are the fork's."""
    paths = {path for each in earlier for path in each.delta.new}
    delta = holding.delta.within(paths)
    return Share(delta, tuple(delta.new), is_adapted=True)


def of_commit(holding: Holding, catalog: Catalog) -> Share:
    if commit_messages.removals_in(holding.message):
        return Share(holding.delta)  # a squash of a refresh, which lists only our commits
    parent = WholeTree(Git(holding.folder), f"{holding.commit}^")
    change = holding.delta.in_torch
    tests, doubtful = _tests(holding, catalog, parent)
    is_adapted = False
    if _is_as_recorded(holding):
        code = change
    elif patched := _patched(holding, catalog, parent):
        code = patched
        is_adapted = any(change.new[path] != text for path, text in patched.new.items())
    else:
        code, strange = _by_file(holding, catalog)
        doubtful += strange
    delta = Delta({**code.old, **tests.old}, {**code.new, **tests.new})
    return Share(delta, tuple(doubtful), is_adapted)


def _is_as_recorded(holding: Holding) -> bool:
    change = holding.delta.in_torch
    made = Variant("", b"", mailbox.compare(change.old, change.new))
    return [record.revision for record in holding.records] == [made.revision]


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
    stack = stacking.PatchStack(before)
    variant = stack.fitting(variants)
    if variant is None:
        stack = stacking.PatchStack(before, on=stacking.peel(before, catalog)[1])
        variant = stack.fitting(variants)
    with suppress(Misfit):
        new = stack.push((record.fix, record.place), variant) if variant else {}
        if new and new.keys() <= change.new.keys():
            return Delta(change.within(new).old, new)
    return None


def _by_file(holding: Holding, catalog: Catalog) -> tuple[Delta, list[str]]:
    """The change of the fix's files, and those of them that gain a line which is not the fix's."""
    change, variants = holding.delta.in_torch, _variants(holding, catalog)
    paths = {path for variant in variants for path in variant.paths}
    known = revisions.checksums(revisions.added_by(variants))
    for name in (record.fix for record in holding.records if record.fix in released.FIXES):
        paths.update(released.FIXES[name]["paths"].split())
        words = f"{released.FIXES[name]['lines']} {released.FIXES[name]['common']}".split()
        known |= {int(word, 16) for word in words}
    is_known = bool(paths)
    has_moved = not any(variant.paths <= change.new.keys() for variant in variants)
    own, strange = [], []
    for path in change.new:
        added = revisions.checksums(change.added(path))
        if path in paths or not is_known or (has_moved and added & known):
            own.append(path)
            if added - known:
                strange.append(path)
    return change.within(own), strange


def _tests(holding: Holding, catalog: Catalog, parent: Tree) -> tuple[Delta, list[str]]:
    """The change of the fix's test, and its files if they may hold the fork's tests too."""
    change = holding.delta
    todays: dict[str, bytes] = {}
    stems = tuple(fork_checks.stem(record.fix) for record in holding.records)
    for name, place, _ in holding.records:
        if name in catalog.names:
            todays |= fork_checks.carried(catalog.get(name), place, parent.read)
    plans = [line.split() for line in holding.message.splitlines()]
    named = {words[1] for words in plans if words[1:] and words[0] in ("python", "pytest")}
    new: dict[str, bytes | None] = {}
    doubtful = []
    for path, text in change.new.items():
        if is_torch_path(path):
            continue
        if path in todays and lines_of(todays[path]) <= lines_of(text):
            new[path] = todays[path]
        elif path in todays or path in named or PurePosixPath(path).stem in stems:
            new[path] = text
            # An earlier revision has an earlier test, which cannot be told from an edited one.
            if change.old[path] is not None or _is_current(holding, catalog):
                doubtful.append(path)
    return Delta(change.within(new).old, new), doubtful


def _is_current(holding: Holding, catalog: Catalog) -> bool:
    todays = {variant.revision for variant in _variants(holding, catalog)}
    return all(record.revision in todays for record in holding.records)
