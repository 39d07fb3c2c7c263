"""Commits fixes onto a topic branch for a release branch. See Note [Progress lives in git]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from torch_overlay.backport import merging, scratches
from torch_overlay.backport.scratches import Request, Scratch
from torch_overlay.errors import ConflictError, OverlayError
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.patchset.mailbox import IDENTITY
from torch_overlay.planning.plan import Plan, State, Status, Step, refuse_invalid_python
from torch_overlay.planning.stacking import Key
from torch_overlay.planning.trees import FolderTree, version_of
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import history, writing
from torch_overlay.targets.checkout.git_trees import CommitTree
from torch_overlay.targets.checkout.repository import Branch, Repository

_MERGED = "merged three-way"
_THERE = "the branch already has the same change"
# A dry run's commits are thrown away, so they need no hook, key or identity.
_DRY_RUN = writing.NO_HOOKS | IDENTITY | {"commit.gpgSign": "false"}


class BranchResult(str, Enum):
    COMMITTED = "committed"
    UNCHANGED = "unchanged"
    CONFLICT = "conflict"
    ERROR = "error"
    ABORTED = "aborted"


@dataclass
class BranchOutcome:
    """What became of one branch. It is filled in as the work goes."""

    branch: Branch
    catalog: Catalog
    version: str
    result: BranchResult = BranchResult.UNCHANGED
    statuses: dict[str, Status] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)  # the fixes that got a commit
    commit: str | None = None  # with the fixes on
    topic: str | None = None  # where there is such a branch
    work_tree: Path | None = None  # where one is kept
    conflicts: list[str] = field(default_factory=list)
    note: str = ""
    error: OverlayError | None = None

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else int(self.result is BranchResult.CONFLICT)


@dataclass(frozen=True)
class Backport:
    repository: Repository
    catalog: Catalog
    request: Request
    dry_run: bool = False
    hooks: bool = True

    def start(self) -> BranchOutcome:
        outcome = self._outcome()
        try:
            for scratch, waiting in [] if self.dry_run else scratches.stopped(self.repository):
                if waiting.branch.topic == self._branch.topic and scratch.folder.exists():
                    self._describe_stop(scratch, outcome)
                    return outcome
                if waiting.branch.topic == self._branch.topic:
                    scratch.remove()  # the user deleted the folder
            self._start(outcome)
        except OverlayError as error:
            self._fail(outcome, error)
        return outcome

    def resume(self, scratch: Scratch) -> BranchOutcome:
        outcome = self._outcome()
        try:
            git = self._describe_stop(scratch, outcome)
            if not outcome.conflicts:
                self.repository.require_identity()
                merging.conclude(git)
                outcome.result, outcome.changed = BranchResult.UNCHANGED, self._unpublished(git)
                self._carry_on(scratch, self._plan(git.text("rev-parse", "HEAD")), outcome)
                if outcome.result is not BranchResult.CONFLICT:
                    scratch.remove()
                    outcome.work_tree = None
        except OverlayError as error:
            self._fail(outcome, error)
        return outcome

    def abort(self, scratch: Scratch) -> BranchOutcome:
        scratch.remove()
        return replace(self._outcome(), result=BranchResult.ABORTED)

    @property
    def _branch(self) -> Branch:
        return self.request.branch

    @property
    def _chosen(self) -> Sequence[Fix]:
        return [self.catalog.get(name) for name in self.request.fixes]

    def _outcome(self) -> BranchOutcome:
        version = version_of(CommitTree(self.repository.git, self._branch.commit))
        topic = self._branch.topic if self._topic_tip() else None
        return BranchOutcome(self._branch, self.catalog, version, topic=topic)

    def _topic_tip(self) -> str | None:
        return self.repository.commit_of(f"refs/heads/{self._branch.topic}")

    def _plan(self, commit: str, vouched: Mapping[Key, str] | None = None) -> Plan:
        tree = CommitTree(self.repository.git, commit)
        return history.plan_for(tree, self.catalog, self._chosen, vouched)

    def _settings(self) -> Mapping[str, str]:
        if self.dry_run or not self.hooks:
            return _DRY_RUN if self.dry_run else writing.NO_HOOKS
        # A relative core.hooksPath would name a folder that our work tree leaves out.
        hooks = self.repository.git.text("rev-parse", "--git-path", "hooks")
        return {"core.hooksPath": str(self.repository.root / hooks)}

    def _start(self, outcome: BranchOutcome) -> None:
        branch, tip = self._branch, self._topic_tip()
        outcome.commit = branch.commit
        if tip and self.repository.contains(tip, branch.commit):
            outcome.commit = tip
        planned = self._plan(outcome.commit)
        diverged = (
            tip and tip != outcome.commit and not self.repository.contains(branch.commit, tip)
        )
        if tip and diverged and _has_work(planned):
            outcome.commit, planned = tip, self._plan(tip)
            outcome.note = (
                f"{branch.topic} lacks the newest commits of {branch.name}: "
                "rebase it, or delete it and run this again"
            )
        outcome.statuses = {status.fix.name: status for status in planned.statuses}
        if not _has_work(planned):
            return
        if not self.dry_run:
            self.repository.require_identity()
        self._require_movable_topic()
        fixes = self.catalog.with_prerequisites(self._chosen)
        paths = {path for fix in fixes for path in fix.paths}
        scratch = scratches.create(self.repository, branch.topic, outcome.commit, sorted(paths))
        try:
            self._carry_on(scratch, planned, outcome)
        finally:
            if not outcome.work_tree:
                scratch.remove()

    def _carry_on(self, scratch: Scratch, planned: Plan, outcome: BranchOutcome) -> None:
        """Commit what the plan holds, and plan again after each merge."""
        git = scratch.git(self._settings())
        vouched: dict[Key, str] = {}  # patches that merged to nothing, and so have no commit
        failed: set[str] = set()
        outcome.statuses = {status.fix.name: status for status in planned.statuses}
        waiting = list(outcome.statuses)
        while waiting:
            name = waiting.pop(0)
            status = next(status for status in planned.statuses if status.fix.name == name)
            if outcome.statuses[name].detail != _MERGED:
                outcome.statuses[name] = status
            if blocking := failed.intersection(status.fix.requires):
                failed.add(name)
                outcome.statuses[name] = replace(status, detail=f"waits for {min(blocking)}")
                continue
            for step in (s for s in (*planned.steps, *planned.held_back) if s.fix.name == name):
                writing.stage(git, step.after)
                self._commit(git, step.fix, step.index, step.variant, outcome)
            if status.state is not State.CONFLICT:
                continue
            if self._merge(git, status, outcome, vouched):
                planned = self._plan(git.text("rev-parse", "HEAD"), vouched)
                if len(status.variants) < len(status.fix.series):
                    waiting.insert(0, name)
            elif self.dry_run:
                failed.add(name)
                git.run("reset", "-q", "--hard")
            else:
                scratch.keep(self.request)
                self._describe_stop(scratch, outcome)
                return
        outcome.commit = git.text("rev-parse", "HEAD")
        if failed:
            outcome.result = BranchResult.CONFLICT
        elif outcome.changed:
            self._publish(outcome.commit, outcome)

    def _merge(
        self, git: Git, status: Status, outcome: BranchOutcome, vouched: dict[Key, str]
    ) -> bool:
        """Merge the patch that does not fit. Returns whether that went without a conflict."""
        fix, index = status.fix, len(status.variants) - 1
        if not status.variants:
            raise ConflictError(f"{fix.name} has no patch file", "Name the other fixes with --fix.")
        variant = status.variants[index]
        if conflicts := merging.merge(git, self.catalog, fix, index, variant, self._branch.short):
            outcome.statuses[fix.name] = status
            outcome.conflicts = sorted({*outcome.conflicts, *conflicts})
            return False
        if merging.has_staged(git):
            remark = "The branch had changed near the patch, and git merged the two."
            self._commit(git, fix, index, variant, outcome, remark)
            outcome.statuses[fix.name] = replace(outcome.statuses[fix.name], detail=_MERGED)
        elif fix.name not in outcome.changed:
            outcome.statuses[fix.name] = replace(status, state=State.APPLIED, detail=_THERE)
        vouched[fix.name, index] = outcome.statuses[fix.name].detail
        return True

    def _commit(
        self,
        git: Git,
        fix: Fix,
        index: int,
        variant: Variant,
        outcome: BranchOutcome,
        remark: str = "",
    ) -> None:
        message = commit_messages.compose(fix, index, variant, self._branch.short, remark)
        before, after = (
            {path: tree.read(path) for path in variant.paths}
            for tree in (CommitTree(git, git.text("rev-parse", "HEAD")), FolderTree(git.folder))
        )
        try:
            refuse_invalid_python([Step(fix, index, variant, before, after)], self._branch.name)
            writing.commit(git, fix.name, message)
        except OverlayError:
            git.attempt("reset", "-q", "--hard")  # a kept work tree must be fit to continue
            raise
        status = outcome.statuses[fix.name]
        state = State.NEEDED if self.dry_run else State.APPLIED
        detail = _MERGED if status.detail == _MERGED else ""
        outcome.statuses[fix.name] = replace(status, state=state, detail=detail)
        outcome.changed += [] if fix.name in outcome.changed else [fix.name]

    def _require_movable_topic(self) -> None:
        topic = self._branch.topic
        listing = ("for-each-ref", "--format=%(refname:lstrip=2) %(worktreepath)")
        for row in self.repository.git.text(*listing, "refs/heads/backport").splitlines():
            name, _, folder = row.partition(" ")
            if name == topic and folder:
                raise OverlayError(
                    f"{topic} is checked out in {folder}, so it cannot be moved",
                    "Switch to another branch there, or use `apply --checkout --commit`.",
                )
            if topic.startswith(f"{name}/") or name.startswith(f"{topic}/"):
                raise OverlayError(
                    f"the branch {name} stands in the way of {topic}",
                    "Rename it with `git branch -m`.",
                )

    def _publish(self, commit: str, outcome: BranchOutcome) -> None:
        topic, tip = self._branch.topic, self._topic_tip()
        if not self.dry_run:
            if tip and not self.repository.contains(commit, tip):
                raise OverlayError(
                    f"{topic} has got other commits since this backport began",
                    "Rename it with `git branch -m`, then run this again.",
                )
            self._require_movable_topic()
            self.repository.git.run("branch", "--force", "--no-track", topic, commit)
            outcome.topic = topic
        outcome.result = BranchResult.COMMITTED

    def _unpublished(self, git: Git) -> list[str]:
        """The fixes that have a commit in the work tree, but not yet on a branch."""
        known = filter(None, (self._branch.commit, self._topic_tip()))
        return history.fixes_in(git, "HEAD", "--not", *known)

    def _describe_stop(self, scratch: Scratch, outcome: BranchOutcome) -> Git:
        outcome.work_tree = scratch.folder
        if not scratch.is_linked:
            raise OverlayError(
                f"the work tree {scratch.folder} is gone, or no longer tied to this repository",
                "If you moved the repository, run `git worktree repair`. "
                "Otherwise run `backport --abort` and start again.",
            )
        git = scratch.git(self._settings())
        outcome.result, outcome.commit = BranchResult.CONFLICT, None
        outcome.conflicts = merging.unresolved(git, self._branch.commit)
        outcome.changed = self._unpublished(git)
        statuses = self._plan(git.text("rev-parse", "HEAD")).statuses
        outcome.statuses = {status.fix.name: status for status in statuses}
        return git

    def _fail(self, outcome: BranchOutcome, error: OverlayError) -> None:
        outcome.result, outcome.error, outcome.commit = BranchResult.ERROR, error, None
        if not outcome.work_tree:  # its commits went with it
            for name in outcome.changed:
                outcome.statuses[name] = replace(outcome.statuses[name], state=State.NEEDED)
            outcome.changed = []


def _has_work(planned: Plan) -> bool:
    return any(status.state in (State.NEEDED, State.CONFLICT) for status in planned.statuses)
