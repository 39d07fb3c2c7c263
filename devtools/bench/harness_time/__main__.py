"""Time the same two-rank FSDP2 tests under our harness and under PyTorch's two test classes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from devtools import script
from devtools.bench import common
from torch_overlay.errors import OverlayError

from . import EMPTY_TESTS, TESTS

HERE = Path(__file__).resolve().parent
OURS = ("-p", "torch_overlay.testing.plugin", "--ranks-device", "cpu")


def run(python: str, name: str, count: int, *options: str) -> tuple[float, ElementTree.Element]:
    """Run one file under pytest. Return the process's wall time and its JUnit report."""
    print(f"running {name}", file=sys.stderr)
    variables = {
        "PYTHONPATH": str(HERE.parents[2]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with tempfile.TemporaryDirectory() as folder:
        junit = Path(folder, "junit.xml")
        command = [python, "-m", "pytest", "-q", "-c", os.devnull, f"--rootdir={HERE}"]
        command += ["-p", "no:cacheprovider", f"--junit-xml={junit}", f"--basetemp={folder}/tmp"]
        start = time.perf_counter()
        done = subprocess.run(
            [*command, *options, str(HERE / f"{name}.py")],
            env=os.environ | variables,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        seconds = time.perf_counter() - start
        if done.returncode or f"{count} passed" not in done.stdout:
            raise OverlayError(
                f"not all {count} tests of {name}.py passed",
                *done.stdout.splitlines()[-20:],
                "The benchmark needs torch 2.9 or later, with pytest and expecttest.",
            )
        return seconds, ElementTree.parse(junit).getroot()


def measure(python: str) -> dict[str, float]:
    # This run goes first, so that all three totals find torch in the page cache.
    _, report = run(python, "empty", 2 * EMPTY_TESTS, *OURS)
    empty = [case for case in report.iter("testcase") if "empty" in case.attrib["name"]]
    bare = [each for each in report.iter("property") if each.attrib["name"] == "bare"]
    return {
        "ours": run(python, "ours", TESTS, *OURS)[0],
        "spawn": run(python, "spawn", TESTS)[0],
        "continuous": run(python, "continuous", TESTS)[0],
        "empty_test": statistics.median(float(case.attrib["time"]) for case in empty),
        "bare_fork": statistics.median(float(each.attrib["value"]) for each in bare),
    }


def _print(seconds: dict[str, float]) -> None:
    print(f"{TESTS} two-rank FSDP2 tests, from the start of pytest to its exit")
    for name, label in (
        ("ours", "torch-overlay"),
        ("spawn", "MultiProcessTestCase"),
        ("continuous", "MultiProcContinuousTest"),
    ):
        print(f"  {label:24} {seconds[name]:6.1f} s  {seconds[name] / seconds['ours']:5.1f}x")
    empty, bare = seconds["empty_test"], seconds["bare_fork"]
    print(f"an empty test: {empty:.3f} s, {empty / bare:.2f}x a bare fork and join ({bare:.3f} s)")


def main() -> int:
    args = common.parser("bench-harness", __doc__).parse_args()
    script.show(measure(common.python(args)), _print, as_json=args.json)
    return 0


if __name__ == "__main__":
    script.run(main)
