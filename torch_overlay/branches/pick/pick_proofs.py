"""`pick --verify`: a change's own tests, without it and with it, on a branch that is not built."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torch_overlay.branches import entries
from torch_overlay.branches.pick import altered
from torch_overlay.branches.pick.changes import Change
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.planning.trees import ChangedTree, Changes
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import python_layer
from torch_overlay.targets.checkout.git_trees import CommitTree, read_any
from torch_overlay.targets.install.installed import reading
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.target import Layer
from torch_overlay.verify import rules, suite_runner, torch_suite
from torch_overlay.verify.results import CaseResult, Run, Verdict
from torch_overlay.verify.suite_runner import Job, Runner, Settings

_HELPERS = "torch/testing/"


@dataclass(frozen=True)
class Showing:
    """What the tests of one change, or of a few that belong together, have shown."""

    changes: tuple[Change, ...]
    verdict: Verdict
    reason: str = ""
    before: Run = field(default_factory=Run)
    after: Run = field(default_factory=Run)
    layer: Layer | None = None

    @property
    def shown(self) -> dict[str, CaseResult]:
        """The failures that the change mends."""
        was, now = self.before.tests, self.after.tests
        return {t: o for t, o in was.items() if rules.shows(".", o) and t in now and now[t].passed}


def prove(
    git: Git, changes: Sequence[Change], torch: Interpreter, settings: Settings
) -> list[Showing]:
    """`changes` have their commits on a topic branch."""
    catalog = catalogs.load()
    with reading(torch) as installed, suite_runner.runner(torch, catalog, settings) as runner:
        stock = installed.bare(catalog)
        return [_prove(git, group, stock, runner, settings) for group in _groups(git, changes)]


def _groups(git: Git, changes: Sequence[Change]) -> Iterator[tuple[Change, ...]]:
    """A commit of tests alone goes with the commit of code alone that is next to it."""
    kinds = [_kinds(git, change) for change in changes]
    index = 0
    while index < len(changes):
        pair = kinds[index : index + 2]
        size = 2 if pair in ([{"code"}, {"tests"}], [{"tests"}, {"code"}]) else 1
        yield tuple(changes[index : index + size])
        index += size


def _kinds(git: Git, change: Change) -> set[str]:
    paths = entries.sides(git, f"{change.commit}^", change.commit)[1]
    return {"tests" if path.startswith(("test/", _HELPERS)) else "code" for path in paths}


def selections(git: Git, old: str, new: str) -> dict[str, altered.Selection]:
    """By file, the tests that are added or altered from one commit to the other."""
    before, after = entries.sides(git, old, new)
    found = {
        path: altered.selection(
            entries.content(git, before[path]), entries.content(git, entry) or b""
        )
        for path, entry in after.items()
        if altered.holds_tests(path)
    }
    return {path: selection for path, selection in found.items() if selection.chosen}


def _prove(
    git: Git, group: tuple[Change, ...], stock: ChangedTree, runner: Runner, settings: Settings
) -> Showing:
    old, new = CommitTree(git, f"{group[0].commit}^"), CommitTree(git, group[-1].commit)
    layer = python_layer.lay(new, stock, allow_mismatch=settings.allow_mismatch)
    chosen = selections(git, old.commit, new.commit)
    if not chosen:
        return Showing(group, Verdict.UNTESTED, "it adds or alters no test", layer=layer)
    earlier = python_layer.lay(old, stock, allow_mismatch=settings.allow_mismatch)
    without = _with_helpers_of(layer.changes, earlier.changes)
    files = {torch_suite.runnable(path): selection for path, selection in chosen.items()}
    root = runner.lend_torch_tests(torch_suite.with_helpers(partial(read_any, new), files))
    twice: dict[str, int] = {}
    for path, selection in files.items():
        twice |= dict.fromkeys(selection.patterns(path), 2)
    jobs = []
    for word, side in (("without", without), ("with", layer.changes)):
        label, changes = f"{word} {group[0].name}", {**stock.changes, **side}
        jobs.append(Job(label, changes, tuple(twice), passes=twice, root=root))
    before, after = (_only_chosen(run, files) for run in runner.run(jobs))
    showing = Showing(group, Verdict.PROVEN, "", before, after, layer)
    verdict, reason = _judge(showing)
    return replace(showing, verdict=verdict, reason=reason)


def _with_helpers_of(new: Changes, old: Changes) -> Changes:
    """The helpers of the tests are the same on both sides, like the tests."""
    code = {path: text for path, text in old.items() if not path.startswith(_HELPERS)}
    helpers = {path: text for path, text in new.items() if path.startswith(_HELPERS)}
    return code | helpers


def _only_chosen(run: Run, files: Mapping[str, altered.Selection]) -> Run:
    """An error or a skip may stand in place of a whole file or class."""
    tests = {}
    for test, outcome in run.tests.items():
        if test in files or outcome.name == "error" or files[test.partition("::")[0]].has(test):
            tests[test] = outcome
    return replace(run, tests=tests)


def _judge(showing: Showing) -> tuple[Verdict, str]:
    was, now = showing.before.tests, showing.after.tests
    if trouble := showing.before.trouble or rules.flaky(was) or rules.flaky(now):
        return Verdict.UNTESTED, trouble
    if trouble := showing.after.trouble:
        return Verdict.FAILED, f"its tests do not run with it: {trouble}"
    for test, outcome in now.items():
        if outcome.broke:
            return Verdict.FAILED, f"with it, {test}: {outcome.headline}"
    if showing.shown:
        return Verdict.PROVEN, ""
    for test, outcome in (*now.items(), *was.items()):
        if not outcome.passed:
            cause = f"{test} {outcome.name}: {outcome.headline}"
            return Verdict.UNTESTED, f"no test shows the fault; {cause}"
    return Verdict.UNTESTED, "its tests pass without it" if now else "none of its tests was found"
