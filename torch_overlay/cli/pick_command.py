"""`pick`."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from torch_overlay.cli import branch_options, options
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import Choice
from torch_overlay.system import console

if TYPE_CHECKING:
    from torch_overlay.branches.pick.changes import Change
    from torch_overlay.branches.pick.picks import Pick, PickOutcome
    from torch_overlay.branches.scratches import Request
    from torch_overlay.targets.checkout.repository import Repository


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands,
        "pick",
        "cherry-pick any change of PyTorch onto a topic branch of each release",
        pick,
    )
    parser.add_argument(
        "changes", nargs="*", metavar="CHANGE", help="a commit, a range A..B or a .patch file"
    )
    branch_options.add(parser)
    parser.add_argument("-s", "--signoff", action="store_true", help="add a Signed-off-by line")
    parser.add_argument(
        "-m",
        "--mainline",
        metavar="N",
        type=options.positive,
        help="pick a merge as its change against this parent",
    )
    parser.add_argument(
        "-X",
        "--strategy-option",
        dest="strategy_options",
        metavar="OPTION",
        action="append",
        default=[],
        help="for git's merge, as in -X theirs; may be repeated",
    )
    parser.add_argument("--save-as", metavar="NAME", help="also write a fix into --patches DIR")
    parser.set_defaults(takes_names="changes")


def pick(args: argparse.Namespace) -> int:
    from torch_overlay.branches import batch, scratches
    from torch_overlay.branches.pick import fix_folders, pick_reviews
    from torch_overlay.cli import pick_output
    from torch_overlay.targets.checkout.repository import Repository

    branch_options.check(args)
    repository = scratches.outside(Repository.at(args.checkout or Path()))
    onto, words = _branches_and_changes(args, repository)
    folders = options.patch_folders(args)
    saved = fix_folders.place_for(args.save_as, folders) if args.save_as else None
    installs, bodies = branch_options.for_verify(args, repository)
    with batch.alone(repository):
        if branch_options.is_later_step(args):
            wanted, outcomes = _go_on(args, repository, onto)
        else:
            wanted, outcomes = _start(args, repository, onto, words, folders)
    code = max((outcome.exit_code for outcome in outcomes), default=0)
    if saved and (code or args.abort):
        saved = None
        console.note("No fix is written yet: pass --save-as and --patches again with --continue.")
    elif saved:
        left_out = fix_folders.save(repository.git, wanted, outcomes, saved)
        if left_out:
            console.note(f"Left out of the fix, as they need a build: {', '.join(left_out)}")
    settings = options.proof_settings(args)
    reviews = {}
    for outcome in outcomes:
        if args.verify and not outcome.exit_code:
            review = pick_reviews.make(repository, outcome, installs, settings, bodies)
            reviews[outcome.branch.name] = review
    pick_output.report(repository, outcomes, reviews, saved, args)
    has_failed = not all(review.ok for review in reviews.values())
    return max(code, int(has_failed))


def _start(
    args: argparse.Namespace,
    repository: "Repository",
    onto: list[str],
    words: list[str],
    folders: Sequence[Path],
) -> tuple[list["Change"], list["PickOutcome"]]:
    from torch_overlay.branches import batch, scratches
    from torch_overlay.branches.pick import changes

    branches = batch.named(repository, onto, args.topic)
    tips = [branch.commit for branch in branches]
    wanted = changes.named(repository, words, tips, args.mainline)
    outcomes = []
    for branch in branches:
        request = scratches.Request(
            branch,
            fixes=[],
            patches=list(map(str, folders)),
            changes=list(map(asdict, wanted)),
            signoff=args.signoff,
            mainline=args.mainline,
            strategy_options=args.strategy_options,
        )
        outcomes.append(_pick_for(args, repository, request).start())
    return wanted, outcomes


def _go_on(
    args: argparse.Namespace, repository: "Repository", onto: list[str]
) -> tuple[list["Change"], list["PickOutcome"]]:
    """--continue, --skip or --abort, on each branch where a pick has stopped."""
    from torch_overlay.branches import batch
    from torch_overlay.branches.pick.changes import Change

    stops = batch.stopped(repository, onto, "pick")
    _, first_request = stops[0]
    wanted = [Change(**each) for each in first_request.changes]
    outcomes = []
    for scratch, request in stops:
        stopped = _pick_for(args, repository, request)
        if args.abort:
            outcomes.append(stopped.abort(scratch))
        else:
            outcomes.append(stopped.resume(scratch, skip=args.skip))
    return wanted, outcomes


def _pick_for(args: argparse.Namespace, repository: "Repository", request: "Request") -> "Pick":
    from torch_overlay.branches.pick.picks import Pick

    # The folder for --save-as may be yet to make.
    existing = list(filter(Path.is_dir, map(Path, request.patches)))
    catalog = catalogs.load([] if args.abort else existing, may_be_empty=True)
    return Pick(branch_options.topic_of(args, repository, request.branch), catalog, request)


def _branches_and_changes(
    args: argparse.Namespace, repository: "Repository"
) -> tuple[list[str], list[str]]:
    """In `--onto A B CHANGE`, the option has taken all three."""
    onto, words = branch_options.branch_names(args), list(args.changes)
    if options.choice(args) != Choice() or args.quick or args.each:
        raise OverlayError(
            "pick works on changes, not on fixes",
            "Leave out --safe, --all, --exclude, --upstream-only, --quick and --each.",
        )
    if branch_options.is_later_step(args):
        if words:
            raise OverlayError("a stopped pick keeps its changes", f"Leave out {words[0]}.")
        if args.signoff or args.mainline or args.strategy_options:
            raise OverlayError("a stopped pick keeps its options", "Leave out -s, -m and -X.")
        return onto, words
    if not words:
        onto, words = _split(args.onto, repository)
    if not words or not (onto or args.save_as):
        raise OverlayError(
            "pick needs a branch and a change", "Name both, as in: pick --onto release/2.10 ab1d15e"
        )
    return onto, words


def _split(groups: list[list[str]], repository: "Repository") -> tuple[list[str], list[str]]:
    """Each --onto has a group of words. The changes are in the last, unless another has some."""
    onto: list[str] = []
    words: list[str] = []
    for group in groups:
        may_be_last = group is groups[-1] and not words
        has_changes = len(group) > 1 and (may_be_last or not all(map(repository.is_ref, group)))
        count = _branch_count(group, repository) if has_changes else len(group)
        onto += group[:count]
        words += group[count:]
    return onto, words


def _branch_count(group: list[str], repository: "Repository") -> int:
    """How many of the words after one --onto are branches to pick onto. It never guesses."""
    count = next((n for n in range(1, len(group)) if not repository.is_ref(group[n])), None)
    if count is None and len(group) == 2:
        return 1
    kinds = {bool(repository.commit_of(f"refs/tags/{name}")) for name in group[:count]}
    if count is None or len(kinds) > 1:
        raise OverlayError(
            f"cannot tell whether {group[1]} is a branch to pick onto, or a change to pick",
            "Nothing was changed. Name the changes first, as in: pick CHANGE... --onto BRANCH...",
        )
    return count
