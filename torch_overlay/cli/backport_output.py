"""What a backport did, as a table of branch by fix or as JSON."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch_overlay.branches.outcomes import BranchOutcome, BranchResult
from torch_overlay.branches.review import Review
from torch_overlay.cli import documents
from torch_overlay.planning.plan import State
from torch_overlay.system import console
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.verify import reports


def report(
    repository: Repository,
    outcomes: Sequence[BranchOutcome],
    reviews: Mapping[str, Review],
    *,
    dry_run: bool,
    as_json: bool,
) -> None:
    if as_json:
        _show_json(repository, outcomes, reviews, dry_run)
    else:
        _show_table(outcomes)
        for outcome in outcomes:
            console.say("\n  ".join(summary(outcome, dry_run)))
        for name, review in reviews.items():
            _show(name, review)
    advise(repository, outcomes, "backport")


def _show_json(
    repository: Repository,
    outcomes: Sequence[BranchOutcome],
    reviews: Mapping[str, Review],
    dry_run: bool,
) -> None:
    branches, fixes = [], []
    for outcome in outcomes:
        entry = _entry(outcome, reviews.get(outcome.branch.name))
        branches.append(entry)
        fixes += [fix | {"branch": entry["branch"]} for fix in entry["fixes"]]
    version = outcomes[0].version if len(outcomes) == 1 else None
    documents.show(version, repository.root / "torch", fixes, dry_run=dry_run, branches=branches)


def _show_table(outcomes: Sequence[BranchOutcome]) -> None:
    header, names = ["fix"], []
    for outcome in outcomes:
        header.append(outcome.branch.name)
        names += [*outcome.statuses, *outcome.removed]
    rows = []
    for name in dict.fromkeys(names):
        rows.append([name, *(_cell(outcome, name) for outcome in outcomes)])
    if rows:
        console.table([header, *rows])
        console.say("")


def advise(repository: Repository, outcomes: Sequence[BranchOutcome], name: str) -> None:
    """On stderr: the errors, and how to go on from a conflict."""
    sys.stdout.flush()  # in a log, what follows belongs below the table
    for outcome in outcomes:
        if outcome.error:
            console.note(f"error: {outcome.branch.name}: {outcome.error}")
    if any(outcome.result is BranchResult.CONFLICT and outcome.work_tree for outcome in outcomes):
        command = f"torch-overlay {name} --checkout {shlex.quote(str(repository.root))}"
        console.note(f"Resolve the conflicts, then run:  {command} --continue")
        console.note(f"Or go on without that change:     {command} --skip")
        console.note(f"Or give up on those branches:     {command} --abort")


def _show(branch: str, review: Review) -> None:
    if review.report:
        console.say(f"\n{branch}:")
        reports.show(review.report)
    else:
        console.say(f"\n{branch}: untested: {review.why_untested}")
    if review.body:
        console.say(f"pull-request body: {review.body}")


def _entry(outcome: BranchOutcome, review: Review | None) -> dict[str, Any]:
    verdicts: dict[str, dict[str, Any]] = {name: {} for name in outcome.statuses}
    extras: dict[str, Any] = {}
    if review:
        extras = {"pull_request": str(review.body) if review.body else None}
        verdicts = dict.fromkeys(verdicts, {"verdict": "untested", "reason": review.why_untested})
    if review and review.report:
        extras |= reports.json_extras(review.report)
        verdicts |= {f.status.fix.name: reports.json_entry(f) for f in review.report.findings}
    fixes = [
        verdicts[name] | status.as_json() | {"changed": name in outcome.changed}
        for name, status in outcome.statuses.items()
    ]
    return branch_entry(outcome) | {"fixes": fixes, "skipped": outcome.skipped, **extras}


def branch_entry(outcome: BranchOutcome) -> dict[str, Any]:
    return {
        "branch": outcome.branch.name,
        "version": outcome.version,
        "result": outcome.result.value,
        "topic": outcome.topic,
        "commit": outcome.commit,
        "work_tree": str(outcome.work_tree) if outcome.work_tree else None,
        "conflicts": outcome.conflicts,
        "removed": outcome.removed,
        "note": str(outcome.error or "\n".join(outcome.notes)),
    }


def _cell(outcome: BranchOutcome, name: str) -> str:
    status = outcome.statuses.get(name)
    if status is None:
        return "taken off" if name in outcome.removed else "-"
    if name in outcome.removed and name not in outcome.changed:
        return f"{status.state.value} (taken off)"
    if name in outcome.removed:
        return f"{status.state.value} (replaced)"
    if name not in outcome.changed:
        return "already applied" if status.state is State.APPLIED else status.state.value
    return status.state.value + (" (merged)" if status.detail else "")


def summary(outcome: BranchOutcome, dry_run: bool) -> list[str]:
    count = f"{outcome.commit_count} commit{'s' * (outcome.commit_count != 1)}"
    place = f" in {outcome.work_tree}" if outcome.work_tree else ""
    headline = {
        BranchResult.COMMITTED: f"{'would make ' * dry_run}{count} on {outcome.branch.topic}",
        BranchResult.UNCHANGED: f"nothing to add{f' to {outcome.topic}' if outcome.topic else ''}",
        BranchResult.CONFLICT: f"{'would stop' if dry_run else 'stopped'} at a conflict{place}",
        BranchResult.ERROR: f"failed{f'; the work is kept{place}' if place else ''}",
        BranchResult.ABORTED: "aborted",
    }[outcome.result]
    lines = [f"{outcome.branch.name}: {headline}"]
    lines += [str((outcome.work_tree or Path()) / path) for path in outcome.conflicts]
    lines += [f"skipped: {', '.join(outcome.skipped)}"] if outcome.skipped else []
    lines += [f"taken off: {', '.join(outcome.removed)}"] if outcome.removed else []
    return lines + outcome.notes
