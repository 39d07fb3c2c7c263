"""The message of a fix as it goes to someone else's tree: in a commit or an exported patch."""

import re
import textwrap
from collections.abc import Iterable

from torch_overlay.patchset import fork_checks
from torch_overlay.patchset.fixes import PART_TRAILER, TRAILER, Fix, Variant
from torch_overlay.system.console import printable


def lineage(fix: Fix) -> str:
    if fix.picked:
        where = (
            f" in https://github.com/pytorch/pytorch/pull/{fix.upstream.pr}" if fix.upstream else ""
        )
        return f"This is the change of {fix.picked.author}{where}."
    if not fix.upstream:
        return "This fix comes from torch-overlay. PyTorch has not merged it."
    facts = [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
    facts += [f"first released in {fix.upstream.release}"] if fix.upstream.release else []
    source = f"https://github.com/pytorch/pytorch/pull/{fix.upstream.pr}"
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
    if fix.folder and (fix.folder / fork_checks.FILE).is_file():
        test_plan = [f"Test Plan:\npython {path}" for path in test]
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
    return re.sub(rf"^({TRAILER}|{PART_TRAILER}):.*\n?", "", message, flags=re.M).strip()


def with_trailer(message: str, name: str) -> str:
    return f"{without_trailers(message)}\n\n{TRAILER}: {name}"


def patches_in(message: str) -> list[tuple[str, int]]:
    """The fix and the place in its series of each patch that a commit, or a squash, holds."""
    pattern = rf"^ *{TRAILER}: *(\S+)(?: *\n *{PART_TRAILER}: *(\d{{1,6}}))?"
    return [(name, int(part or 1) - 1) for name, part in re.findall(pattern, message, re.M)]
