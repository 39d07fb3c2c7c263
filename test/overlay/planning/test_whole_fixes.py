"""A fix is there whole or not at all: every fix, on real releases with one thing changed."""

import random
from dataclasses import replace
from itertools import islice

import pytest

from torch_overlay.patchset import catalog, folders
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning import code, imports, plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, FolderTree, RememberedTree

from .mutations import CATALOG, Case, code_in, essence, with_line

RELEASES = ("1.12", "2.3", "2.6", "2.9", "2.10", "2.14")
FIXES = pytest.mark.parametrize("name", CATALOG().names)


@pytest.fixture(scope="module")
def cases(release_sources):
    """Call with a fix's name for the releases that need it. None takes the same files twice."""
    trees = [RememberedTree(FolderTree(release_sources(release))) for release in RELEASES]

    def of(name):
        found = {}
        newest = FolderTree(release_sources(CATALOG().get(name).series[0][-1].name))
        for case in (Case(tree, name) for tree in (*trees, newest)):
            if case.steps:
                found.setdefault(tuple(step.variant.name for step in case.steps), case)
        assert found
        return list(found.values())

    return of


def some(items, count, seed):
    items = list(items)
    return random.Random(seed).sample(items, min(count, len(items)))


@FIXES
def test_without_any_one_edit_a_fix_is_not_there(cases, name):
    for case in cases(name):
        paths = case.planned.changes
        for tree, what in case.without_one_edit():
            planned = plan.make(tree, case.catalog)
            status = planned.statuses[-1]
            if status.state is State.CONFLICT or status.outdated:
                continue
            # What is left may be stock torch with an import more, or lack only a comment.
            mended = ChangedTree(tree, planned.changes)
            assert code_in(mended, paths) == code_in(case.patched, paths), (what, status)


def commented(line):
    return line[: code.indent(line)] + b"# " + line.lstrip()


DISABLINGS = (commented, lambda line: b"#" + line, lambda line: line.removeprefix(b"    "))


def with_a_line_disabled(case, disable, seed):
    """Trees that are valid Python, and in which one of the fix's lines does something else."""
    places = []
    for diff in (d for s in case.steps for d in s.variant.diffs if d.path.endswith(".py")):
        text = case.patched.read(diff.path) or b""
        for edit in diff.edits:
            if text.count(edit.new) == 1 and not imports.of_edit(edit):
                first = text.count(b"\n", 0, text.index(edit.new))
                places += [(diff.path, first + n) for n in range(edit.new.count(b"\n"))]
    for path, number in some(places, 12, seed):
        text = case.patched.read(path)
        lines = text.splitlines(keepends=True)
        lines[number] = disable(lines[number])
        changed = b"".join(lines)
        is_code = code.only(changed) != code.only(text)
        if is_code and code.meaning(changed) not in ("", code.meaning(text)):
            yield ChangedTree(case.patched, {path: changed}), (path, number + 1)


@FIXES
def test_with_a_line_commented_out_or_dedented_it_is_a_conflict(cases, name):
    (case,) = some(cases(name), 1, name)
    for disable in DISABLINGS:
        for tree, where in islice(with_a_line_disabled(case, disable, name), 1):
            assert case.status(tree).state is State.CONFLICT, where


@pytest.mark.parametrize(
    ("name", "line", "disable"),
    [
        ("ddp-quantization-hooks", b"        fut.wait()\n", commented),
        ("fsdp1-optim-state-on-cpu", b"        elif not cpu_offload or value", commented),
        ("fsdp2-tied-weights", b"            for param in group.fsdp_params if", DISABLINGS[2]),
    ],
)
def test_a_disabled_line_that_a_probe_would_miss(release_sources, name, line, disable):
    case = Case(FolderTree(release_sources("2.10")), name)
    changes = case.planned.changes.items()
    edited = {p: text.replace(line, disable(line), 1) for p, text in changes if line in text}
    assert case.status(ChangedTree(case.patched, edited)).state is State.CONFLICT


