"""No tree that still has a fault passes for mended: every fix, on real releases."""

import difflib
import re
from dataclasses import replace
from functools import cache
from itertools import pairwise

import pytest

from torch_overlay.authoring import file_merges
from torch_overlay.patchset import probed_releases, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning import code, detection, plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, FolderTree, RememberedTree
from torch_overlay.targets.checkout.ledger import Delta

from .mutations import CATALOG, Case, code_in

MINORS = [release for release in versions.RELEASES if release.endswith(".0")]
GREEN = (State.APPLIED, State.UPSTREAM, State.NOT_APPLICABLE)


@pytest.fixture(scope="module")
def trees(release_sources):
    return {r: RememberedTree(FolderTree(release_sources(r))) for r in MINORS}


@pytest.fixture(scope="module")
def statuses(trees):
    """Call with a release for the status of each fix."""
    return cache(lambda r: {s.fix.name: s for s in plan.make(trees[r], CATALOG()).statuses})


@pytest.fixture(scope="module")
def latest_cases(trees, statuses):
    """Each fix, on the last release that needs it."""
    last = {n: r for r in MINORS for n, s in statuses(r).items() if s.state is State.NEEDED}
    return [Case(trees[release], name) for name, release in last.items()]


def steps_between_releases(statuses, new_state):
    for old, new in pairwise(MINORS):
        for name, status in statuses(old).items():
            if status.state is State.NEEDED and statuses(new)[name].state is new_state:
                yield name, old, new


def edited_by_a_vendor(tree, paths):
    return ChangedTree(tree, {p: tree.read(p) + b"vendor = 1\n" for p in paths if tree.read(p)})


def is_refused(status):
    return status.state is State.CONFLICT or status.outdated


def merged(case, tree):
    """That tree with the case's patches merged in by git, or None if they conflict."""
    changes = dict(case.planned.changes)
    for path, patched in case.planned.changes.items():
        if (base := case.stock.read(path)) is not None:
            result = file_merges.by_git(base, patched, tree.read(path) or b"")
            if not result.clean:
                return None
            changes[path] = result[0]
    return ChangedTree(tree, changes)


def test_a_patch_that_was_carried_to_a_release_with_another_variant(trees, statuses):
    seen, wrong = set(), []
    for name, old, new in steps_between_releases(statuses, State.NEEDED):
        one, other = (statuses(release)[name].variants for release in (old, new))
        if [v.revision for v in one] == [v.revision for v in other]:
            continue
        fresh = Case(trees[new], name)
        carried = merged(Case(trees[old], name), trees[new])
        paths = carried and fresh.planned.changes
        if carried and code_in(carried, paths) != code_in(fresh.patched, paths):
            seen.add(name)
            for tree in (carried, edited_by_a_vendor(carried, paths)):
                wrong += [(name, new)] if not is_refused(fresh.status(tree)) else []
    assert {"dtensor-scale-partial", "fsdp2-lone-head-casts"} <= seen
    assert not wrong


def with_a_call_renamed(lines):
    """The first call among the lines, as a vendor might have it. Empty if they have none."""
    text = b"".join(lines)
    found = re.search(rb"(?m)^(?! *(def |from |import ))[^#\n]*?\w\(", code.blanked(text))
    return found and text[: found.end() - 1] + b"_v(" + text[found.end() :]


def hasty_resolutions(old, new):
    """The fork has reworded what an edit removes, and its side is kept, or both are."""
    before, after = old.splitlines(True), new.splitlines(True)
    for tag, i, j, k, m in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if tag != "equal" and (forks := with_a_call_renamed(before[i:j])):
            for kept in {forks, forks + b"".join(after[k:m])}:
                text = b"".join([*after[:k], kept, *after[m:]])
                if not code.syntax_error(text):
                    yield i + 1, text


def test_removed_lines_that_a_merge_has_kept_in_other_words(latest_cases):
    tried, wrong = 0, []
    for case in latest_cases:
        step = case.steps[-1]
        for path in (path for path, old in step.before.items() if old):
            for line, text in hasty_resolutions(step.before[path], step.after[path]):
                tried += 1
                tree = ChangedTree(case.patched, {path: text})
                if Delta(step.before, step.after).is_whole(tree):
                    wrong.append((case.name, line, "its commit is whole"))
                if (state := case.status(tree).state) in GREEN:
                    wrong.append((case.name, line, state.value))
    assert tried > 60
    assert not wrong


def test_a_cure_is_known_by_what_it_has():
    by_absence = {f.name for f in CATALOG().fixes for probe in f.fixed if not probe.contains}
    assert by_absence == {"dtensor-scale-partial"}  # a whole function is gone


def test_a_vendors_words_for_the_faulty_code_are_no_cure(latest_cases):
    wrong = []
    for case in latest_cases:
        for probe in (probe for probe in case.catalog.get(case.name).fixed if probe.lacks):
            text = (case.stock.read(probe.path) or b"").decode()
            reworded = re.sub(probe.lacks, lambda m: f"{m[0][:-2]}_v{m[0][-2:]}", text).encode()
            if text and case.status(ChangedTree(case.stock, {probe.path: reworded})).state in GREEN:
                wrong.append(case.name)
    assert not wrong


