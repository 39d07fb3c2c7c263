"""`status`."""

import argparse

from torch_overlay.cli import documents, listing, options
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "status", "say which fixes this torch needs", status)
    options.add_fix_names(parser)
    options.add_checkout(parser)
    parser.add_argument(
        "--check", action="store_true", help="exit 1 if a fix is needed or in conflict"
    )


def status(args: argparse.Namespace) -> int:
    catalog, choice = options.load(args)
    target = options.target(args)
    statuses = target.statuses(catalog, choice)
    if args.json:
        documents.show(target.version, target.path, (s.as_json() for s in statuses))
    else:
        console.say(f"torch {target.version} in {target.path}")
        listing.show_states(statuses)
    return int(args.check and any(map(listing.is_wanting, statuses)))
