"""The message of a fix as it goes to someone else's tree: in a commit or an exported patch."""

import re
import textwrap

from torch_overlay.patchset.fixes import TRAILER, Fix, Variant


def lineage(fix: Fix) -> str:
    if not fix.upstream:
        return "This fix comes from torch-overlay. PyTorch has not merged it."
    facts = [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
    facts += [f"first released in {fix.upstream.release}"] if fix.upstream.release else []
    source = f"https://github.com/pytorch/pytorch/pull/{fix.upstream.pr}"
    source += f" ({', '.join(facts)})" if facts else ""
    return f"This re-implements {source}. The code is torch-overlay's, not a copy of that change."


def compose(fix: Fix, variant: Variant, branch: str | None = None, remark: str = "") -> str:
    """The patch's own subject and reasons, then the lineage, the test plan and the trailer."""
    text = re.sub(rf"^{TRAILER}:.*\n?", "", variant.message, flags=re.M).strip()
    subject, _, body = (text or fix.summary).partition("\n\n")
    why, *test_plan = re.split(r"^(?=Test Plan:)", body, maxsplit=1, flags=re.M | re.I)
    paragraphs = [
        " ".join([*([f"[{branch}]"] if branch else []), *subject.split()]),
        why.strip() or fix.summary,
        textwrap.fill(
            f"{lineage(fix)} {remark}", 72, break_long_words=False, break_on_hyphens=False
        ),
        *(test_plan or [f"Test Plan:\ntorch-overlay verify {fix.name}"]),
        f"{TRAILER}: {fix.name}",
    ]
    return "\n\n".join(paragraph.strip() for paragraph in paragraphs) + "\n"
