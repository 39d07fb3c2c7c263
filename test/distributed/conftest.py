"""Names the patch states in the header, and the fix for each failure in the summary."""

import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

SUITE = Path(__file__).parent
sys.path.insert(0, str(SUITE / "support"))


@cache
def statuses():
    # Imported here, since `verify` starts pytest many times and shows neither header nor summary.
    from torch_overlay.errors import OverlayError
    from torch_overlay.patchset import catalog
    from torch_overlay.planning import plan
    from torch_overlay.targets.view import views

    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return ()
    try:
        return plan.make(views.as_imported(Path(spec.origin).parents[1]), catalog.load()).statuses
    except OverlayError:
        return ()  # a damaged catalog is for torch-overlay to report; the tests still stand


def pytest_report_header():
    from torch_overlay.planning.plan import State

    lines = []
    for state in State:
        if names := [status.fix.name for status in statuses() if status.state is state]:
            lines.append(f"fixes {state.value}: {', '.join(names)}")
    return lines


def failed_tests(terminalreporter, config):
    """Named as in fix.toml."""
    failed = []
    for report in terminalreporter.stats.get("failed", []):
        file, _, name = report.nodeid.partition("::")
        if (config.rootpath / file).is_relative_to(SUITE):
            failed.append(f"{(config.rootpath / file).relative_to(SUITE).as_posix()}::{name}")
    return failed


def lacking_fixes(failed):
    """Each fix that this torch lacks and whose proofs are among those, with their number."""
    from torch_overlay.planning.plan import State

    found = []
    for status in statuses():
        count = sum(bool(status.fix.symptoms_for(test)) for test in failed)
        if count and status.state in (State.NEEDED, State.CONFLICT):
            found.append((status.fix, count))
    return found


def pytest_terminal_summary(terminalreporter, config):
    failed = failed_tests(terminalreporter, config)
    if not failed or config.getoption("no_summary"):
        return
    lacking = lacking_fixes(failed)
    if not lacking:
        return
    terminalreporter.section("fixes that this torch lacks")
    for fix, count in lacking:
        terminalreporter.line(f"{fix.name} ({count} failed): {fix.summary}")
    flag = "" if all(fix.is_safe for fix, _ in lacking) else " --all"
    terminalreporter.line(
        f"Put them on with `torch-overlay apply{flag}` or `torch-overlay run{flag} -- ...`."
    )
