"""The options that `backport` and `pick` share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from torch_overlay.cli import options
from torch_overlay.errors import OverlayError
from torch_overlay.targets import interpreter
from torch_overlay.targets.interpreter import Interpreter

if TYPE_CHECKING:
    from torch_overlay.branches.topics import Topic
    from torch_overlay.targets.checkout.repository import Branch, Repository


def add(parser: argparse.ArgumentParser) -> None:
    options.add_checkout(parser)
    parser.add_argument(
        "--onto",
        metavar="BRANCH",
        nargs="+",
        action="append",
        default=[],
        help="branches, remote-tracking branches or tags",
    )
    parser.add_argument("--topic", metavar="NAME", help="the new branch (default: backport/BRANCH)")
    options.add_no_hooks(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="try each branch and keep nothing")
    mode.add_argument(
        "--continue", dest="resume", action="store_true", help="go on after resolving a conflict"
    )
    mode.add_argument("--skip", action="store_true", help="go on without what is in conflict")
    mode.add_argument("--abort", action="store_true", help="drop what stopped at a conflict")
    parser.add_argument(
        "--verify", action="store_true", help="prove each branch, with one --python a release"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="for the pull-request bodies")
    options.add_proof_options(parser)


def branch_names(args: argparse.Namespace) -> list[str]:
    return [name for group in args.onto for name in group]


def topic_of(args: argparse.Namespace, repository: "Repository", branch: "Branch") -> "Topic":
    from torch_overlay.branches.topics import Topic

    return Topic(repository, branch, args.dry_run, not args.no_hooks)


def is_later_step(args: argparse.Namespace) -> bool:
    return bool(args.resume or args.skip or args.abort)


def check(args: argparse.Namespace) -> None:
    if args.verify and args.abort:
        raise OverlayError("--abort leaves nothing to verify", "Leave out --verify.")
    if not args.verify and (args.out or args.quick or args.each):
        raise OverlayError("--out, --quick and --each belong to --verify", "Add --verify.")
    if args.topic and is_later_step(args):
        raise OverlayError("what has stopped keeps its topic branch", "Leave out --topic.")


def for_verify(
    args: argparse.Namespace, repository: "Repository"
) -> tuple[list[Interpreter], Path]:
    """A wrong interpreter or folder must show before anything is committed."""
    from torch_overlay.branches import review

    pythons = getattr(args, "pythons", [None]) if args.verify else []
    installs = list(map(interpreter.find, pythons))
    bodies = (args.out or review.default_folder(repository)).absolute()
    if args.verify:
        bodies.mkdir(parents=True, exist_ok=True)
    return installs, bodies
