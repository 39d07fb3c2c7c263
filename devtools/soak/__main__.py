"""Check that each of many tests gets the right outcome, and that the harness leaks nothing."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from devtools import script
from devtools.bench import common
from torch_overlay.cli.options import positive
from torch_overlay.errors import OverlayError

from . import COUNT_VARIABLE, KINDS, SAMPLES_VARIABLE, plan

HERE = Path(__file__).resolve().parent
MIB = 2**20
# pytest keeps each test's reports, and the allocator grows in steps.
GROWTH_PER_TEST = 16 * 1024
GROWTH_SLACK = 2 * MIB


def run(python: str, count: int) -> tuple[dict[str, Any], list[Any], list[str]]:
    """Return the results, a sample for each test, and what was left in the temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        results, samples, temporary = (Path(folder, name) for name in ("json", "samples", "tmp"))
        temporary.mkdir()
        variables = {
            COUNT_VARIABLE: str(count),
            SAMPLES_VARIABLE: str(samples),
            "PYTHONPATH": str(HERE.parent.parent),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TMPDIR": str(temporary),
            "TORCHINDUCTOR_CACHE_DIR": folder,  # made by importing torch._dynamo
        }
        command = [python, "-m", "pytest", "-q", "--no-summary", "-c", os.devnull]
        command += [f"--rootdir={HERE}", "-p", "no:cacheprovider", "--ranks-device=cpu"]
        command += ["-p", "torch_overlay.testing.plugin", "-p", "devtools.soak.cases"]
        command += [f"--ranks-json={results}", str(HERE / "cases.py")]
        done = subprocess.run(command, env=os.environ | variables, stdout=sys.stderr)
        if done.returncode not in (0, 1) or not samples.exists():
            raise OverlayError(f"pytest did not finish (exit {done.returncode}): see its output")
        return (
            json.loads(results.read_text())["tests"],
            [json.loads(line) for line in samples.read_text().splitlines()],
            os.listdir(temporary),
        )


def soak(python: str, count: int) -> list[str]:
    """Print the figures and return what is wrong."""
    tests, samples, left = run(python, count)
    problems = [f"left behind: {name}" for name in left]
    slowest = 0.0
    for case in plan(count):
        _, outcome, start = KINDS[case.kind]
        got = tests.get(f"cases.py::test_soak[{case}]")
        start = start.format(rank=case.rank)
        if not got or got["outcome"] != outcome or not got["message"].startswith(start):
            problems.append(f"{case}: expected {outcome} with {start!r}, got {got}")
        elif outcome == "failed" and case.kind != "hang" and case.number:  # The first imports.
            slowest = max(slowest, got["seconds"])
    print(f"{count - len(problems) + len(left)} of {count} outcomes are right")
    print(f"the slowest test with a failing rank took {slowest:.2f} s in all")
    memory, files, has_child = zip(*samples[count // 10 :], strict=True)
    print(f"after the first tenth, memory went from {memory[0] / MIB:.1f} MiB", end="")
    print(f" to {memory[-1] / MIB:.1f} MiB, and open files from {files[0]} to {files[-1]}")
    if memory[-1] - memory[0] > GROWTH_SLACK + GROWTH_PER_TEST * len(memory):
        problems.append("memory grew")
    if max(files) > files[0]:
        problems.append("open files grew")
    if any(has_child):
        problems.append("a rank outlived its test")
    return problems


def main() -> int:
    parser = script.parser("soak-harness", __doc__)
    common.add_python(parser)
    parser.add_argument("--tests", type=positive, default=500, help="default: 500")
    args = parser.parse_args()
    problems = soak(common.python(args), args.tests)
    print("\n".join(problems) or "ok")
    return 1 if problems else 0


if __name__ == "__main__":
    script.run(main)
