"""The body of a topic branch's pull request."""

from collections.abc import Sequence
from pathlib import Path

from torch_overlay.backport.branches import BranchOutcome
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.fixes import Fix
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.verify.reports import escape


def opening(repository: Repository, outcome: BranchOutcome, title: str) -> list[str]:
    """The title, and every commit that the topic branch adds, whoever made it."""
    options = ("-z", "--reverse", "--no-show-signature", "--format=%H %s")
    rows = repository.git.fields("log", *options, f"{outcome.branch.commit}..{outcome.commit}")
    lines = [f"# {escape(f'[{outcome.branch.short}] {title}')}", "", "Commits:", ""]
    return lines + [
        f"1. {commit} {escape(subject)}"
        for commit, _, subject in (row.partition(" ") for row in rows)
    ]


def body(repository: Repository, outcome: BranchOutcome, fixes: Sequence[Fix], results: str) -> str:
    """`fixes` are those that the topic branch adds; `results` is Markdown."""
    title = fixes[0].summary if len(fixes) == 1 else f"Backport {len(fixes)} distributed fixes"
    lines = [*opening(repository, outcome, title), "", "Fixes:", ""]
    for fix in fixes:
        lines += [f"- **{escape(fix.name)}:** {escape(fix.summary)}."]
        lines += [f"  - Symptom: {escape(fix.symptom)}"] if fix.symptom else []
        lines += [f"  - Lineage: {escape(commit_messages.lineage(fix))}"]
    return "\n".join([*lines, "", results])


def write(folder: Path, outcome: BranchOutcome, text: str) -> Path:
    path = folder / f"{outcome.branch.short.replace('/', '-')}.md"
    path.write_text(text, "utf-8")
    return path
