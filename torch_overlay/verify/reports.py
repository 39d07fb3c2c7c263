"""A report as text, JSON, Markdown and JUnit XML."""

import re
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

from torch_overlay.system import console
from torch_overlay.targets.target import Layer
from torch_overlay.verify import rules
from torch_overlay.verify.results import (
    NOT_REACHED,
    CaseResult,
    Finding,
    Report,
    Run,
    Verdict,
    backends,
    counts,
    tally,
)

_COLUMNS = ("fix", "state", "before", "after", "verdict")
_MOST_PATHS = 200


def setting(version: str, seen: dict[str, Any], run: Run) -> dict[str, str]:
    """What a run was made on. `seen` is the plugin's description of that."""
    if not seen:
        return {"torch": version}
    commit = "" if seen["git_version"] in ("", "Unknown") else f" ({seen['git_version']})"
    used = backends(run.tests)
    over = " and ".join(f"{name} ({count} tests)" for name, count in used.items())
    over = over if len(used) > 1 else next(iter(used), seen["backend"])
    over += "; simulated, so no run on CUDA or ROCm" * seen["simulated"]
    return {
        "torch": f"{version}{commit}, Python {seen['python']}",
        "devices": f"{seen['device']} ({', '.join(seen['devices'])}) over {over}",
        "CPU stand-in": ", ".join(seen["standin"]) or "off",
    }


def facts(report: Report) -> dict[str, str]:
    """What was tested, and on what."""
    lines = setting(report.version, report.before.environment, report.after)
    if report.unfinished:
        lines["unfinished"] = report.unfinished
        lines["so far, with the fixes"] = tally(report.after.tests)
    elif report.whole_suite:
        lines["whole suite after"] = tally(report.after.tests)
        lines["before"] = f"{tally(report.before.tests)} (only proofs, and what did not pass after)"
    elif any(finding.after for finding in report.findings):
        lines["whole suite"] = "not run: only the fixes' own tests were"
    if report.need_opt_in:
        names = ", ".join(sorted(set(report.need_opt_in.values())))
        count = len(report.need_opt_in)
        lines["need an opt-in fix"] = f"{count} test(s), counted as skipped: {names}"
    if theirs := report.torch_tests:
        lines["PyTorch's tests before"] = tally(theirs.before.tests)
        lines["PyTorch's tests after"] = theirs.trouble or tally(theirs.after.tests)
        lines |= {f"worse, {test}": how for test, how in theirs.worse.items()}
    if report.lacking_devices:
        first = report.lacking_devices[0]
        lines["too few devices"] = (
            f"for {len(report.lacking_devices)} test(s), "
            f"such as {first}: {report.after.tests[first].headline}"
        )
    return lines


def show(report: Report) -> None:
    for remark in report.layer.remarks if report.layer else ():
        console.say(remark)
    console.table([(f"{name}:", value) for name, value in facts(report).items()])
    for finding in report.findings:
        if finding.verdict in (Verdict.FAILED, Verdict.UNTESTED) and finding.reason != NOT_REACHED:
            console.say(f"{finding.status.fix.name} {finding.verdict.value}: {finding.reason}")
    console.say("")
    console.table([_COLUMNS, *map(_row, report.findings)])


def json_entry(finding: Finding) -> dict[str, Any]:
    fix = finding.status.fix
    return finding.status.as_json() | {
        "verdict": finding.verdict.value,
        "reason": finding.reason,
        "before": counts(finding.before),
        "after": counts(finding.after),
        "symptoms": sum(rules.shows_symptom(fix, t, o) for t, o in finding.before.items()),
    }


def json_extras(report: Report) -> dict[str, Any]:
    suite = {
        "before": counts(report.before.tests),
        "after": counts(report.after.tests),
        "failing": {test: o.headline for test, o in report.after.tests.items() if o.broke},
        "need_opt_in": report.need_opt_in,
    }
    seen = report.before.environment
    extras: dict[str, Any] = {
        "environment": seen and seen | {"backends": backends(report.after.tests)},
        "suite": suite if report.whole_suite else None,
        "unfinished": report.unfinished or None,
    }
    if report.layer:
        extras |= {"laid_over": sorted(report.layer.changes), "not_covered": report.layer.uncovered}
        extras["remarks"] = report.layer.remarks
    if theirs := report.torch_tests:
        extras["torch_tests"] = {
            "before": counts(theirs.before.tests),
            "after": counts(theirs.after.tests),
            "worse": theirs.worse,
            "failing": {test: o.headline for test, o in theirs.after.tests.items() if o.broke},
            "trouble": theirs.trouble,
        }
    return extras


