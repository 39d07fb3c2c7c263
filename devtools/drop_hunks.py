"""Drop each hunk of each patch in turn, and check that a test then turns red.

Each variant is tried on the first release with a CPU build that it serves. A hunk that changes
only comments, docstrings, annotations, unused imports or dead code is inert, and is not run.
Nor, without --all, is one whose added and removed lines were caught in another variant.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from devtools import envs, script
from devtools.matrix import source_check
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import mailbox
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import file_patcher, plan
from torch_overlay.planning.file_patcher import Misfit
from torch_overlay.planning.plan import State, Step
from torch_overlay.planning.trees import Changes
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.installed import reading
from torch_overlay.verify import suite_runner
from torch_overlay.verify.suite_runner import Job, Settings

# Hunks that only delete code which the rest of their patch makes pointless, by a part of each.
_DEAD_CODE = {
    # The dtype is now set at the end of the function.
    "fsdp2-frozen-dtypes": b"-        self._orig_dtype = next(iter(orig_dtypes)) if ",
}


@dataclass(frozen=True)
class Drop:
    name: str
    fix: Fix
    whole: Changes  # the fix and its prerequisites
    without: Changes | None  # the same but for this hunk; None if behaviour stays the same
    edit: tuple[str | bytes, ...]  # equal for the same hunk in another variant of the fix


def drops(fix: Fix, whole: Changes, step: Step) -> Iterator[Drop]:
    """`whole` has the fix and its prerequisites; `step` is one of its patches."""
    for diff in mailbox.compare(step.before, step.after):
        path = diff.path
        behaviour = _behaviour(whole[path])
        for index, hunk in enumerate(diff.hunks):
            name = f"{fix.name}, patch {step.index + 1}: {path} hunk {index + 1}"
            try:
                content = file_patcher.apply(
                    replace(diff, hunks=(hunk,)).reversed, whole[path]
                ).content
            except Misfit:
                print(f"rewritten {name}")  # by a later patch, whose own hunk is dropped
                continue
            dead = fix.name in _DEAD_CODE and _DEAD_CODE[fix.name] in b"".join(hunk.lines)
            dead &= not any(edit.new for edit in hunk.edits)
            yield Drop(
                name,
                fix,
                whole,
                None if dead or _behaviour(content) == behaviour else {**whole, path: content},
                (fix.name, *(line for line in hunk.lines if line[:1] != b" ")),
            )


def _behaviour(source: bytes | None) -> str:
    if source is None:
        return "no file"
    try:
        module = ast.parse(source)
    except SyntaxError:
        return "does not compile"
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    for node in ast.walk(module):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [a for a in node.names if (a.asname or a.name).split(".")[0] in used]
    for node in ast.walk(module):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _inert(statement)]
    return ast.dump(module)


def _inert(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return not statement.names
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _survivors(
    runner: suite_runner.Runner, dropped: list[Drop], tests: Callable[[Fix], tuple[str, ...]]
) -> list[Drop]:
    """The drops that turn none of those tests red, of the ones that pass with the whole fix."""
    jobs = {}
    for drop in dropped:
        if tests(drop.fix):
            jobs[drop.fix.name] = Job(drop.fix.name, drop.whole, tests(drop.fix))
    green = {}
    for name, run in zip(jobs, runner.run(list(jobs.values())), strict=True):
        green[name] = tuple(test for test, outcome in run.tests.items() if outcome.passed)
    tried = [drop for drop in dropped if green.get(drop.fix.name)]
    runs = runner.run(
        [Job(d.name, d.without or {}, green[d.fix.name], stop_at_failure=True) for d in tried]
    )
    caught = set()
    for drop, run in zip(tried, runs, strict=True):
        if run.trouble or any(outcome.broke for outcome in run.tests.values()):
            caught.add(drop.name)
    return [drop for drop in dropped if drop.name not in caught]


def _check(
    release: str, catalog: Catalog, fixes: list[Fix], known: set[object], device: str
) -> Counter[str]:
    """Counts the hunks by outcome. `known` holds the edits that need no run, and gains more."""
    torch = interpreter.find(str(envs.ensure(release)))
    with (
        reading(torch) as installed,
        suite_runner.runner(torch, catalog, Settings(device)) as runner,
    ):
        bare = installed.bare(catalog)
        dropped: list[Drop] = []
        for fix in fixes:
            planned = plan.make(bare, catalog, [fix])
            for step in planned.steps:
                if step.fix is fix:
                    dropped += drops(fix, {**bare.changes, **planned.changes}, step)
        to_run = [drop for drop in dropped if drop.without and drop.edit not in known]
        # The proofs are few and catch most drops, so the guards run only for the rest.
        left = _survivors(runner, to_run, lambda fix: fix.proof_tests)
        left = _survivors(runner, left, lambda fix: fix.guards)
    outcomes = {drop.name: "repeated" if drop.without else "inert" for drop in dropped}
    outcomes |= {drop.name: "caught" for drop in to_run}
    outcomes |= {drop.name: "UNTESTED" for drop in left}
    known.update(drop.edit for drop in to_run if outcomes[drop.name] == "caught")
    for name, outcome in outcomes.items():
        print(f"{outcome:<9} on {release}: {name}", flush=True)
    return Counter(outcomes.values())


def _variants_needed(
    release: str, catalog: Catalog, chosen: Sequence[Fix]
) -> dict[tuple[str, ...], Fix]:
    """The chosen fixes that the release needs, each by its name and those of its variants."""
    needed = {}
    for status in plan.make(source_check.stock(release), catalog).statuses:
        if status.fix in chosen and status.state is State.NEEDED:
            names = (status.fix.name, *(variant.name for variant in status.variants))
            needed[names] = status.fix
    return needed


def _report_untried(fix: Fix, tried: set[tuple[str, ...]]) -> None:
    untried = {variant.name for patch in fix.series for variant in patch}
    for names in tried:
        if names[0] == fix.name:
            untried -= set(names)
    for name in sorted(untried):
        print(f"not run   {fix.name} as on {name}: no release that it serves has a CPU build")


def main() -> int:
    parser = script.parser("drop-hunks", __doc__)
    parser.add_argument("fixes", nargs="*", metavar="FIX")
    parser.add_argument("--release", action="append", help="only the variants for this one")
    parser.add_argument("--all", action="store_true", help="run repeated hunks too")
    parser.add_argument("--device", choices=("cpu", "sim"), default="cpu", help="default: cpu")
    args = parser.parse_args()
    catalog = catalogs.load()
    chosen = catalog.select(Choice(tuple(args.fixes), all=True))
    tried: set[tuple[str, ...]] = set()
    known: set[object] = set()
    totals: Counter[str] = Counter()
    for release in map(envs.build_for, args.release or envs.CONDA_BUILDS):
        variants = _variants_needed(release, catalog, chosen)
        fixes = [fix for names, fix in variants.items() if names not in tried]
        if fixes:
            keep = envs.exists(release)
            totals += _check(release, catalog, fixes, set() if args.all else known, args.device)
            if not keep:
                envs.remove(release)
        tried |= set(variants)
    if not args.release:
        for fix in chosen:
            _report_untried(fix, tried)
    counts = (f"{totals[name]} {name}" for name in ("caught", "repeated", "inert", "UNTESTED"))
    print(f"{len(tried)} variants: {', '.join(counts).lower()}")
    return 1 if totals["UNTESTED"] else 0


if __name__ == "__main__":
    script.run(main)
