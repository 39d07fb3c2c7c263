"""The topic branch of a release branch. It moves once, when all its commits are made."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.mailbox import IDENTITY
from torch_overlay.targets.checkout import committer
from torch_overlay.targets.checkout.repository import Branch, Repository

# A dry run's commits are thrown away, so they need no hook, key or identity.
_DRY_RUN = committer.NO_HOOKS | IDENTITY | {"commit.gpgSign": "false"}


@dataclass(frozen=True)
class Topic:
    repository: Repository
    branch: Branch
    dry_run: bool = False
    hooks: bool = True

    @property
    def name(self) -> str:
        return self.branch.topic

    def tip(self) -> str | None:
        return self.repository.commit_of(f"refs/heads/{self.name}")

    def start(self) -> str:
        """The tip if it is ahead of the release branch, and else that branch."""
        tip = self.tip()
        is_ahead = tip and self.repository.contains(tip, self.branch.commit)
        return tip if tip and is_ahead else self.branch.commit

    def diverged_tip(self) -> str | None:
        """The tip, if each of the two branches has commits that the other lacks."""
        tip = self.tip()
        if not tip or tip == self.start() or self.repository.contains(self.branch.commit, tip):
            return None
        if self.branch.own_topic:  # It may be another release's branch, named by mistake.
            raise OverlayError(self.lag_note, "Nothing was changed. Or choose another --topic.")
        return tip

    @property
    def lag_note(self) -> str:
        return (
            f"{self.name} lacks the newest commits of {self.branch.name}: "
            "rebase it, or delete it and run this again"
        )

    def settings(self) -> Mapping[str, str]:
        """For git, as it commits."""
        if self.dry_run or not self.hooks:
            return _DRY_RUN if self.dry_run else committer.NO_HOOKS
        # A relative core.hooksPath would name a folder that our work tree leaves out.
        hooks = self.repository.git.text("rev-parse", "--git-path", "hooks")
        return {"core.hooksPath": str(self.repository.root / hooks)}

    def require_movable(self) -> None:
        topic = self.name
        listing = ("for-each-ref", "--format=%(refname:lstrip=2) %(worktreepath)")
        for row in self.repository.git.text(*listing, "refs/heads").splitlines():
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

    def publish(self, commit: str) -> None:
        tip = self.tip()
        if tip and not self.repository.contains(commit, tip):
            raise OverlayError(
                f"{self.name} has got other commits since this backport began",
                "Rename it with `git branch -m`, then run this again.",
            )
        self.require_movable()
        self.repository.git.run("branch", "--force", "--no-track", self.name, commit)
