"""Decides which tests run on which views of torch, and runs them.

Each fix is proven alone, against its prerequisites. The whole suite runs with all the fixes on.
What does not pass there runs again with no fix, to show whether it got worse.
Where one of our proofs passes with all the fixes and with its own, those are its two runs after.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain

from torch_overlay.patchset.catalog import is_shipped
from torch_overlay.patchset.fixes import Fix, selects
from torch_overlay.planning import patch_stack, plan
from torch_overlay.planning.plan import State, Status
from torch_overlay.planning.trees import ChangedTree, changes_between
from torch_overlay.targets.target import Subject
from torch_overlay.verify.results import Run
from torch_overlay.verify.suite_runner import EVERYTHING, Job, Runner, Settings

View = frozenset[tuple[str, bytes | None]]  # changes against the install as it is
Runs = dict[View, Run]


@dataclass
class Schedule:
    """The tests wanted on each view. A view that serves several fixes runs once."""

    subject: Subject
    found: dict[str, Status]  # of the chosen fixes, with our patches taken off
    needed: list[Fix]  # all that the tree then lacks, chosen or not
    jobs: dict[View, Job] = field(default_factory=dict)
    start: View = frozenset()  # no fix
    end: View = frozenset()  # all the chosen ones
    wide: tuple[str, ...] = ()  # the tests that are compared between those two
    pairs: dict[str, tuple[View, View]] = field(default_factory=dict)  # without and with a fix
    as_it_stands: dict[str, View] = field(default_factory=dict)  # for a fix that is not put on
    patched: list[Fix] = field(default_factory=list)
    # Our patches that are on the tree, among local changes, and do not come off it.
    stuck: list[Fix] = field(default_factory=list)

    @property
    def left_off(self) -> list[Fix]:
        """The fixes that the tree still lacks with all the chosen ones on."""
        on = {fix.name for fix in self.subject.catalog.with_prerequisites(self.patched)}
        return [fix for fix in self.needed if fix.name not in on]

    def add(
        self, label: str, tree: ChangedTree, patterns: tuple[str, ...], passes: Mapping[str, int]
    ) -> View:
        changes = changes_between(self.subject.torch.tree, tree, set(tree.changes))
        view = frozenset(changes.items())
        job = self.jobs.get(view, Job(label, changes, ()))
        self.jobs[view] = replace(
            job,
            patterns=tuple(dict.fromkeys((*job.patterns, *patterns, *passes))),
            passes={**job.passes, **{p: max(n, job.passes.get(p, 0)) for p, n in passes.items()}},
        )
        return view

    def narrowed(self, fixes: Sequence[Fix], more: tuple[str, ...] = ()) -> "Schedule":
        """On the same views, only those fixes' own tests, and `more` with all the fixes on."""
        pairs, standing = {}, {}
        proofs: set[str] = set()
        wide: tuple[str, ...] = ()
        for fix in fixes:
            proofs.update(fix.proof_tests)
            if fix.name in self.pairs:
                pairs[fix.name] = self.pairs[fix.name]
                wide += own_tests(fix)
            if fix.name in self.as_it_stands:
                standing[fix.name] = self.as_it_stands[fix.name]
        wide += more
        jobs = {}
        for view in (self.start, self.end, *chain(*pairs.values()), *standing.values()):
            job = self.jobs[view]
            passes = {test: count for test, count in job.passes.items() if test in proofs}
            patterns = (*wide, *passes) if view in (self.start, self.end) else tuple(passes)
            jobs[view] = replace(job, patterns=tuple(dict.fromkeys(patterns)), passes=passes)
        return replace(self, jobs=jobs, wide=wide, pairs=pairs, as_it_stands=standing)

    def run(self, runner: Runner, beside: Sequence[Job]) -> tuple[Runs, list[Run]]:
        """The runs on its views, and those of the other jobs that are to run `beside` them."""
        runs = dict.fromkeys(self.jobs, Run())
        jobs = {view: job for view, job in self.jobs.items() if job.patterns}
        if self.end in jobs and self.start != self.end:
            runs[self.end] = runner.run_in_shards(jobs.pop(self.end))
            jobs = self._after_the_end(jobs, runs[self.end])
        done = runner.run([*jobs.values(), *beside])
        runs.update(zip(jobs, done, strict=False))
        return runs, done[len(jobs) :]

    def _after_the_end(self, jobs: dict[View, Job], end: Run) -> dict[View, Job]:
        """The jobs, longest first, without what the run with all the fixes has settled."""
        passed = [test for test, outcome in end.tests.items() if outcome.passed]
        our_proofs = _passes(*filter(is_shipped, self.patched))
        seconded = frozenset(test for test in passed if selects(our_proofs, test))
        left = {view: replace(job, seconded=seconded) for view, job in jobs.items()}
        start = left[self.start]
        spared = frozenset(test for test in passed if not selects(start.passes, test))
        left[self.start] = replace(start, spared=spared)
        return dict(sorted(left.items(), key=lambda item: -_seconds(item[1], end)))

    def look_for_causes(self, runner: Runner, runs: Runs, tests: Sequence[str]) -> Runs:
        """The runs of those tests without and with each fix alone."""
        jobs = {}
        for view in chain(*self.pairs.values()):
            if not runs[view].tests.keys() >= set(tests):
                job = self.jobs[view]
                jobs[view] = Job(f"{job.label}, looking for the cause", job.changes, tuple(tests))
        return runs | dict(zip(jobs, runner.run(list(jobs.values())), strict=True))


