"""`test`."""

import argparse

from torch_overlay.cli import options
from torch_overlay.patchset.catalog import Choice
from torch_overlay.system import console, handover


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "test", "run the suite on a torch as it is; other arguments go to pytest", test
    )
    options.add_fix_option(parser)
    options.add_checkout(parser)
    options.add_allow_mismatch(parser)
    parser.set_defaults(passed_on=[])


def test(args: argparse.Namespace) -> int:
    from torch_overlay.verify import plain_run

    catalog, choice = options.load(args)
    target = options.target(args, runs_tests=True)
    viewed = target.viewed(catalog, None if choice == Choice() else choice)
    for remark in viewed.remarks:
        console.note(remark)
    return handover.end_alike(plain_run.run(viewed, catalog, args.passed_on))
