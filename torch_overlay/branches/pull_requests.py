"""The body of a topic branch's pull request."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch_overlay.branches.outcomes import BranchOutcome
from torch_overlay.branches.removal import reasons
from torch_overlay.patchset import commit_messages
from torch_overlay.patchset.fixes import Fix, selects
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.verify import reports
from torch_overlay.verify.reports import escape
from torch_overlay.verify.results import Report, tally


def opening(repository: Repository, outcome: BranchOutcome, title: str) -> list[str]:
    """The title, and every commit that the topic branch adds, whoever made it."""
    options = ("-z", "--reverse", "--no-show-signature", "--format=%H %s")
    rows = repository.git.fields("log", *options, f"{outcome.branch.commit}..{outcome.commit}")
    lines = [f"# {escape(f'[{outcome.branch.short}] {title}')}", "", "Commits:", ""]
    return lines + [
        f"1. {commit} {escape(subject)}"
        for commit, _, subject in (row.partition(" ") for row in rows)
    ]


def body(
    repository: Repository,
    outcome: BranchOutcome,
    fixes: Sequence[Fix],
    report: Report | None,
    why_untested: str,
) -> str:
    """`fixes` are those that the topic branch adds."""
    title = fixes[0].summary if len(fixes) == 1 else f"Backport {len(fixes)} distributed fixes"
    lines = opening(repository, outcome, title if fixes else "Take off distributed fixes")
    lines += ["", "Fixes:", ""] if fixes else []
    merged = _merged_commits(repository, fixes)
    for fix in fixes:
        lines += [f"- **{escape(fix.name)}:** {escape(fix.summary)}."]
        facts = {
            "Symptom": fix.symptom,
            "Lineage": commit_messages.lineage(fix),
            "Upstream commit": _upstream_commits(fix, merged),
            "Guards": _guards(fix, report) if report else "",
        }
        lines += [f"  - {name}: {escape(text)}" for name, text in facts.items() if text]
    if report:
        return "\n".join([*lines, "", reports.markdown(report)])
    return "\n".join([*lines, "", "## Test results", "", f"Untested: {escape(why_untested)}", ""])


def _merged_commits(repository: Repository, fixes: Sequence[Fix]) -> dict[int | None, str]:
    """By pull request, the commit that merged it, if any branch of this repository has that."""
    numbers = "|".join(str(fix.upstream.pr) for fix in fixes if fix.upstream)
    if not numbers:
        return {}
    pattern = f"--grep=^Pull Request resolved: .*/pytorch/pytorch/pull/({numbers})$"
    options = ("-z", "--all", "--no-show-signature", "--format=%H%n%B", "-E", pattern)
    merged: dict[int | None, str] = {}
    for entry in repository.git.fields("log", *options):
        commit, _, message = entry.partition("\n")
        if "(cherry picked from commit" not in message:  # the newest is a reland, if any
            merged.setdefault(reasons.pull_request_of(message), commit)
    return merged


def _upstream_commits(fix: Fix, merged: Mapping[int | None, str]) -> str:
    if fix.picked or not fix.upstream:
        return ", ".join(fix.picked.commits) if fix.picked else ""
    unknown = f"that of pytorch#{fix.upstream.pr}, which this repository has not fetched"
    return fix.upstream.commit or merged.get(fix.upstream.pr, unknown)


def _guards(fix: Fix, report: Report) -> str:
    """How they did with the fixes on."""
    ran = {
        test: outcome for test, outcome in report.after.tests.items() if selects(fix.guards, test)
    }
    if not ran:
        return "not run" if fix.guards else "it has none"
    others = [f"{test} {outcome.name}" for test, outcome in ran.items() if outcome.broke]
    return "; ".join([tally(ran), *others])


def write(folder: Path, outcome: BranchOutcome, text: str) -> Path:
    path = folder / f"{outcome.branch.short.replace('/', '-')}.md"
    path.write_text(text, "utf-8")
    return path
