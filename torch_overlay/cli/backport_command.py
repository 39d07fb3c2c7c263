"""`backport`."""

import argparse
from pathlib import Path

from torch_overlay.cli import options
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Choice
from torch_overlay.targets import interpreter


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "backport", "commit the fixes onto a topic branch of each release", backport
    )
    options.add_checkout(parser)
    parser.add_argument(
        "--onto",
        metavar="BRANCH",
        nargs="+",
        action="extend",
        default=[],
        help="branches, remote-tracking branches or tags",
    )
    options.add_fix_option(parser)
    options.add_no_hooks(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="try each branch and keep nothing")
    mode.add_argument(
        "--continue", dest="resume", action="store_true", help="go on after resolving a conflict"
    )
    mode.add_argument("--abort", action="store_true", help="drop what stopped at a conflict")
    parser.add_argument(
        "--verify", action="store_true", help="prove each branch, with one --python a release"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="for the pull-request bodies")
    options.add_proof_options(parser)


def backport(args: argparse.Namespace) -> int:
    from torch_overlay.backport import batch, review, scratches
    from torch_overlay.cli import backport_output
    from torch_overlay.targets.checkout.repository import Repository

    if (args.resume or args.abort) and options.choice(args) != Choice():
        raise OverlayError(
            "a stopped backport keeps its choice of fixes",
            "Leave out --fix, --safe, --exclude and --upstream-only.",
        )
    if not (args.resume or args.abort or args.onto):
        raise OverlayError("backport needs a branch", "Name one, as in --onto release/2.10.")
    if args.verify and args.abort:
        raise OverlayError("--abort leaves nothing to verify", "Leave out --verify.")
    if not args.verify and (args.out or args.quick or args.each):
        raise OverlayError("--out, --quick and --each belong to --verify", "Add --verify.")
    repository = scratches.outside(Repository.at(args.checkout or Path()))
    folders = options.patch_folders(args)
    # A wrong interpreter or folder must show before anything is committed.
    installs = [
        interpreter.find(python) for python in getattr(args, "pythons", [None]) if args.verify
    ]
    bodies = (args.out or review.default_folder(repository)).absolute()
    if args.verify:
        bodies.mkdir(parents=True, exist_ok=True)
    if args.abort:
        outcomes = batch.abort(repository, args.onto)
    elif args.resume:
        outcomes = batch.resume(repository, args.onto, folders, hooks=not args.no_hooks)
    else:
        catalog, choice = options.load(args)
        requests = batch.requests(repository, args.onto, catalog.select(choice), folders)
        outcomes = batch.start(
            repository, catalog, requests, dry_run=args.dry_run, hooks=not args.no_hooks
        )
    reviews = {
        o.branch.name: review.review(repository, o, installs, options.proof_settings(args), bodies)
        for o in outcomes
        if args.verify and o.commit and not o.exit_code
    }
    backport_output.report(repository, outcomes, reviews, dry_run=args.dry_run, as_json=args.json)
    unproven = not all(found.ok for found in reviews.values())
    return max(int(unproven), *(outcome.exit_code for outcome in outcomes))
