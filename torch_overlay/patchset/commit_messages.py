"""The message of a fix as it goes to someone else's tree: in a commit or an exported patch."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch_overlay.patchset import fork_checks
from torch_overlay.patchset.fixes import PART_TRAILER, STATUS_TRAILER, TRAILER, Fix, Variant
from torch_overlay.system.console import printable

REVISION_TRAILER = "Overlay-Revision"
RESOLVED = "Conflicts were resolved by hand."
REMOVAL_TRAILER = "Overlay-Removed"
REVERTS = "This reverts commit"  # in git's own words
_PYTORCH = "https://github.com/pytorch/pytorch"
# Other projects write an Upstream-Status too. Ours stands right above the name of the fix.
_TRAILERS = re.compile(
    rf"^({STATUS_TRAILER}: (Merged|Reported|Not sent).*\n(  .*\n)*(?={TRAILER}:))?"
    rf"({TRAILER}|{PART_TRAILER}|{REVISION_TRAILER}):.*\n?",
    re.M,
)


class Record(NamedTuple):
    """What a commit says of one patch that it holds."""

    fix: str
    place: int  # in the fix's series
    revision: str  # empty in a commit from before revisions were recorded


def is_outdated(record: Record, fix: Fix) -> bool:
    """Whether the record names a revision that the fix no longer has, on any release."""
    variants = fix.series[record.place] if record.place < len(fix.series) else ()
    return bool(record.revision) and record.revision not in {each.revision for each in variants}


def lineage(fix: Fix) -> str:
    if fix.picked:
        where = f" in {_PYTORCH}/pull/{fix.upstream.pr}" if fix.upstream else ""
        return f"This is the change of {fix.picked.author}{where}."
    if not fix.upstream:
        return "" if fix.own else "This fix comes from torch-overlay. PyTorch has not merged it."
    facts = [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
    facts += [f"first released in {fix.upstream.release}"] if fix.upstream.release else []
    source = f"{_PYTORCH}/pull/{fix.upstream.pr}"
    source += f" ({', '.join(facts)})" if facts else ""
    if fix.own:  # only its author knows how it was made
        return f"This corresponds to {source}."
    return f"This re-implements {source}. The code is torch-overlay's, not a copy of that change."


def compose(
    fix: Fix,
    index: int,
    variant: Variant,
    branch: str | None = None,
    remark: str = "",
    test: Iterable[str] = (),
) -> str:
    """The patch's own subject and reasons, then the lineage, the test plan and the trailers.

    `test` has the path of the test that the commit carries, if it carries one.
    """
    subject, _, body = (without_trailers(variant.message) or fix.summary).partition("\n\n")
    why, *test_plan = re.split(r"^(?=Test Plan:)", body, maxsplit=1, flags=re.M | re.I)
    # A stored plan names files of our suite, which a fork lacks, or has others of that name.
    if fork_checks.file_of(fix):
        test_plan = [f"Test Plan:\n{fork_checks.command(fix, path)}" for path in test]
    origins = (
        [f"(cherry picked from commit {c})\n" for c in fix.picked.commits] if fix.picked else []
    )
    part = f"\n{PART_TRAILER}: {index + 1}/{len(fix.series)}" if len(fix.series) > 1 else ""
    paragraphs = [
        " ".join([*([f"[{branch}]"] if branch else []), *subject.split()]),
        why.strip() or fix.summary,
        _filled(f"{lineage(fix)} {remark}"),
        *(test_plan or [f"Test Plan:\ntorch-overlay verify {fix.name}"]),
        f"{''.join(origins)}{REVISION_TRAILER}: {variant.revision}\n{TRAILER}: {fix.name}{part}",
    ]
    return _joined(paragraphs)


def for_removal(names: Sequence[str], commit: str, branch: str, reason: str) -> str:
    """The message of a commit that takes fixes off. `commit` put them on, if one is known."""
    what = names[0] if len(names) == 1 else f"{len(names)} fixes"
    paragraphs = [
        f"[{branch}] Take off {what}",
        _filled(reason),
        f"{REVERTS} {commit}." if commit else "",
        "\n".join(f"{REMOVAL_TRAILER}: {name}" for name in names),
    ]
    return _joined(paragraphs)


def _filled(text: str) -> str:
    return textwrap.fill(text, 72, break_long_words=False, break_on_hyphens=False)


def _joined(paragraphs: Iterable[str]) -> str:
    return printable("\n\n".join(filter(None, map(str.strip, paragraphs))) + "\n")


def without_trailers(message: str) -> str:
    return _TRAILERS.sub("", message).strip()


def with_trailer(message: str, name: str) -> str:
    return f"{without_trailers(message)}\n\n{TRAILER}: {name}"


def for_the_store(fix: Fix, message: str) -> str:
    """The message of a patch file. It says where the fix stands upstream, as fix.toml has it."""
    lines = []
    if fix.upstream:
        release = f", first released in {fix.upstream.release}" if fix.upstream.release else ""
        lines += [f"Merged{release}", f"{_PYTORCH}/pull/{fix.upstream.pr}"]
        lines += [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
    elif not fix.own:  # only a user knows what they have sent
        lines += ["Not sent"]
    elif fix.reports:
        lines += ["Reported"]
    lines += [f"see {_PYTORCH}/issues/{number}" for number in fix.reports]
    status = f"{STATUS_TRAILER}: " + "\n  ".join(lines) + "\n" if lines else ""
    return f"{without_trailers(message)}\n\n{status}{TRAILER}: {fix.name}"


def patches_in(message: str) -> list[tuple[str, int]]:
    """The fix and the place in its series of each patch that a commit, or a squash, holds."""
    return [(record.fix, record.place) for record in records_in(message)]


def records_in(message: str) -> list[Record]:
    pattern = (
        rf"^(?: *{REVISION_TRAILER}: *(\w+)\s*\n)?"
        rf" *{TRAILER}: *(\S+)(?: *\n *{PART_TRAILER}: *(\d{{1,6}}))?"
    )
    found = re.findall(pattern, message, re.M)
    return [Record(name, int(part or 1) - 1, revision) for revision, name, part in found]


def removals_in(message: str) -> list[tuple[str, str]]:
    """Each fix that a commit takes off, with the commit that is undone for it, if one is named."""
    removals = []
    pattern = rf"^(?: *{REVERTS} (\w+)\.\s*\n)?((?: *{REMOVAL_TRAILER}: *\S+ *\n?)+)"
    for commit, trailers in re.findall(pattern, message, re.M):
        removals += [(name, commit) for name in re.findall(r": *(\S+)", trailers)]
    return removals


def was_resolved(message: str, fix: str) -> bool:
    """Whether the user resolved a conflict of that fix. A squash holds several messages."""
    pieces = re.split(rf"(?m)^ *{TRAILER}: *(\S+)", message)
    for text, name in zip(pieces[::2], pieces[1::2], strict=False):
        if name == fix and RESOLVED in " ".join(text.split()):
            return True
    return False


def reverted_merges_in(message: str) -> list[str]:
    """For each merge that a message says it reverts, the range of the commits that it brought."""
    pattern = rf"{REVERTS} ([0-9a-f]{{40}}), reversing\s+changes made to ([0-9a-f]{{40}})"
    return [f"{parent}..{merge}" for merge, parent in re.findall(pattern, message)]


def reverted_in(message: str) -> list[str]:
    """The commits that a message says it reverts. `git revert --reference` abbreviates them."""
    return re.findall(rf"{REVERTS} ([0-9a-f]{{4,}})\b", message)
