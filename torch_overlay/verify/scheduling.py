"""Decides which tests run on which views of torch, and runs them.

Each fix is proven alone, against its prerequisites. The whole suite runs with no fix and with
all of them, to show that nothing got worse.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import plan, stacking
from torch_overlay.planning.plan import State, Status
from torch_overlay.planning.trees import ChangedTree, changes_between
from torch_overlay.targets.target import Subject
from torch_overlay.verify.results import Run
from torch_overlay.verify.running import EVERYTHING, Job, Runner, Settings

View = frozenset[tuple[str, bytes | None]]  # changes against the install as it is
Runs = dict[View, Run]


@dataclass
class Schedule:
    """The tests wanted on each view. A view that serves several fixes runs once."""

    subject: Subject
    found: dict[str, Status]  # the states with our patches taken off
    jobs: dict[View, Job] = field(default_factory=dict)
    start: View = frozenset()  # no fix
    end: View = frozenset()  # all the chosen ones
    wide: tuple[str, ...] = ()  # the tests that run on those two
    pairs: dict[str, tuple[View, View]] = field(default_factory=dict)  # without and with a fix
    as_it_stands: dict[str, View] = field(default_factory=dict)  # for a fix that is not put on
    patched: list[Fix] = field(default_factory=list)
    # Our patches that are on the tree, among local changes, and do not come off it.
    stuck: list[Fix] = field(default_factory=list)

    def add(self, label: str, tree: ChangedTree, patterns: tuple[str, ...]) -> View:
        changes = changes_between(self.subject.torch.tree, tree, set(tree.changes))
        view = frozenset(changes.items())
        job = self.jobs.get(view, Job(label, changes, ()))
        self.jobs[view] = replace(job, patterns=tuple(dict.fromkeys(job.patterns + patterns)))
        return view

    def run(self, runner: Runner) -> Runs:
        jobs = {view: job for view, job in self.jobs.items() if job.patterns}
        runs = dict(zip(jobs, runner.run(list(jobs.values())), strict=True))
        return dict.fromkeys(self.jobs, Run()) | runs

    def look_for_causes(self, runner: Runner, runs: Runs, tests: Sequence[str]) -> Runs:
        """The runs of those tests without and with each fix alone."""
        views = {view: None for pair in self.pairs.values() for view in pair}
        again = [view for view in views if not runs[view].tests.keys() >= set(tests)]
        jobs = [
            Job(f"{job.label}, looking for the cause", job.changes, tuple(tests))
            for job in (self.jobs[view] for view in again)
        ]
        return runs | dict(zip(again, runner.run(jobs), strict=True))


def proof_tests(*fixes: Fix) -> tuple[str, ...]:
    return tuple(test for fix in fixes for proof in fix.proofs for test in proof.tests)


def schedule(subject: Subject, chosen: Sequence[Fix], settings: Settings) -> Schedule:
    catalog = subject.catalog
    peeled, _ = stacking.peel(subject.actual, catalog)
    bare = ChangedTree(subject.torch.tree, {**subject.actual.changes, **peeled.changes})
    made = Schedule(subject, {s.fix.name: s for s in plan.make(bare, catalog).statuses})
    in_state = {state: [f for f in chosen if made.found[f.name].state is state] for state in State}

    def having(fixes: Sequence[Fix]) -> ChangedTree:
        return ChangedTree(bare.base, {**bare.changes, **plan.make(bare, catalog, fixes).changes})

    ours = {s.fix.name: s for s in subject.statuses if s.state is not State.UPSTREAM}
    edited = {name for name, s in ours.items() if s.edited or made.found[name].edited}
    made.stuck = [f for f in chosen if f in in_state[State.APPLIED] or f.name in edited]
    in_state[State.NEEDED] = [fix for fix in in_state[State.NEEDED] if fix not in made.stuck]
    patched = made.patched = in_state[State.NEEDED] + made.stuck
    made.wide = EVERYTHING if patched and not settings.quick else proof_tests(*patched)
    made.start = made.add("no fix", subject.stock if made.stuck else bare, made.wide)
    label = f"with {patched[0].name}" if len(patched) == 1 else "with all"
    made.end = made.add(label, having(patched), made.wide)
    for fix in in_state[State.NEEDED]:
        tests = EVERYTHING if settings.each else proof_tests(fix)
        after = made.add(f"with {fix.name}", having([fix]), tests)
        prerequisites = having([catalog.get(name) for name in fix.requires])
        made.pairs[fix.name] = (made.add(f"before {fix.name}", prerequisites, tests), after)
    made.pairs |= {fix.name: (made.start, made.end) for fix in made.stuck}
    for fix in (fix for fix in in_state[State.UPSTREAM] if fix not in made.stuck):
        made.as_it_stands[fix.name] = made.add("no fix", bare, proof_tests(fix))
    # A fix that cannot be planned is tested on the tree as it stands, with our other patches on.
    for fix in (fix for fix in in_state[State.CONFLICT] if fix not in made.stuck):
        made.as_it_stands[fix.name] = made.add("as it stands", subject.actual, proof_tests(fix))
    return made