def own_tests(*fixes: Fix) -> tuple[str, ...]:
    return tuple(test for fix in fixes for test in (*fix.proof_tests, *fix.guards, *fix.controls))


def _seconds(job: Job, like: Run) -> float:
    """A guess, so that the longest job does not start last."""
    tests = ((t, o) for t, o in like.tests.items() if t not in job.spared)
    return sum(outcome.seconds for test, outcome in tests if selects(job.patterns, test))


def _passes(*fixes: Fix, ours: int = 2) -> dict[str, int]:
    """How often each proof runs. Ours run in CI all the time; a user's may well be flaky."""
    return {test: ours if is_shipped(fix) else 8 for fix in fixes for test in fix.proof_tests}


def schedule(subject: Subject, chosen: Sequence[Fix], settings: Settings) -> Schedule:
    catalog = subject.catalog
    peeled, _ = patch_stack.peel(subject.actual, catalog)
    bare = ChangedTree(subject.torch.tree, {**subject.actual.changes, **peeled.changes})
    found = {status.fix.name: status for status in plan.make(bare, catalog, chosen).statuses}
    needed = [s.fix for s in plan.make(bare, catalog).statuses if s.state is State.NEEDED]
    stuck = _stuck(subject, chosen, found)

    def in_state(state: State) -> list[Fix]:
        return [fix for fix in chosen if found[fix.name].state is state and fix not in stuck]

    @cache
    def having(*names: str) -> ChangedTree:
        planned = plan.make(bare, catalog, [catalog.get(name) for name in names])
        return ChangedTree(bare.base, {**bare.changes, **planned.changes})

    patched = in_state(State.NEEDED) + stuck
    wide = EVERYTHING if patched and not settings.quick else own_tests(*patched)
    made = Schedule(subject, found, needed, wide=wide, patched=patched, stuck=stuck)
    together = _passes(*stuck)
    made.start = made.add("no fix", subject.stock if stuck else bare, wide, together)
    label = f"with {patched[0].name}" if len(patched) == 1 else "with all"
    made.end = made.add(label, having(*(fix.name for fix in patched)), wide, together)
    whole_suite_once = dict.fromkeys(EVERYTHING, 1) if settings.each else {}
    for fix in in_state(State.NEEDED):
        passes = whole_suite_once | _passes(fix)
        after = made.add(f"with {fix.name}", having(fix.name), (), passes)
        before = made.add(f"before {fix.name}", having(*fix.requires), (), passes)
        made.pairs[fix.name] = (before, after)
    for fix in stuck:
        made.pairs[fix.name] = (made.start, made.end)
    for fix in in_state(State.UPSTREAM):
        made.as_it_stands[fix.name] = made.add("no fix", bare, (), _passes(fix, ours=1))
    # A fix that cannot be planned is tested on the tree as it stands, with our other patches on.
    for fix in in_state(State.CONFLICT):
        passes = _passes(fix, ours=1)
        made.as_it_stands[fix.name] = made.add("as it stands", subject.actual, (), passes)
    return made


def _stuck(subject: Subject, chosen: Sequence[Fix], found: Mapping[str, Status]) -> list[Fix]:
    """Those that are on the tree even after peeling, or are mixed with local changes."""
    edited = set()
    for status in subject.statuses:
        name = status.fix.name
        if status.state is not State.UPSTREAM and (status.edited or found.get(name, status).edited):
            edited.add(name)
    return [fix for fix in chosen if found[fix.name].state is State.APPLIED or fix.name in edited]
