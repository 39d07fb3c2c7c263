"""What a fix is: its description, its probes, its proofs and its patch files."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch_overlay.patchset import diffs
from torch_overlay.patchset.diffs import FileDiff
from torch_overlay.planning.trees import Tree

TRAILER = "Overlay-Fix"


@dataclass(frozen=True)
class Variant:
    """One patch file. It serves the release in its name and the later ones that it fits."""

    name: str
    text: bytes
    diffs: tuple[FileDiff, ...]

    @classmethod
    def parse(cls, name: str, text: bytes) -> "Variant":
        text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        return cls(name, text, diffs.parse(text))

    @property
    def paths(self) -> set[str]:
        return {diff.path for diff in self.diffs}

    @property
    def lines_matched(self) -> int:
        """Context lines, which a tree must have before the patch goes on and after."""
        return sum(len(hunk.lines) - hunk.changed for diff in self.diffs for hunk in diff.hunks)

    @cached_property
    def message(self) -> str:
        """The commit message, as `git am` would take it."""
        from email import message_from_string, policy

        head = re.split(r"^(?:---$|diff --git )", self.text.decode(errors="replace"), flags=re.M)[0]
        headers, _, body = head.partition("\n\n")
        subject = message_from_string(headers, policy=policy.default)["Subject"]
        if subject is None:
            return head.strip()
        subject = re.sub(r"^\[PATCH[^\]]*\] *", "", str(subject))
        return f"{subject}\n\n{body}".strip()


@dataclass(frozen=True)
class Probe:
    """A question about a tree's content."""

    path: str
    contains: str | None = None
    lacks: str | None = None

    def matches(self, tree: Tree) -> bool:
        content = tree.read(self.path)
        if content is None:
            return False
        text = content.decode(errors="replace").replace("\r\n", "\n")
        if self.contains is not None and not re.search(self.contains, text, re.M):
            return False
        return self.lacks is None or not re.search(self.lacks, text, re.M)


@dataclass(frozen=True)
class Proof:
    tests: tuple[str, ...]
    symptom: str  # a regular expression


@dataclass(frozen=True)
class Upstream:
    pr: int
    commit: str | None = None
    release: str | None = None


@dataclass(frozen=True)
class Fix:
    name: str
    summary: str = ""
    symptom: str = ""
    requires: tuple[str, ...] = ()
    variants: tuple[Variant, ...] = ()
    upstream: Upstream | None = None
    feature: tuple[Probe, ...] = ()
    fixed: tuple[Probe, ...] = ()
    proofs: tuple[Proof, ...] = ()
    guards: tuple[str, ...] = ()
    folder: Path | None = None

    @property
    def origin(self) -> str:
        return f"pytorch#{self.upstream.pr}" if self.upstream else "not upstream"

    def symptoms_for(self, test: str) -> list[str]:
        """The failures of this test that show the fault; none where it is not a proof."""
        return [proof.symptom for proof in self.proofs if selects(proof.tests, test)]


def selects(patterns: tuple[str, ...], test: str) -> bool:
    """`*` is the only wildcard. A file covers its tests, and a function its parameters."""
    return any(
        re.fullmatch(".*".join(map(re.escape, pattern.split("*"))) + r"(\[.*|::.*)?", test, re.S)
        for pattern in patterns
    )
