"""What a fix is: its description, its probes, its proofs and its patches."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import FileDiff, without_signs
from torch_overlay.patchset.versions import Span

# Each with its folder under patches/. Users' own areas are listed after these.
AREA_FOLDERS = {
    "FSDP2": "fsdp2",
    "FSDP1": "fsdp1",
    "DDP": "ddp",
    "checkpoints": "checkpoint",
    "containers": "containers",
    "model parallelism": "parallelism",
}
AREAS = tuple(AREA_FOLDERS)
TRAILER = "Overlay-Fix"
PART_TRAILER = "Overlay-Patch"  # as in `2/3`, where a fix is a series
STATUS_TRAILER = "Upstream-Status"


@dataclass(frozen=True)
class Variant:
    """One patch as it is on the release in its name, and on the later ones that it fits."""

    name: str
    head: bytes  # mail headers and the commit message
    diffs: tuple[FileDiff, ...]

    @property
    def paths(self) -> set[str]:
        return {diff.path for diff in self.diffs}

    @property
    def revision(self) -> str:
        """A digest of the lines that it adds and removes, wherever they stand."""
        digest = hashlib.sha256()
        for diff in self.diffs:
            for edit in diff.edits:
                digest.update(b"\0".join([diff.path.encode(), edit.old, edit.new, b""]))
        return digest.hexdigest()[:12]

    @property
    def text(self) -> bytes:
        return mailbox.render(self.message or self.name, list(map(without_signs, self.diffs)))

    @cached_property
    def message(self) -> str:
        """The commit message, as `git am` would take it."""
        from email import message_from_string, policy

        head = re.split(r"^(?:---$|diff -)", self.head.decode(errors="replace"), flags=re.M)[0]
        headers, _, body = head.partition("\n\n")
        subject = message_from_string(headers, policy=policy.default)["Subject"]
        if subject is None:
            return head.strip()
        subject = re.sub(r"^\[PATCH[^\]]*\] *", "", str(subject))
        return f"{subject}\n\n{body}".strip()

    @property
    def author(self) -> str:
        """As in `Name <address>`; empty for a bare diff."""
        author = self._header("From")
        return mailbox.as_git_names(author) if author else ""

    @property
    def date(self) -> str:
        return self._header("Date")

    def _header(self, name: str) -> str:
        from email import message_from_string
        from email.errors import HeaderParseError
        from email.header import decode_header, make_header

        headers = self.head.decode(errors="replace").partition("\n\n")[0]
        value = " ".join(message_from_string(headers).get(name, "").split())
        try:
            return str(make_header(decode_header(value))) if value.isascii() else value
        except (HeaderParseError, LookupError, UnicodeError):
            return value


Patch = tuple[Variant, ...]  # one commit of a fix, as it is on each release, oldest first


@dataclass(frozen=True)
class Probe:
    """A question about a tree's code."""

    path: str
    contains: str | None = None
    lacks: str | None = None
    within: str | None = None  # a function or class, as in `FSDPState._post_forward`


@dataclass(frozen=True)
class Proof:
    tests: tuple[str, ...]
    symptom: str  # a regular expression


@dataclass(frozen=True)
class Crash:
    """How a fault looks in a log, in regular expressions."""

    message: str  # is in the error
    through: tuple[str, ...] = ()  # each is in some frame, written as `path in function`
    # These two are searched in the error, its frames, the log's warnings and the job's scripts.
    hints: tuple[str, ...] = ()  # each that is there makes it likelier
    unless: tuple[str, ...] = ()  # any that is there rules it out
    weight: int = 0  # decides between equal matches: up to 3, for the commonest cause
    caveat: str = ""  # what else gives the same error, and how to tell
    ends_in: str = ""  # the last frames, one to a line, in which nothing else gives that error


@dataclass(frozen=True)
class Upstream:
    pr: int
    commit: str | None = None
    release: str | None = None
    test: str | None = None  # the file of a checkout that upstream added its test to


@dataclass(frozen=True)
class Picked:
    """Of a fix that is someone's own commits, not written anew."""

    author: str  # as in `Name <address>`
    commits: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fix:
    name: str
    summary: str = ""
    symptom: str = ""
    requires: tuple[str, ...] = ()
    series: tuple[Patch, ...] = ()
    upstream: Upstream | None = None
    feature: tuple[Probe, ...] = ()
    fixed: tuple[Probe, ...] = ()
    proofs: tuple[Proof, ...] = ()
    guards: tuple[str, ...] = ()
    folder: Path | None = None
    releases: Span | None = None  # those that `save` wrote its patches for
    changes: str = ""  # how it changes a job that stock torch gets right
    condition: str = ""  # under which the lines of a safe fix act
    reports: tuple[int, ...] = ()  # issues and pull requests of PyTorch's about the same fault
    picked: Picked | None = None
    area: str = "other"
    silent: bool = False  # whether the fault can give a wrong result and no error
    crashes: tuple[Crash, ...] = ()
    own: bool = False  # the user's, from `--patches`
    confirm: tuple[Probe, ...] = ()  # the other parts of upstream's cure

    @property
    def is_safe(self) -> bool:
        return not self.changes

    @property
    def kind(self) -> str:
        return "safe" if self.is_safe else "opt-in"

    @property
    def fault(self) -> str:
        return "silent" if self.silent else "loud"

    @property
    def paths(self) -> set[str]:
        """Every file that it changes on some release."""
        return {path for patch in self.series for variant in patch for path in variant.paths}

    @property
    def probed_paths(self) -> set[str]:
        return {probe.path for probe in (*self.feature, *self.fixed, *self.confirm)}

    @property
    def origin(self) -> str:
        if self.picked and not self.upstream:
            return f"picked from {', '.join(c[:10] for c in self.picked.commits) or 'a patch'}"
        return f"pytorch#{self.upstream.pr}" if self.upstream else "not upstream"

    @property
    def proof_tests(self) -> tuple[str, ...]:
        return tuple(test for proof in self.proofs for test in proof.tests)

    @property
    def controls(self) -> tuple[str, ...]:
        files = dict.fromkeys(test.partition("::")[0] for test in self.proof_tests)
        return ("test_plain_controls.py", *(f"{file}::*control*" for file in files))

    def symptoms_for(self, test: str) -> list[str]:
        """The failures of this test that show the fault; none where it is not a proof."""
        return [proof.symptom for proof in self.proofs if selects(proof.tests, test)]


def selects(patterns: Iterable[str], test: str) -> bool:
    """`*` is the only wildcard. A file covers its tests, and a function its parameters."""
    return any(
        re.fullmatch(".*".join(map(re.escape, pattern.split("*"))) + r"(\[.*|::.*)?", test, re.S)
        for pattern in patterns
    )
