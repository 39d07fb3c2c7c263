"""Run the suite with the safe fixes only. Every test must pass, or need an opt-in fix."""

from collections import Counter

from devtools import envs, script
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Choice
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.install_target import Install
from torch_overlay.verify import opt_in, results, scheduler, suite_runner
from torch_overlay.verify.results import Run


def check(release: str, device: str, patterns: tuple[str, ...]) -> bool:
    catalog, settings = catalogs.load(), suite_runner.Settings(device=device)
    install = Install(interpreter.find(str(envs.ensure(release))))
    with (
        install.under_test(catalog, Choice()) as subject,
        suite_runner.runner(subject.torch, catalog, settings) as runner,
    ):
        schedule = scheduler.schedule(subject, catalog.select(Choice()), settings)
        with_fixes, without = (schedule.jobs[v].changes for v in (schedule.end, schedule.start))
        patched = runner.run_in_shards(
            suite_runner.Job("with the safe fixes", with_fixes, patterns)
        )
        broken = tuple(test for test, outcome in patched.tests.items() if outcome.broke)
        stock = (
            runner.run_in_shards(suite_runner.Job("no fix", without, broken)) if broken else Run()
        )
    if trouble := patched.trouble or stock.trouble or (not patched.tests and "no test matches"):
        print(f"FAILED the suite does not run: {trouble}")
        return False
    needs = opt_in.excuses(stock, patched, schedule.patched, schedule.left_off)
    for name, count in sorted(Counter(needs.values()).items()):
        print(f"{count} test(s) need the opt-in fix {name}, and fail on stock torch too")
    failures = [test for test in broken if test not in needs]
    for test in failures:
        was = stock.tests[test].name if test in stock.tests else "did not run"
        print(f"FAILED {test} (on stock torch it {was}): {patched.tests[test].headline}")
    print(f"with the safe fixes: {results.tally(opt_in.excused(patched, needs).tests)}")
    return not failures


def main() -> int:
    parser = script.parser("test-default", __doc__)
    parser.add_argument("tests", nargs="*", metavar="TEST", help="as a fix.toml names them")
    parser.add_argument("--release", default="2.10", help="default: 2.10")
    parser.add_argument("--device", choices=("cpu", "sim"), default="cpu", help="default: cpu")
    args = parser.parse_args()
    patterns = tuple(args.tests) or suite_runner.EVERYTHING
    return int(not check(envs.build_for(args.release), args.device, patterns))


if __name__ == "__main__":
    script.run(main)
