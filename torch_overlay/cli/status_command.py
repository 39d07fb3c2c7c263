"""`status`."""

import argparse

from torch_overlay.cli import documents, fix_table, options
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "status", "say which fixes this torch needs", status)
    options.add_fix_names(parser)
    options.add_checkout(parser)
    parser.add_argument(
        "--check", action="store_true", help="exit 1 if a fix is needed, outdated or in conflict"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="a row for each fix")


def status(args: argparse.Namespace) -> int:
    catalog, choice = options.load(args)
    target = options.target(args)
    statuses = target.statuses(catalog, choice)
    shown = {status.fix.name for status in statuses}
    others = [] if choice.names else catalog.not_opted_into(choice)
    hidden = [fix for fix in others if fix.name not in shown]
    if args.json:
        entries = (status.as_json() for status in statuses)
        documents.show(target.version, target.path, entries, **documents.not_shown(hidden))
    else:
        console.say(f"torch {target.version} in {target.path}")
        if args.verbose or choice.names:
            fix_table.show_states(statuses)
        else:
            fix_table.show_overview(statuses)
        fix_table.mention_opt_in(hidden, "status")
    return int(args.check and any(status.is_wanting for status in statuses))
