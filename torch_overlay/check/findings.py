"""What `check` can find, and how a user waives it."""

from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase

from torch_overlay.errors import OverlayError
from torch_overlay.jobs.partings import RankCall


class FaultKind(str, Enum):
    COLLECTIVES_DIFFER = "collectives-differ"
    RACE = "race"
    TIES_BROKEN = "ties-broken"
    NOT_UPDATED = "not-updated"
    SHARDS_ALIKE = "shards-alike"
    REPLICAS_APART = "replicas-apart"
    RANK_STATE_LOST = "rank-state-lost"
    KEYS_NOT_LOADED = "keys-not-loaded"
    RESUME_DIFFERS = "resume-differs"


@dataclass(frozen=True)
class JobFinding:
    kind: FaultKind
    step: int
    ranks: tuple[int, ...]
    message: str  # what is wrong
    advice: str  # what to change in the job
    parameter: str | None = None  # or a buffer, or a checkpoint's key
    module: str | None = None
    fix: str | None = None  # of ours, which mends a fault of torch that shows in this way
    calls: tuple[RankCall, ...] = ()
    other_names: tuple[str, ...] = ()  # by which it can be waived too

    @property
    def names(self) -> list[str]:
        return [name for name in (self.parameter, self.module, *self.other_names) if name]


@dataclass(frozen=True)
class Waiver:
    kind: FaultKind
    pattern: str  # empty for the whole kind

    @classmethod
    def parse(cls, text: str) -> "Waiver":
        kind, colon, pattern = text.partition(":")
        kinds = [each.value for each in FaultKind]
        if kind not in kinds or (colon and not pattern):
            raise OverlayError(
                f"cannot waive {text!r}: expected KIND or KIND:NAME",
                f"The kinds are {', '.join(kinds)}.",
            )
        return cls(FaultKind(kind), pattern)

    def covers(self, finding: JobFinding) -> bool:
        """A module's name stands for all that is in it."""
        if finding.kind is not self.kind:
            return False
        patterns = self.pattern, f"{self.pattern}.*"
        names = [*finding.names, *map(plain, finding.names)]
        matches = (fnmatchcase(name, each) for name in names for each in patterns)
        return not self.pattern or any(matches)

    def __str__(self) -> str:
        return f"{self.kind.value}:{self.pattern}".removesuffix(":")


def plain(name: str) -> str:
    """Without the number that tells a job's models apart."""
    return name.partition(" (model ")[0]


def module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0]
