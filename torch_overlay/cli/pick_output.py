"""What a pick did, as a table of branch by change or as JSON."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch_overlay.branches.pick import pick_reviews
from torch_overlay.branches.pick.changes import Change
from torch_overlay.branches.pick.pick_proofs import Showing
from torch_overlay.branches.pick.pick_reviews import PickReview
from torch_overlay.branches.pick.picks import PickOutcome
from torch_overlay.cli import backport_output, documents
from torch_overlay.system import console
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.verify import reports
from torch_overlay.verify.results import counts, tally


def report(
    repository: Repository,
    outcomes: Sequence[PickOutcome],
    reviews: Mapping[str, PickReview],
    saved: Path | None,
    args: argparse.Namespace,
) -> None:
    if args.json:
        branches = [_entry(outcome, reviews.get(outcome.branch.name)) for outcome in outcomes]
        version = outcomes[0].version if len(outcomes) == 1 else None
        more = {"dry_run": args.dry_run, "branches": branches, "saved": saved and str(saved)}
        documents.show(version, repository.root / "torch", [], **more)
    else:
        _table(outcomes)
        for outcome in outcomes:
            moved = {old: new for change in outcome.changes for old, new in change.moved.items()}
            lines = backport_output.summary(outcome, args.dry_run)
            lines += [f"put back: {', '.join(outcome.put_back)}"] if outcome.put_back else []
            console.say("\n  ".join(lines + [f"{old} is {new}" for old, new in moved.items()]))
        for branch, review in reviews.items():
            _show(branch, review)
        if saved:
            console.say(f"Wrote the fix {saved}.")
    backport_output.advise(repository, outcomes, "pick")


def _table(outcomes: Sequence[PickOutcome]) -> None:
    rows: dict[str, list[str]] = {}
    for column, outcome in enumerate(outcomes, start=1):
        for change in outcome.changes:
            name = f"{change.name} {change.subject[:60]}"
            row = rows.setdefault(change.source, [name, *["-"] * len(outcomes)])
            row[column] = change.state.value
    if rows:
        header = ["change", *(outcome.branch.name for outcome in outcomes)]
        console.table([header, *rows.values()])
        console.say("")


def _show(branch: str, review: PickReview) -> None:
    for showing in review.showings:
        names = " and ".join(change.name for change in showing.changes)
        lines = [f"\n{branch}: {names} {showing.verdict.value}", showing.reason]
        if seen := showing.after.environment:
            lines += [
                f"{k}: {v}" for k, v in reports.setting(seen["torch"], seen, showing.after).items()
            ]
            lines += [f"without it: {tally(showing.before.tests)}"]
            lines += [f"with it: {tally(showing.after.tests)}"]
        lines += [f"without it, {test}: {seen.headline}" for test, seen in showing.shown.items()]
        lines += [f"not covered: {each}" for each in pick_reviews.not_covered(showing)]
        lines += showing.layer.remarks if showing.layer else []
        console.say("\n  ".join(filter(None, lines)))
    if review.body:
        console.say(f"pull-request body: {review.body}")


def _entry(outcome: PickOutcome, review: PickReview | None) -> dict[str, Any]:
    showings = {
        c.source: each for each in (review.showings if review else ()) for c in each.changes
    }
    changes = [_change(change, showings.get(change.source)) for change in outcome.changes]
    entry = backport_output.branch_entry(outcome) | {
        "changes": changes,
        "put_back": outcome.put_back,
    }
    return entry | ({"pull_request": review.body and str(review.body)} if review else {})


def _change(change: Change, showing: Showing | None) -> dict[str, Any]:
    entry = {
        "origin": change.origin or None,
        "subject": change.subject,
        "state": change.state.value,
        "commit": change.commit or None,
        "moved": change.moved,
        "replaces": change.replaces,
        "needs": change.needs,
    }
    if showing is None:
        return entry
    layer = showing.layer
    return entry | {
        "verdict": showing.verdict.value,
        "reason": showing.reason,
        "before": counts(showing.before.tests),
        "after": counts(showing.after.tests),
        "shown": {test: outcome.message for test, outcome in showing.shown.items()},
        "environment": showing.after.environment,
        "laid_over": sorted(layer.changes) if layer else [],
        "not_covered": [*(layer.uncovered if layer else ()), *pick_reviews.not_covered(showing)],
    }
