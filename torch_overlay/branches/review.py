"""`backport --verify`: proves each topic branch, and writes the body of its pull request."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.branches import pull_requests
from torch_overlay.branches.outcomes import BranchOutcome
from torch_overlay.patchset import versions
from torch_overlay.patchset.catalog import Choice
from torch_overlay.system import console
from torch_overlay.system.cache import cache_dir
from torch_overlay.targets.checkout import history, python_layer
from torch_overlay.targets.checkout.git_trees import CommitTree
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.verify.prove import prove
from torch_overlay.verify.results import Report
from torch_overlay.verify.suite_runner import Settings


@dataclass(frozen=True)
class Review:
    report: Report | None
    why_untested: str
    body: Path | None  # None where the branch gets no commit

    @property
    def ok(self) -> bool:
        return self.report is not None and self.report.ok


def default_folder(repository: Repository) -> Path:
    """Outside the checkout, whose `git status` must stay as it was."""
    mark = hashlib.sha256(os.fsencode(repository.common)).hexdigest()[:8]
    return cache_dir() / "pull-requests" / f"{repository.root.name}-{mark}"


def install_for(
    repository: Repository,
    outcome: BranchOutcome,
    installs: Sequence[Interpreter],
    settings: Settings,
) -> tuple[Interpreter | None, str]:
    """The torch to test a branch on, or else why there is none."""
    tree = CommitTree(repository.git, outcome.branch.commit)
    for reach in range(1 + settings.allow_mismatch):
        for torch in installs:
            if python_layer.is_within(reach, tree, torch.version):
                console.note(f"verifying {outcome.branch.name} on torch {torch.version}")
                return torch, ""
    return None, (
        f"mismatched release: the branch is torch {outcome.version}, the install "
        f"{' and '.join(torch.version for torch in installs)}. "
        f"Add a --python that has torch {versions.minor(outcome.version) or 'of its release'}."
    )


def review(
    repository: Repository,
    outcome: BranchOutcome,
    installs: Sequence[Interpreter],
    settings: Settings,
    folder: Path,
) -> Review:
    assert outcome.commit
    branch, catalog = outcome.branch, outcome.catalog
    tree = CommitTree(repository.git, outcome.commit)
    torch, why = install_for(repository, outcome, installs, settings)
    found = None
    if torch and outcome.statuses:
        chosen = [status.fix for status in outcome.statuses.values()]
        with python_layer.under_test(
            tree, torch, catalog, chosen, settings.allow_mismatch
        ) as subject:
            found = prove(subject, Choice(tuple(outcome.statuses)), settings)
    elif torch:
        why = "every fix was skipped"
    added = history.fixes_in(repository.git, outcome.commit, "--not", branch.commit)
    fixes = [fix for fix in catalog.fixes if fix.name in added]
    if not fixes and not history.removals_in(
        repository.git, outcome.commit, "--not", branch.commit
    ):
        return Review(found, why, None)
    body = pull_requests.body(repository, outcome, fixes, found, why)
    return Review(found, why, pull_requests.write(folder, outcome, body))
