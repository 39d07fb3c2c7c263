"""`wheel`."""

import argparse
from pathlib import Path

from torch_overlay.cli import documents, options
from torch_overlay.planning import plan
from torch_overlay.planning.trees import ChangedTree
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "wheel", "write a patched copy of a wheel", patch_wheel)
    parser.add_argument("wheel", metavar="IN.whl", type=Path)
    options.add_fix_option(parser)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write")


def patch_wheel(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TaskProgressColumn

    from torch_overlay.targets import wheel, wheel_fixes

    catalog, choice = options.load(args)
    chosen = catalog.select(choice)
    with wheel.opened(args.wheel) as source:
        superseded = wheel_fixes.superseded(source.carried, source, catalog)
        planned = plan.make(source, catalog, chosen, superseded=superseded)
        version = str(source.version)
        documents.refuse_conflicts(planned, version, args.wheel.absolute(), as_json=args.json)
        columns = ("writing", BarColumn(), TaskProgressColumn(), DownloadColumn())
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("", total=source.size)
            path = wheel.write(source, planned, args.out, lambda n: bar.advance(task, n))
        version = str(wheel.labelled(source.version, planned.changes))
        statuses = plan.make(ChangedTree(source, planned.changes), catalog, chosen).statuses
    if args.json:
        entries = (s.as_json() | {"changed": s.fix.name in planned.names} for s in statuses)
        documents.show(version, path.absolute(), entries)
    else:
        console.table([(status.fix.name, status.state.value) for status in statuses])
        console.say(f"Wrote {path}{'' if planned.steps else ', unchanged: it needs no fix'}")
    return 0
