"""The plugin's command line, and what it reads from the environment."""

from __future__ import annotations

import argparse
import math
import os

import pytest

from ..devices.placements import CHOICES

GROUP = "ranks"
DEFAULT_TIMEOUT = 60.0
# Tells a pytest that one of our tests starts that torchrun's variables are not meant for it.
LAUNCH_TAKEN = "TORCH_OVERLAY_LAUNCH_TAKEN"
TORCHRUN_VARIABLES = ("TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK", "GROUP_RANK", "MASTER_ADDR")


def under_torchrun() -> bool:
    """Whether this process is one of several that torchrun launched."""
    return (
        all(name in os.environ for name in TORCHRUN_VARIABLES)
        and os.environ.get("WORLD_SIZE", "1") != "1"
        and LAUNCH_TAKEN not in os.environ
    )


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds above zero, got {text!r}")


def add(parser: pytest.Parser) -> None:
    option = parser.getgroup(GROUP, "tests on several ranks (torch-overlay)").addoption
    option(
        "--ranks-device",
        choices=CHOICES,
        help="where ranks run (default: auto). --device is the same, unless your project has one",
    )
    option(
        "--require-devices",
        dest="ranks_require_devices",
        action="store_true",
        help="fail, rather than skip, a test that needs more GPUs or launched ranks than there are",
    )
    option(
        "--ranks-timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"the limit for a test whose mark sets none (default: {DEFAULT_TIMEOUT:g})",
    )
    option(
        "--torch-tests",
        dest="ranks_torch_tests",
        action="store_true",
        help="the files are PyTorch's own tests: run them unchanged, on these ranks and device",
    )
    option(
        "--torch-tests-in",
        dest="ranks_torch_tests_in",
        metavar="NAME",
        help="the same, but only for the files in folders of this name",
    )
    option(
        "--ranks-pool",
        metavar="NAME",
        help="share the GPUs with the other pytest runs on this machine that give this name",
    )
    option(
        "--ranks-no-standin",
        action="store_true",
        help="leave torch as it is, even where its FSDP cannot run on CPU without help",
    )
    option("--ranks-json", metavar="FILE", help="write the environment and each test's outcome")
    option("--ranks-progress", metavar="FILE", help="append a line for each finished test")


def unmistake_device_for_path(config: pytest.Config, args: list[str]) -> None:
    """While ``--device`` is unknown, pytest takes its value for a place to find conftests in."""
    paths = config.known_args_namespace.file_or_dir
    for flag, value in zip(args, args[1:], strict=False):
        if flag == "--device" and value in paths and not os.path.exists(value):
            paths.remove(value)


def add_device_if_unclaimed(parser: pytest.Parser, args: list[str]) -> None:
    """Many projects have a ``--device`` of their own, and a second would stop pytest."""

    def has_device(words: list[str]) -> bool:
        return any(word.partition("=")[0] == "--device" for word in words)

    if has_device(args) and has_device(parser.parse_known_and_unknown_args(args)[1]):
        parser.getgroup(GROUP).addoption("--device", dest="ranks_device", choices=CHOICES)
