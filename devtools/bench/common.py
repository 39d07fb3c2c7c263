"""The options that every benchmark takes, and its plainest output."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from devtools import envs, script
from torch_overlay.cli.options import positive
from torch_overlay.system import console


def parser(
    name: str, description: str | None, *, python: bool = True, rounds: int = 0
) -> argparse.ArgumentParser:
    made = script.parser(name, description)
    made.add_argument("--json", action="store_true", help="print one JSON object")
    if python:
        add_python(made)
    if rounds:
        made.add_argument("--rounds", type=positive, default=rounds, help=f"default: {rounds}")
    return made


def add_python(made: argparse.ArgumentParser) -> None:
    made.add_argument("--python", metavar="EXE", help="whose torch; default: scripts/env 2.10")


def python(args: argparse.Namespace) -> str:
    chosen = args.python or str(envs.ensure(envs.build_for("2.10")))
    return os.path.abspath(chosen) if os.sep in chosen else chosen


@contextmanager
def on_one_core() -> Iterator[None]:
    """A virtual machine's cores differ in speed, so sides that start in here share one."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def seconds_of(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def print_figures(found: dict[str, float]) -> None:
    console.table([(name, f"{value:.3f}") for name, value in found.items()])
