"""What became of one branch."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.plan import Status
from torch_overlay.targets.checkout.repository import Branch


class BranchResult(str, Enum):
    COMMITTED = "committed"
    UNCHANGED = "unchanged"
    CONFLICT = "conflict"
    ERROR = "error"
    ABORTED = "aborted"


@dataclass
class BranchOutcome:
    """It is filled in as the work goes."""

    branch: Branch
    catalog: Catalog
    version: str
    result: BranchResult = BranchResult.UNCHANGED
    statuses: dict[str, Status] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)  # the fixes or changes that got a commit
    removed: list[str] = field(default_factory=list)  # the fixes that were taken off
    skipped: list[str] = field(default_factory=list)
    commit: str | None = None  # with the work done
    commit_count: int = 0  # of the new ones
    topic: str | None = None  # where there is such a branch
    work_tree: Path | None = None  # where one is kept
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: OverlayError | None = None

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else int(self.result is BranchResult.CONFLICT)
