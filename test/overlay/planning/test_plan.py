"""States come from content. These run on the real sources of each minor release."""

import ast
from functools import cache

import pytest

from torch_overlay.patchset import versions
from torch_overlay.planning import imports, plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, FolderTree

from ..installs import DDP
from .mutations import CATALOG

STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"
FLAT = "torch/distributed/fsdp/_flat_param.py"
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
    return states_in(plan.make(tree, CATALOG()))


def states_in(planned):
    return {status.fix.name: status.state for status in planned.statuses}


@cache
def plan_for_stock(root):
    return plan.make(FolderTree(root), CATALOG())


@pytest.mark.parametrize("minor", MINORS)
def test_states_on_stock_releases(release_sources, minor):
    found = states_in(plan_for_stock(release_sources(minor)))
    assert not {State.CONFLICT, State.APPLIED} & set(found.values())
    for name, bounds in SPANS.items():
        passed = sum(MINORS.index(minor) >= MINORS.index(bound) for bound in bounds)
        assert found[name] is (State.NOT_APPLICABLE, State.NEEDED, State.UPSTREAM)[passed], name


@pytest.mark.parametrize("minor", MINORS)
@pytest.mark.parametrize("version", ["1.0.0", "2.8.0a0+nv25.06", "99.0", "nightly"])
def test_the_version_string_decides_nothing(release_sources, minor, version):
    stock = FolderTree(release_sources(minor))
    renamed = ChangedTree(stock, {"torch/version.py": f"__version__ = '{version}'\n".encode()})
    planned, wanted = plan.make(renamed, CATALOG()), plan_for_stock(stock.root)
    assert states_in(planned) == states_in(wanted)
    assert planned.changes == wanted.changes


def test_a_vendor_that_backported_one_file_gets_its_hunk(release_sources):
    """conda-forge's 2.5.1 has the pickler class of 2.6, which leaks."""
    path, fixes = "torch/serialization.py", CATALOG()
    newer = (release_sources("2.6") / path).read_bytes().replace(b" TypeIs", b" TypeGuard")
    vendor = ChangedTree(FolderTree(release_sources("2.5")), {path: newer})
    changes = plan.make(vendor, fixes, [fixes.get("dcp-async-save-leak")]).changes
    assert b"persistent_id = None" in changes[path]


def with_fix(release_sources, name, release="2.10"):
    stock, fixes = FolderTree(release_sources(release)), CATALOG()
    return ChangedTree(stock, plan.make(stock, fixes, [fixes.get(name)]).changes)


def edited(tree, path, old, new):
    assert old.encode() in tree.read(path)
    return ChangedTree(tree, {path: tree.read(path).replace(old.encode(), new.encode(), 1)})


@pytest.mark.parametrize(
    "prose",
    [
        "    # TODO: use collect_grad_tensors()\n",
        '    """Should call collect_grad_tensors(output) and find_tensors(output)."""\n',
    ],
)
def test_comments_and_docstrings_are_no_fix(release_sources, prose):
    stock = FolderTree(release_sources("2.10"))
    line = "def _get_module_fsdp_state(module: nn.Module) -> Optional[FSDPState]:\n"
    assert states(edited(stock, STATE, line, line + prose)) == states(stock)


@pytest.mark.parametrize("patched", [False, True])
def test_a_comment_in_every_context_changes_no_state(release_sources, patched):
    stock = FolderTree(release_sources("2.10"))
    planned = plan.make(stock, CATALOG())
    tree = ChangedTree(stock, planned.changes if patched else {})
    edits = [edit for step in planned.steps for diff in step.variant.diffs for edit in diff.edits]
    touched = {row for edit in edits for row in (edit.old + edit.new).splitlines(keepends=True)}
    near = {row for edit in edits for row in (*edit.above[-1:], *edit.below[:1])} - touched
    noted = {
        path: b"".join(
            row[:-1] + b"  # the fork's\n" if row in near and row.endswith(b":\n") else row
            for row in tree.read(path).splitlines(keepends=True)
        )
        for path in planned.changes
        if stock.read(path)
    }
    assert sum(text.count(b"the fork's") for text in noted.values()) > 10
    assert states(ChangedTree(tree, noted)) == states(tree)


@pytest.mark.parametrize("patched", [False, True])
def test_one_more_import_anywhere_changes_no_state(release_sources, patched):
    stock = FolderTree(release_sources("2.10"))
    tree = ChangedTree(stock, plan.make(stock, CATALOG()).changes if patched else {})
    text, wanted = tree.read(DDP), states(tree)
    for statement in imports.statements(text):
        more = text[: statement.start] + b"import math\n" + text[statement.start :]
        assert states(ChangedTree(tree, {DDP: more})) == wanted


def test_other_code_beside_our_patch_leaves_it_applied(release_sources):
    tree = with_fix(release_sources, "no-shard-writeback-shapes")
    line = "        flat_param = self.flat_param\n        wroteback = False\n"
    found = states(
        edited(tree, FLAT, line, "        flat_param = self.flat_param\n        wroteback = 0\n")
    )
    assert found["no-shard-writeback-shapes"] is State.APPLIED
    assert found["no-shard-writeback"] is State.UPSTREAM


@pytest.mark.parametrize("name", CATALOG().names)
def test_every_fix_can_come_out_as_upstream(release_sources, name):
    """As if PyTorch had merged it with other comments and another layout."""
    fix = CATALOG().get(name)
    tree = with_fix(release_sources, name, fix.series[0][-1].name)
    merged = {path: ast.unparse(ast.parse(text)).encode() for path, text in tree.changes.items()}
    assert states(ChangedTree(tree, merged))[name] is State.UPSTREAM