def test_a_feature_is_named_or_else_known_by_the_code_around_it(latest_cases):
    """A vendor leaves a name alone. Any other probe may fail on a tree that has the feature."""
    wrong = []
    for case in latest_cases:
        fix = case.catalog.get(case.name)
        used = [probe for probe in fix.feature if detection.matches(probe, case.stock)]
        name = r"(\^?(def|class) )?\w*(\\\()?"
        # These ask only for a file or function, or for either of two signs.
        if any(not probe.contains or "|" in probe.contains for probe in used):
            continue
        if any(re.fullmatch(name, probe.contains) and not probe.lacks for probe in used):
            continue
        failing = replace(fix, feature=(replace(used[0], contains="other words"),))
        catalog = Catalog(tuple(failing if f is fix else f for f in case.catalog.fixes))
        if (
            plan.make(edited_by_a_vendor(case.stock, fix.paths), catalog).statuses[-1].state
            in GREEN
        ):
            wrong.append(case.name)
    assert not wrong


def test_upstreams_cure_without_one_of_its_files(trees, statuses):
    tried, wrong = 0, []
    for name, old, new in steps_between_releases(statuses, State.UPSTREAM):
        case = Case(trees[old], name)
        for path in (path for step in case.steps for path in step.after):
            before, after = trees[old].read(path), trees[new].read(path)
            if before and after and code.only(before) != code.only(after):
                tried += 1
                if case.status(ChangedTree(trees[new], {path: before})).state in GREEN:
                    wrong.append((name, path.rpartition("/")[2]))
    assert tried > 40
    # Upstream's cure leaves these files alone.
    assert sorted(wrong) == [
        ("dcp-fsdp1-process-group", "_optim_utils.py"),
        ("fsdp2-idle-unit-reduce", "_fsdp_param_group.py"),
    ]


def test_upstreams_cure_without_one_of_its_sites(trees):
    case, path = (
        Case(trees["2.10.0"], "tp-frozen-params"),
        "torch/distributed/tensor/parallel/style.py",
    )
    text = trees["2.11.0"].read(path)
    places = list(re.finditer(rb"requires_grad=[\w.]+,?", text))
    assert len(places) == 5
    for place in places:
        tree = ChangedTree(trees["2.11.0"], {path: text[: place.start()] + text[place.end() :]})
        assert case.status(tree).state is State.CONFLICT


@pytest.mark.parametrize("left", [None, b"from ._impl import *\n"], ids=["renamed", "split"])
def test_a_file_that_a_fork_has_moved_still_needs_its_fix(trees, left):
    case, folder = Case(trees["2.10.0"], "dcp-flush-before-sync"), "torch/distributed/checkpoint"
    moved = {f"{folder}/filesystem.py": left, f"{folder}/__init__.py": b""}
    assert case.status(ChangedTree(case.stock, moved)).state is State.CONFLICT
    removed = dict.fromkeys(moved)
    assert case.status(ChangedTree(case.stock, removed)).state is State.NOT_APPLICABLE


def test_a_reworded_line_does_not_hide_a_feature_that_is_new_in_its_release(trees):
    case = Case(trees["2.10.0"], "fsdp2-divide-factor")
    (path,) = case.planned.changes
    text = case.stock.read(path).replace(
        b"reduce_output.copy_(reduce_scatter_input / gradient_divide_factor)",
        b"torch.div(reduce_scatter_input, gradient_divide_factor, out=reduce_output)",
    )
    assert case.status(ChangedTree(case.stock, {path: text})).state is State.CONFLICT


@pytest.mark.parametrize("release", MINORS)
def test_a_vendors_line_elsewhere_changes_no_state(trees, statuses, release):
    paths = {path for fix in CATALOG().fixes for path in fix.paths if path.endswith(".py")}
    planned = plan.make(edited_by_a_vendor(trees[release], paths), CATALOG())
    for status in planned.statuses:
        assert status.state is statuses(release)[status.fix.name].state, status.detail


def test_every_fix_has_a_record_of_the_releases():
    assert set(probed_releases.LIKENESS) == set(CATALOG().names), "run scripts/record-releases"


def test_no_other_variant_stands_in_where_a_vendor_changed_a_removed_line(trees, statuses):
    """A sibling function, or a smaller variant, may still fit."""
    wrong, tried = [], 0
    for name, status in statuses("2.10.0").items():
        fix, own = status.fix, status.variants
        if status.state is not State.NEEDED or fix.requires or len(fix.series[0]) < 2:
            continue
        for diff in own[0].diffs:
            text = trees["2.10.0"].read(diff.path)
            for edit in (each for each in diff.edits if each.old.strip() and each.old in text):
                changed = edit.old.replace(b"(", b"(  ", 1).replace(b" = ", b"  =  ", 1)
                tree = ChangedTree(trees["2.10.0"], {diff.path: text.replace(edit.old, changed, 1)})
                after, tried = plan.make(tree, CATALOG(), [fix]).statuses[-1], tried + 1
                if after.state is not State.NEEDED:
                    continue
                if detection.substance(after.variants[0].diffs) != detection.substance(
                    own[0].diffs
                ):
                    wrong.append((name, after.variants[0].name))
    assert tried > 20 and not wrong


def test_a_hunk_of_ours_that_a_merge_has_left_beside_upstreams_cure(trees):
    """This one uses a name that went with the other hunk."""
    case = Case(trees["2.10.0"], "dcp-returned-metadata")
    path, line = "torch/distributed/checkpoint/filesystem.py", b" = self.storage_meta()\n"
    ours = b"        vars(returned).update(vars(metadata))\n"
    text = trees["2.12.0"].read(path)
    assert text.count(line) == 1 and line + ours in case.planned.changes[path]
    status = case.status(ChangedTree(trees["2.12.0"], {path: text.replace(line, line + ours)}))
    assert status.state is State.CONFLICT and "--refresh" in status.detail
