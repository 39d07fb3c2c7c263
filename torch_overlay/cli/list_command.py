"""`list`."""

import argparse

from torch_overlay.cli import documents, fix_table, options
from torch_overlay.planning import plan
from torch_overlay.targets.view import views


def register(commands: options.Commands) -> None:
    options.add_command(commands, "list", "list the fixes", list_fixes)


def list_fixes(args: argparse.Namespace) -> int:
    catalog, choice = options.load(args)
    chosen = catalog.select(choice)
    hidden = catalog.not_opted_into(choice)
    more = documents.not_shown(hidden)
    states = {}
    if torch := options.torch_if_any(args):
        tree = views.as_imported(torch.root)
        states = {s.fix.name: s for s in plan.make(tree, catalog).statuses}
    if not args.json:
        fix_table.show_catalog(chosen, {n for n, s in states.items() if s.is_wanting})
        fix_table.mention_opt_in(hidden, "list")
    elif torch:
        entries = (documents.description(fix, states[fix.name].state.value) for fix in chosen)
        documents.show(torch.version, torch.path, entries, **more)
    else:
        documents.show(None, None, (documents.description(fix, None) for fix in chosen), **more)
    return 0
