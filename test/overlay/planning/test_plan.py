"""States come from content. These run on the real sources of each minor release."""

import pytest

from torch_overlay.patchset import catalog, versions
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, FolderTree

MINORS = list(dict.fromkeys(map(versions.minor, versions.RELEASES)))
# The first release that has the feature, and the first that has upstream's fix.
SPANS = {
    "fsdp2-dataclass": ("2.3", "2.12"),
    "ddp-dataclass": ("1.12", "2.0"),
    "no-shard-writeback": ("2.0", "2.9"),
    "sharded-state-dict-hook": ("1.12", "1.13"),
    "uneven-all-gather-extensions": ("2.4", "2.6"),
}


def states(tree):
    return {status.fix.name: status.state for status in plan.make(tree, catalog.load()).statuses}


@pytest.mark.parametrize("minor", MINORS)
def test_states_on_stock_releases(release_sources, minor):
    found = states(FolderTree(release_sources(minor)))
    assert not {State.CONFLICT, State.APPLIED} & set(found.values())
    for name, bounds in SPANS.items():
        passed = sum(MINORS.index(minor) >= MINORS.index(bound) for bound in bounds)
        assert found[name] is (State.NOT_APPLICABLE, State.NEEDED, State.UPSTREAM)[passed], name


@pytest.mark.parametrize("minor", MINORS)
@pytest.mark.parametrize("version", ["1.0.0", "2.8.0a0+nv25.06", "99.0", "nightly"])
def test_the_version_string_decides_nothing(release_sources, minor, version):
    stock = FolderTree(release_sources(minor))
    renamed = ChangedTree(stock, {"torch/version.py": f"__version__ = '{version}'\n".encode()})
    assert states(renamed) == states(stock)
    assert plan.make(renamed, catalog.load()).changes == plan.make(stock, catalog.load()).changes


@pytest.fixture
def patched(release_sources):
    """The tree with one fix on, a file that it changes, and that file's first hunk."""
    stock, fixes = FolderTree(release_sources("2.10")), catalog.load()
    (step,) = plan.make(stock, fixes, [fixes.get("fsdp2-dataclass")]).steps
    return (
        ChangedTree(stock, step.after),
        step.variant.diffs[-1].path,
        step.variant.diffs[-1].hunks[-1],
    )


@pytest.mark.parametrize("sign, state", [(b" ", State.APPLIED), (b"+", State.CONFLICT)])
def test_drifted_context_is_still_applied_but_an_edited_line_is_not(patched, sign, state):
    tree, path, hunk = patched
    line = next(line[1:] for line in hunk.lines if line[:1] == sign and line[1:].strip())
    edited = hunk.after.replace(line, line[:-1] + b"  # the fork's\n", 1)
    drifted = ChangedTree(tree, {path: tree.read(path).replace(hunk.after, edited)})
    assert states(drifted)["fsdp2-dataclass"] is state


def test_a_drifted_fix_is_not_taken_for_an_edited_copy_of_its_prerequisite(release_sources):
    stock, fixes = FolderTree(release_sources("2.10")), catalog.load()
    (step,) = plan.make(stock, fixes, [fixes.get("no-shard-writeback-shapes")]).steps
    path, hunk = step.variant.diffs[0].path, step.variant.diffs[0].hunks[0]
    drifted = step.after[path].replace(hunk.after, hunk.after.replace(b"\n", b"  # fork\n", 1))
    found = states(ChangedTree(stock, {path: drifted}))
    assert found["no-shard-writeback-shapes"] is State.APPLIED
    assert found["no-shard-writeback"] is State.UPSTREAM
