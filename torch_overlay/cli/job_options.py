"""The options of the commands that record a user's job, and the launcher that they describe."""

import argparse
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from torch_overlay.cli import options
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.planning.trees import ChangedTree
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import escapes

if TYPE_CHECKING:
    from torch_overlay.jobs.job_runs import Launcher, UsersJob
    from torch_overlay.jobs.partings import Parting


def add(parser: argparse.ArgumentParser) -> None:
    options.add_fix_option(parser)
    parser.add_argument(
        "--steps", metavar="N", type=options.positive, default=3, help="of each run (default: 3)"
    )
    parser.add_argument(
        "--step-limit",
        metavar="N",
        type=options.positive,
        help="of a run that waits for an optimizer (default: 100) or a save (default: 1000)",
    )
    parser.add_argument(
        "--resume", action="store_true", help="go through the next save, and start again from it"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=options.positive,
        default=300,
        help="a run with no step for so long counts as hung (default: 300)",
    )
    options.add_simulation(parser)
    options.add_report(parser)
    parser.add_argument("--logs", metavar="DIR", type=Path, help="keep each run's output there")
    writes = parser.add_mutually_exclusive_group()
    writes.add_argument("--keep", metavar="DIR", type=Path, help="keep what each run wrote there")
    writes.add_argument(
        "--in-place", action="store_true", help="no sandbox: let every run write and delete"
    )
    parser.add_argument(
        "--socket",
        action="append",
        default=[],
        metavar="PATH",
        type=Path,
        help="let the job reach the server behind this socket or named pipe; may be repeated",
    )
    parser.add_argument(
        "--nodes",
        metavar="N",
        type=options.positive,
        help="how many nodes run this command (default: as srun or torchrun says)",
    )
    options.add_users_command(parser)
    parser.set_defaults(checkout=None)


def command(args: argparse.Namespace, name: str) -> list[str]:
    words = options.command(args, name)
    _refuse_bad_options(args, _node_count(args, words))
    return words


def job(
    args: argparse.Namespace,
    words: list[str],
    torch: Interpreter,
    is_waived: "Callable[[Parting], bool] | None" = None,
) -> "UsersJob":
    from torch_overlay.jobs.job_runs import UsersJob

    variables = options.job_variables(args, torch)
    if not (program := shutil.which(words[0], path=variables["PATH"])):
        raise OverlayError(f"cannot run {words[0]}: no such command", "Check its path and mode.")
    escapes.refuse(words, program, str(torch.python))
    limit = max(args.steps, args.step_limit or (1000 if args.resume else 100))
    return UsersJob(
        words, variables, args.steps, limit, args.timeout, args.logs, args.keep, is_waived
    )


@contextmanager
def launcher(
    args: argparse.Namespace, job: "UsersJob", torch: Interpreter, fixes: Catalog, tree: ChangedTree
) -> Iterator["Launcher"]:
    """Each run gets `tree`, with the fixes that it asks for on top."""
    from torch_overlay.jobs import job_runs, nodes
    from torch_overlay.jobs.protection import Protection

    count = _node_count(args, job.command)
    with job_runs.scratch() as folder:
        protection = None
        if not args.in_place:
            protection = Protection.of(job.command, job.variables, folder, torch.root, args.socket)
        with nodes.joined(job.command, count, max(args.timeout, 10)) as together:
            yield job_runs.Launcher(job, torch, fixes, tree, folder, protection, together)


def _node_count(args: argparse.Namespace, words: Sequence[str]) -> int:
    from torch_overlay.jobs import nodes

    return args.nodes or nodes.count_of(words)


def _refuse_bad_options(args: argparse.Namespace, nodes: int) -> None:
    from torch_overlay.jobs import local_servers

    for path in args.socket:
        if not local_servers.is_door(path):
            raise OverlayError(
                f"--socket {path}: no socket or named pipe is there",
                "Start its server first. `ss -xl` lists the sockets.",
            )
    if args.resume and args.in_place:
        raise OverlayError(
            "--resume needs a sandbox: in place, one run would find another's checkpoint",
            "Drop --in-place.",
        )
    if args.resume and nodes > 1:
        raise OverlayError(
            "--resume runs on one node: a node's sandbox does not show what the others saved",
            "Run the job on one node.",
        )
    if args.keep and any(path.is_dir() for path in args.keep.glob("run-*")):
        raise OverlayError(f"{args.keep} holds the runs of an earlier --keep", "Name a new folder.")
    inside = [folder / "run-1.log" for folder in (args.logs, args.keep) if folder]
    for path in filter(None, (args.report, *inside)):
        options.require_place_for(path)
