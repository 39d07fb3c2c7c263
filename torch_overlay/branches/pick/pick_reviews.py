"""Proves the picks of one branch, and writes the body of its pull request."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch_overlay.branches import pull_requests, review
from torch_overlay.branches.pick import pick_proofs
from torch_overlay.branches.pick.pick_proofs import Showing
from torch_overlay.branches.pick.picks import PickOutcome
from torch_overlay.targets.checkout.repository import Repository
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.verify import reports
from torch_overlay.verify.reports import escape
from torch_overlay.verify.results import Verdict, tally
from torch_overlay.verify.suite_runner import Settings


@dataclass(frozen=True)
class PickReview:
    showings: Sequence[Showing] = ()
    body: Path | None = None  # None where the branch gets no commit

    @property
    def ok(self) -> bool:
        return all(showing.verdict is Verdict.PROVEN for showing in self.showings)


def make(
    repository: Repository,
    outcome: PickOutcome,
    installs: Sequence[Interpreter],
    settings: Settings,
    folder: Path,
) -> PickReview:
    changes = [change for change in outcome.changes if change.commit]
    if not changes:
        return PickReview()
    torch, why = review.install_for(repository, outcome, installs, settings)
    if torch:
        showings = pick_proofs.prove(repository.git, changes, torch, settings)
    else:
        showings = [Showing((change,), Verdict.UNTESTED, why) for change in changes]
    title = changes[0].subject if len(changes) == 1 else f"Cherry-pick {len(changes)} commits"
    lines = pull_requests.opening(repository, outcome, title)
    if picked := [change for change in changes if change.origin]:
        lines += ["", "Upstream commits:", ""]
        lines += [f"- {change.origin} {escape(change.subject)}" for change in picked]
    lines += ["", "## Test results"]
    for showing in showings:
        lines += ["", *_account(showing)]
    return PickReview(showings, pull_requests.write(folder, outcome, "\n".join(lines) + "\n"))


def not_covered(showing: Showing) -> list[str]:
    """In words."""
    idle = {t: o for t, o in showing.after.tests.items() if not o.passed and not o.broke}
    return [f"{test} {outcome.name}: {outcome.headline}" for test, outcome in idle.items()]


def _account(showing: Showing) -> list[str]:
    subjects = " and ".join(change.subject for change in showing.changes)
    lines = [f"### {escape(subjects)}: {showing.verdict.value}", ""]
    facts = {"reason": showing.reason} if showing.reason else {}
    if seen := showing.after.environment:
        facts |= reports.setting(seen["torch"], seen, showing.after)
        facts |= {"without it": tally(showing.before.tests), "with it": tally(showing.after.tests)}
    lines += [f"- **{name}:** {escape(value)}" for name, value in facts.items()]
    lines += [f"- **not covered:** {escape(each)}" for each in not_covered(showing)]
    for test, outcome in showing.shown.items():
        lines += ["", f"Without it, {escape(test)} fails:", ""]
        lines += reports.quoted(outcome.message)
    return lines + (["", *reports.layer_lines(showing.layer)] if showing.layer else [])