@FIXES
def test_with_one_harmless_line_it_is_the_whole_fix_or_a_conflict(cases, name):
    for case in some(cases(name), 3, name):
        paths = case.planned.changes
        for start, count in ((case.stock, 3), (case.patched, 1)):
            for path, number in some(case.lines_near_hunks(start), count, name):
                tree = with_line(start, path, number)
                planned = plan.make(tree, case.catalog)
                if all(status.state is not State.CONFLICT for status in planned.statuses):
                    mended = ChangedTree(tree, planned.changes)
                    assert essence(mended, paths) == essence(case.patched, paths), (path, number)


@FIXES
def test_a_line_away_from_its_hunks_changes_nothing(cases, name):
    for case in some(cases(name), 2, name):
        for path, number in some(case.lines_away_from_hunks(), 2, name):
            tree = with_line(case.stock, path, number)
            planned = plan.make(tree, case.catalog)
            assert planned.statuses[-1].state is State.NEEDED, (path, number)
            mended, paths = ChangedTree(tree, planned.changes), case.planned.changes
            assert essence(mended, paths) == essence(case.patched, paths)
            assert case.status(mended).state is State.APPLIED


@pytest.mark.parametrize("release", ["2.6", "2.7", "2.9", "2.10"])
def test_no_other_releases_variant_stands_in(release_sources, release):
    """Some variants of this fix are a part of the others."""
    case = Case(FolderTree(release_sources(release)), "dcp-async-save-leak")
    paths, conflicts = case.planned.changes, 0
    for path, number in case.lines_near_hunks(case.stock):
        tree = with_line(case.stock, path, number)
        planned = plan.make(tree, case.catalog)
        if (status := planned.statuses[-1]).state is State.CONFLICT:
            assert status.detail.startswith(f"{path}: hunk")
            conflicts += 1
        else:
            assert essence(ChangedTree(tree, planned.changes), paths) == essence(
                case.patched, paths
            )
    assert conflicts


def test_with_every_fix_on_none_hides_a_gap_in_another(release_sources):
    stock = RememberedTree(FolderTree(release_sources("2.10")))
    planned = plan.make(stock, CATALOG())
    patched, tried = ChangedTree(stock, planned.changes), 0
    for step in some(planned.steps, 25, 0):
        for diff in step.variant.diffs[-1:]:
            edit, text = diff.edits[-1], patched.read(diff.path)
            if diff.creates or not edit.new.strip() or text.count(edit.new) != 1:
                continue
            tree = ChangedTree(patched, {diff.path: text.replace(edit.new, edit.old)})
            if code_in(tree, [diff.path]) != code_in(patched, [diff.path]):
                statuses = plan.make(tree, CATALOG(), [step.fix]).statuses
                assert any(status.is_wanting for status in statuses), step.fix.name
                tried += 1
    assert tried > 10


SHADOWS = [
    "from vendor.trees import {name}",
    "from vendor import flatten as {name}",
    "try:\n    from vendor.trees import (\n        {name},\n    )\nexcept ImportError:\n    pass",
    "if True:\n    {name} = len",
    "def {name}(tree):\n    return []",
]


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize("shadow", SHADOWS)
@pytest.mark.parametrize("name", ["tree_flatten", "collect_grad_tensors"])
def test_a_vendors_name_does_not_shadow_ours(last_release, release_sources, name, shadow, patched):
    """These fixes import the one name, and define the other."""
    old = Catalog.of(map(folders.load, catalog.fix_folders(last_release / "patches")))
    fix = "fsdp2-container-copies" if name == "tree_flatten" else "fsdp2-dataclass"
    as_ones_own = Catalog.of(replace(f, own=True) for f in old.with_prerequisites([old.get(fix)]))
    stock = FolderTree(release_sources("2.10"))
    planned = plan.make(stock, as_ones_own)
    start = ChangedTree(stock, planned.changes if patched else {})
    diffs = [d for step in planned.steps if step.fix.name == fix for d in step.variant.diffs]
    paths = [d.path for d in diffs if name.encode() in b"".join(e.new for e in d.edits)]
    tree = ChangedTree(start, {p: after_imports(start.read(p), shadow, name) for p in paths[:1]})
    (status,) = (s for s in plan.make(tree, as_ones_own).statuses if s.fix.name == fix)
    assert status.state is State.CONFLICT and f"`{name}`" in status.detail


def after_imports(text, statement, name):
    end = imports.statements(text)[-1].end
    return text[:end] + statement.format(name=name).encode() + b"\n" + text[end:]
