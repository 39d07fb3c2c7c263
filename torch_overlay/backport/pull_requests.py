"""The body of a topic branch's pull request."""

from collections.abc import Sequence

from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.fixes import Fix
from torch_overlay.verify.reports import escape


def body(branch: str, commit: str, fixes: Sequence[Fix], results: str) -> str:
    """`fixes` are those that the topic branch adds; `results` is Markdown."""
    title = fixes[0].summary if len(fixes) == 1 else f"Backport {len(fixes)} distributed fixes"
    lines = [f"# {escape(f'[{branch}] {title}')}", "", f"One commit a fix, up to {commit}.", ""]
    for fix in fixes:
        lines += [f"- **{escape(fix.name)}:** {escape(fix.summary)}."]
        lines += [f"  - Symptom: {escape(fix.symptom)}"] if fix.symptom else []
        lines += [f"  - Lineage: {escape(commit_messages.lineage(fix))}"]
    return "\n".join([*lines, "", results])
