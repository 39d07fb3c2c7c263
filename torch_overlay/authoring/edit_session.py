"""`edit`: a work tree of a release, with one commit for each patch."""

from collections.abc import Sequence
from pathlib import Path

from torch_overlay.authoring import drifted_files, file_merges, ports, propagation
from torch_overlay.authoring.ports import MergedTree, Port, Snapshot
from torch_overlay.authoring.workbench import BenchCommit, Workbench
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import mailbox, versions
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import patch_stack, plan
from torch_overlay.planning.plan import Plan, State


def open_release(
    release: str, catalog: Catalog, choice: Choice, patches: Sequence[Path], folder: Path
) -> dict[str, str]:
    """Make the work tree. Returns what became of each fix."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OverlayError(f"{folder} is not an empty folder", "Choose another with --out.")
    tree = Snapshot(release, {})
    commits: list[BenchCommit] = []
    outcomes = {}
    planned = plan.make(tree, catalog, catalog.select(choice))
    for status in planned.statuses:
        fix = status.fix
        if not fix.series:
            message, author = fix.summary or fix.name, ports.author_of(fix)
            commits.append(BenchCommit(fix.name, message, author, tree))
            outcomes[fix.name] = "empty commit: write the change, then save"
        elif status.state in (State.NEEDED, State.CONFLICT):
            if port := _as_planned(fix, tree, planned):
                outcomes[fix.name] = "committed"
            else:
                port, outcomes[fix.name] = _brought_over(fix, tree, catalog)
            for commit in zip(port.messages, port.authors, port.trees[1:], strict=True):
                commits.append(BenchCommit(fix.name, *commit))
            tree = port.trees[-1]
        else:
            outcomes[fix.name] = f"no commit: {status.state.value}"
    bench = Workbench.create(folder, release, patches, choice.names)
    bench.write(commits)
    bench.mark_saved()
    return outcomes


def _as_planned(fix: Fix, tree: Snapshot, planned: Plan) -> Port | None:
    """The fix as `apply` puts it on, unless a fix that had to be merged has changed its files."""
    trees, messages, authors = [tree], [], []
    for step in planned.steps:
        if step.fix.name != fix.name:
            continue
        if any(trees[-1].read(path) != content for path, content in step.before.items()):
            return None
        trees.append(trees[-1].with_changes(step.after))
        messages.append(ports.message_of(fix, step.variant))
        authors.append(ports.author_of(fix, step.variant))
    return Port(tuple(trees), tuple(messages), tuple(authors)) if messages else None


def _brought_over(fix: Fix, tree: Snapshot, catalog: Catalog) -> tuple[Port, str]:
    """The fix's patches on top of the tree. What does not merge is there between markers."""
    conflicts: list[str] = []

    def keep_markers(merged: MergedTree) -> Snapshot:
        conflicts.extend(merged.conflicts)
        return merged.tree

    source = _nearest(fix, tree.release, catalog)
    if source:
        port = propagation.rebased(source, tree, keep_markers)
        outcome = "committed" if source.release == tree.release else f"merged from {source.release}"
    else:
        port, outcome = _from_hunks(fix, tree, keep_markers), "merged from its patch files"
    if conflicts:
        outcome = f"conflict markers committed in {', '.join(dict.fromkeys(conflicts))}: mend them"
    return port, outcome


def _nearest(fix: Fix, release: str, catalog: Catalog) -> Port | None:
    names = {v.name for patch in fix.series for v in patch if v.name in versions.RELEASES}
    written = {r for r in versions.RELEASES if fix.releases and r in fix.releases} or names
    order = versions.known([release])
    for other in sorted(
        {release, *written}, key=lambda r: abs(order.index(r) - order.index(release))
    ):
        if port := ports.stored(fix, other, catalog):
            return port
    return None


def _from_hunks(fix: Fix, tree: Snapshot, settle: propagation.Settle) -> Port:
    """For patches that fit no release, such as those written for a fork."""
    trees, messages, authors = [tree], [], []
    for patch in fix.series:
        variant = patch_stack.preferred(patch, tree.release)[0]
        sides: dict[str, drifted_files.Sides] = {}
        for diff in variant.diffs:
            content = tree.read(diff.path)
            if content is None and not diff.creates:
                hunks = b"".join(map(mailbox.hunk_text, diff.hunks))
                sides[diff.path] = b"", file_merges.marked(b"", hunks)
            else:
                sides[diff.path] = drifted_files.rebuilt(diff, content)
        base, patched = (tree.with_changes({p: s[n] for p, s in sides.items()}) for n in (0, 1))
        tree = settle(ports.merge(base, tree, patched))
        trees.append(tree)
        messages.append(ports.message_of(fix, variant))
        authors.append(ports.author_of(fix, variant))
    return Port(tuple(trees), tuple(messages), tuple(authors))