def markdown(report: Report) -> str:
    lines = ["## Test results", ""]
    lines += [f"- **{escape(name)}:** {escape(value)}" for name, value in facts(report).items()]
    lines += ["", _table_line(_COLUMNS), _table_line(["---"] * len(_COLUMNS))]
    for finding in report.findings:
        lines.append(_table_line(map(escape, _row(finding))))
    for finding in report.findings:
        if finding.verdict is not Verdict.NOT_NEEDED:
            lines += _section(finding)
    if report.layer:
        lines += ["", "## Tested without a build", "", *layer_lines(report.layer)]
    return "\n".join(lines) + "\n"


def _table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _section(finding: Finding) -> list[str]:
    fix = finding.status.fix
    lines = ["", f"### {escape(fix.name)}: {finding.verdict.value}", ""]
    lines += [f"{escape(fix.summary)}.", ""]
    lines += [f"- **symptom:** {escape(fix.symptom)}", f"- **origin:** {fix.origin}"]
    for test, outcome in finding.before.items():
        if rules.shows_symptom(fix, test, outcome):
            lines.append(f"- **seen before:** {escape(f'{test}: {outcome.headline}')}")
            break
    if finding.reason:
        lines.append(f"- **reason:** {escape(finding.reason)}")
    return lines


def layer_lines(layer: Layer) -> list[str]:
    paths = sorted(layer.changes)
    lines = [f"- {escape(remark)}" for remark in layer.remarks]
    lines += ["- Laid over the install:"] if paths else []
    lines += [f"  - {escape(path)}" for path in paths[:_MOST_PATHS]]
    return lines + [f"  - and {len(paths) - _MOST_PATHS} more"] * (len(paths) > _MOST_PATHS)


def quoted(text: str) -> list[str]:
    """The first lines of a text, as a block of code that nothing in it can end."""
    return [f"    {line[:200]}" for line in console.printable(text).strip().splitlines()[:20]]


def escape(text: str) -> str:
    """Text that stays text in Markdown, in a table cell too."""
    plain = " ".join(console.printable(text).split())
    plain = plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    plain = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)
    # At the start of a line, these begin a heading, a list or a rule.
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[#+=-].))", r"\1\\", plain)


def junit(report: Report) -> bytes:
    """One case for each verdict, and one for each test as it ran with the fixes on."""
    states = {f.status.fix.name: f.status.state.value for f in report.findings}
    kinds = {Verdict.FAILED: "failed", Verdict.UNTESTED: "error"}
    judged = {
        f"verdicts::{f.status.fix.name}": CaseResult(
            kinds.get(f.verdict, "passed"), f"{f.verdict.value} {f.reason}".strip()
        )
        for f in report.findings
    }
    if report.unfinished:
        judged["verdicts::the whole run"] = CaseResult("error", report.unfinished)
    root = ElementTree.Element("testsuites", name="torch-overlay verify")
    suites = {"verdicts": judged, "with the fixes": report.after.tests}
    if report.torch_tests:
        suites["PyTorch's tests, with the fixes"] = report.torch_tests.after.tests
    for name, tests in suites.items():
        totals = counts(tests)
        suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(tests)))
        suite.attrib |= {"failures": str(totals["failed"]), "skipped": str(totals["skipped"])}
        properties = ElementTree.SubElement(suite, "properties")
        for key, value in (facts(report) | states).items():
            ElementTree.SubElement(
                properties, "property", name=console.printable(key), value=console.printable(value)
            )
        for test, outcome in tests.items():
            _add_case(suite, test, outcome)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _add_case(suite: ElementTree.Element, test: str, outcome: CaseResult) -> None:
    group, _, name = console.printable(test).partition("::")
    case = ElementTree.SubElement(suite, "testcase", classname=group, name=name or group)
    case.set("time", f"{outcome.seconds:.3f}")
    message = console.printable(outcome.message)
    if not outcome.passed:
        tag = "failure" if outcome.broke else "skipped"
        headline = console.printable(outcome.headline)
        ElementTree.SubElement(case, tag, message=headline).text = message
    elif message:
        ElementTree.SubElement(case, "system-out").text = message


def _row(finding: Finding) -> tuple[str, ...]:
    status = finding.status
    results = (tally(finding.before), tally(finding.after))
    return (status.fix.name, status.state.value, *results, finding.verdict.value)
