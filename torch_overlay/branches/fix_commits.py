"""The commit of one patch of a fix, in a work tree of ours."""

from dataclasses import dataclass

from torch_overlay.branches import bases, entries, three_way
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import commit_messages, fork_checks
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import code
from torch_overlay.planning.plan import Step, refuse_invalid_python
from torch_overlay.planning.trees import FolderTree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import committer
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of
from torch_overlay.targets.checkout.repository import Branch


@dataclass(frozen=True)
class Committer:
    git: Git
    branch: Branch
    tests: bool  # whether the commits carry them

    def commit_step(self, step: Step) -> None:
        committer.stage(self.git, step.after)
        self.commit_staged(step.fix, step.index, step.variant)

    def commit_staged(self, fix: Fix, index: int, variant: Variant, remark: str = "") -> None:
        git, head = self.git, head_of(self.git)
        after = {path: FolderTree(git.folder).read(path) for path in variant.paths}
        # Each read starts git, and what a file was matters only if it is invalid now.
        before = {path: head.read(path) for path in after if code.syntax_error(after[path] or b"")}
        try:
            refuse_invalid_python([Step(fix, index, variant, before, after)], self.branch.name)
        except OverlayError:
            git.attempt("reset", "-q", "--hard")  # a kept work tree must be fit to continue
            raise
        test = self._test(fix, index, head)
        committer.stage(git, test)
        message = commit_messages.compose(fix, index, variant, self.branch.short, remark, test)
        committer.commit_or_reset(committer.as_author_of(fix, variant, git), fix.name, message)

    def merge(self, catalog: Catalog, fix: Fix, index: int, variant: Variant) -> list[str]:
        """Stage a patch that does not fit, or return the files in conflict."""
        git, head = self.git, head_of(self.git)
        test = self._test(fix, index, head)
        # This message is used only if the merge stops.
        remark = commit_messages.RESOLVED
        message = commit_messages.compose(fix, index, variant, self.branch.short, remark, test)
        base, patched = (
            entries.stored(git, side) for side in bases.of_fix(head, catalog, fix, variant)
        )
        author = committer.as_author_of(fix, variant, git).variables
        conflicts = three_way.merge(git, three_way.Proposal(base, patched, message, author))
        if conflicts:
            committer.stage(git, test)
        return conflicts

    def _test(self, fix: Fix, index: int, head: WholeTree) -> dict[str, bytes]:
        return fork_checks.carried(fix, index, head.read) if self.tests else {}
