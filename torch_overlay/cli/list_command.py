"""`list`."""

import argparse

from torch_overlay.cli import documents, options
from torch_overlay.planning import plan
from torch_overlay.system import console
from torch_overlay.targets.view import views


def register(commands: options.Commands) -> None:
    options.add_command(commands, "list", "list the fixes", list_fixes)


def list_fixes(args: argparse.Namespace) -> int:
    catalog, choice = options.load(args)
    chosen = catalog.select(choice)
    if not args.json:
        rows = [(fix.name, fix.kind, fix.origin, fix.summary) for fix in chosen]
        console.table([("fix", "kind", "origin", "what it does"), *rows])
    elif torch := options.torch_if_any(args):
        tree = views.as_imported(torch.root)
        states = {s.fix.name: s.state.value for s in plan.make(tree, catalog).statuses}
        entries = (documents.description(fix, states[fix.name]) for fix in chosen)
        documents.show(torch.version, torch.path, entries)
    else:
        documents.show(None, None, (documents.description(fix, None) for fix in chosen))
    return 0
