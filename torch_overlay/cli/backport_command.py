"""`backport`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from torch_overlay.cli import branch_options, options
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Catalog, Choice

if TYPE_CHECKING:
    from torch_overlay.branches.outcomes import BranchOutcome
    from torch_overlay.targets.checkout.repository import Repository


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "backport", "commit the fixes onto a topic branch of each release", backport
    )
    branch_options.add(parser)
    aim = parser.add_mutually_exclusive_group()
    aim.add_argument(
        "--refresh",
        action="store_true",
        help="leave exactly the chosen fixes, at today's revisions: take off or replace the others",
    )
    aim.add_argument(
        "--before-merge", metavar="REF", help="take off the fixes that REF has or collides with"
    )
    options.add_fix_option(parser)
    options.add_no_tests(parser)
    options.add_torch_tests(parser)


def backport(args: argparse.Namespace) -> int:
    from torch_overlay.branches import batch, review, scratches
    from torch_overlay.cli import backport_output
    from torch_overlay.targets.checkout.repository import Repository

    _check(args)
    repository = scratches.outside(Repository.at(args.checkout or Path()))
    installs, bodies = branch_options.for_verify(args, repository)
    with batch.alone(repository):
        step = _go_on if branch_options.is_later_step(args) else _start
        outcomes = step(args, repository)
    reviews = {
        o.branch.name: review.review(repository, o, installs, options.proof_settings(args), bodies)
        for o in outcomes
        if args.verify and o.commit and not o.exit_code
    }
    backport_output.report(repository, outcomes, reviews, dry_run=args.dry_run, as_json=args.json)
    unproven = not all(found.ok for found in reviews.values())
    return max(int(unproven), *(outcome.exit_code for outcome in outcomes))


def _check(args: argparse.Namespace) -> None:
    is_later, has_choice = branch_options.is_later_step(args), options.choice(args) != Choice()
    if is_later and has_choice:
        raise OverlayError(
            "a stopped backport keeps its choice of fixes",
            "Leave out --fix, --safe, --all, --exclude and --upstream-only.",
        )
    if not (is_later or args.onto):
        raise OverlayError("backport needs a branch", "Name one, as in --onto release/2.10.")
    if args.before_merge is not None and (has_choice or args.verify):
        raise OverlayError(
            "--before-merge only takes fixes off, and looks at all that the branch has",
            "Keep --fix, --safe, --all, --exclude, --upstream-only and --verify for the "
            "--refresh after the merge.",
        )
    branch_options.check(args)


def _start(args: argparse.Namespace, repository: "Repository") -> list["BranchOutcome"]:
    from torch_overlay.branches import batch
    from torch_overlay.branches.backports import Backport
    from torch_overlay.branches.scratches import Request

    catalog, choice = options.load(args)
    fixes, merging = [fix.name for fix in catalog.select(choice)], []
    if args.before_merge is not None:
        fixes, merging = [], [args.before_merge, repository.branch(args.before_merge).commit]
    folders = list(map(str, options.patch_folders(args)))
    outcomes = []
    for branch in batch.named(repository, branch_options.branch_names(args), args.topic):
        takes_off = args.refresh or bool(merging)
        request = Request(
            branch, fixes, folders, not args.no_tests, takes_off=takes_off, merging=merging
        )
        topic = branch_options.topic_of(args, repository, branch)
        outcomes.append(Backport(topic, catalog, request).start())
    return outcomes


def _go_on(args: argparse.Namespace, repository: "Repository") -> list["BranchOutcome"]:
    from torch_overlay.branches import batch
    from torch_overlay.branches.backports import Backport

    waiting = []
    for scratch, request in batch.stopped(
        repository, branch_options.branch_names(args), "backport"
    ):
        folders = options.patch_folders(args) or list(map(Path, request.patches))
        catalog = Catalog(()) if args.abort else catalogs.load(folders)
        topic = branch_options.topic_of(args, repository, request.branch)
        waiting.append((Backport(topic, catalog, request), scratch))
    if args.abort:
        return [work.abort(scratch) for work, scratch in waiting]
    return [work.resume(scratch, skip=args.skip) for work, scratch in waiting]
