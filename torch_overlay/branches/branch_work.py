"""How a backport and a pick start, stop at a conflict, go on and end.

See Note [Progress lives in git].
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Generic, TypeVar

from torch_overlay.branches import final_check, scratches, three_way
from torch_overlay.branches.outcomes import BranchOutcome, BranchResult
from torch_overlay.branches.scratches import Request, Scratch
from torch_overlay.branches.topics import Topic
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.patch_stack import Key
from torch_overlay.planning.trees import version_of
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import history
from torch_overlay.targets.checkout.git_trees import CommitTree, WholeTree

Outcome = TypeVar("Outcome", bound=BranchOutcome)


class BranchWork(ABC, Generic[Outcome]):
    """The work of one command on one branch. An error ends up in the outcome."""

    outcome_type: type[Outcome]

    def __init__(self, topic: Topic, catalog: Catalog, request: Request) -> None:
        self.topic, self.catalog, self.request = topic, catalog, request
        self.repository, self.branch = topic.repository, topic.branch
        version = version_of(WholeTree(self.repository.git, self.branch.commit))
        self.outcome = self.outcome_type(self.branch, catalog, version)
        self.outcome.topic = topic.name if topic.tip() else None
        self._adopt(request)

    def start(self) -> Outcome:
        with self._reporting():
            stop = not self.topic.dry_run and scratches.waiting_for(
                self.repository, self.topic.name
            )
            if stop:
                scratches.require_kind(stop[1], self.request.command)
                self._adopt(stop[1])
                self._describe_stop(stop[0])
            else:
                self._start()
        return self.outcome

    def resume(self, scratch: Scratch, *, skip: bool) -> Outcome:
        with self._reporting():
            git = self._describe_stop(scratch)
            if self.outcome.conflicts and not skip:
                return self.outcome
            self.repository.require_identity()
            try:
                self._skip(git) if skip else self._conclude(git)
                self.outcome.result, self.outcome.conflicts = BranchResult.UNCHANGED, []
                self._carry_on(scratch, git)
            finally:
                scratch.keep(self._progress())
            if self.outcome.result is not BranchResult.CONFLICT:
                scratch.remove()
                self.outcome.work_tree = None
        return self.outcome

    def abort(self, scratch: Scratch) -> Outcome:
        scratch.remove()
        made = self.outcome
        return self.outcome_type(
            self.branch, self.catalog, made.version, BranchResult.ABORTED, topic=made.topic
        )

    @abstractmethod
    def _start(self) -> None:
        """Find where to begin, and `_work_from` there if there is anything to do."""

    @abstractmethod
    def _carry_on(self, scratch: Scratch, git: Git) -> None:
        """Commit what is left to do. It ends in `_stop` or `_finish`."""

    @abstractmethod
    def _conclude(self, git: Git) -> None:
        """Commit the user's resolution."""

    @abstractmethod
    def _skip(self, git: Git) -> None:
        """Give up what is in conflict."""

    @abstractmethod
    def _forget_commits(self) -> None:
        """After an error, they went with the work tree."""

    def _adopt(self, request: Request) -> None:
        self.request, self.outcome.skipped = request, request.skipped

    def _progress(self) -> Request:
        return self.request

    def _work_from(self, commit: str, paths: Iterable[str] = ()) -> None:
        scratch = scratches.create(self.repository, self.topic.name, commit, paths)
        try:
            self._carry_on(scratch, scratch.git(self.topic.settings()))
        finally:
            if not self.outcome.work_tree:
                scratch.remove()

    def _require_writable(self) -> None:
        if not self.topic.dry_run:
            self.repository.require_identity()
        self.topic.require_movable()

    def _stop(self, scratch: Scratch, conflicts: list[str]) -> None:
        self.outcome.result, self.outcome.conflicts = BranchResult.CONFLICT, conflicts
        if not self.topic.dry_run:
            scratch.keep(self._progress())
            self._describe_stop(scratch)
            self.outcome.conflicts = conflicts

    def _finish(self, git: Git, added: Collection[str], vouched: Mapping[Key, str]) -> None:
        """`added` are the fixes that went on. `vouched` is as for `plan.make`."""
        outcome, unpublished = self.outcome, self._unpublished()
        outcome.commit = git.text("rev-parse", "HEAD")
        outcome.removed = history.removals_in(git, *unpublished)
        outcome.commit_count = int(git.text("rev-list", "--count", *unpublished))
        if outcome.commit_count and outcome.result is not BranchResult.CONFLICT:
            oldest = git.text("rev-list", "--topo-order", *unpublished).split()[-1]
            before = CommitTree(git, git.text("rev-parse", f"{oldest}^"))
            tree = CommitTree(git, outcome.commit)
            final_check.require_sound(before, tree, self.catalog, added, outcome.removed, vouched)
            if not self.topic.dry_run:
                self.topic.publish(outcome.commit)
                outcome.topic = self.topic.name
            outcome.result = BranchResult.COMMITTED

    def _unpublished(self) -> list[str]:
        """For git: the commits that are in the work tree, but not yet on a branch."""
        return ["HEAD", "--not", *filter(None, (self.branch.commit, self.topic.tip()))]

    def _describe_stop(self, scratch: Scratch) -> Git:
        outcome = self.outcome
        outcome.work_tree = scratch.folder
        scratch.require_linked(self.request.command)
        git = scratch.git(self.topic.settings())
        outcome.result, outcome.commit = BranchResult.CONFLICT, None
        outcome.conflicts = three_way.unresolved(git, self.branch.commit)
        outcome.removed = history.removals_in(git, *self._unpublished())
        return git

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OverlayError as error:
            outcome = self.outcome
            outcome.result, outcome.error, outcome.commit = BranchResult.ERROR, error, None
            if not outcome.work_tree:
                self._forget_commits()
                outcome.changed, outcome.removed = [], []
