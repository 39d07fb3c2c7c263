"""The message of a fix as it goes to someone else's tree: in a commit or an exported patch."""

import re
import textwrap
from collections.abc import Iterable

from torch_overlay.patchset import fork_checks
from torch_overlay.patchset.fixes import PART_TRAILER, STATUS_TRAILER, TRAILER, Fix, Variant
from torch_overlay.system.console import printable

_PYTORCH = "https://github.com/pytorch/pytorch"
# Other projects write an Upstream-Status too. Ours stands right above the name of the fix.
_TRAILERS = re.compile(
    rf"^({STATUS_TRAILER}: (Merged|Reported|Not sent).*\n(  .*\n)*(?={TRAILER}:))?"
    rf"({TRAILER}|{PART_TRAILER}):.*\n?",
    re.M,
)


def lineage(fix: Fix) -> str:
    if fix.picked:
        where = f" in {_PYTORCH}/pull/{fix.upstream.pr}" if fix.upstream else ""
        return f"This is the change of {fix.picked.author}{where}."
    if not fix.upstream:
        return "This fix comes from torch-overlay. PyTorch has not merged it."
    facts = [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
    facts += [f"first released in {fix.upstream.release}"] if fix.upstream.release else []
    source = f"{_PYTORCH}/pull/{fix.upstream.pr}"
    source += f" ({', '.join(facts)})" if facts else ""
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
        textwrap.fill(
            f"{lineage(fix)} {remark}", 72, break_long_words=False, break_on_hyphens=False
        ),
        *(test_plan or [f"Test Plan:\ntorch-overlay verify {fix.name}"]),
        f"{''.join(origins)}{TRAILER}: {fix.name}{part}",
    ]
    return printable("\n\n".join(paragraph.strip() for paragraph in paragraphs) + "\n")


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
    pattern = rf"^ *{TRAILER}: *(\S+)(?: *\n *{PART_TRAILER}: *(\d{{1,6}}))?"
    return [(name, int(part or 1) - 1) for name, part in re.findall(pattern, message, re.M)]
