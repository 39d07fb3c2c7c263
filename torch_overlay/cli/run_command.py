"""`run`."""

import argparse
import os
import re
import shutil
import signal
import sys
from pathlib import Path

from torch_overlay.cli import choice_output, documents, options
from torch_overlay.errors import OverlayError
from torch_overlay.system import console
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.installed import reading


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "run", "run a command and its children on a patched view of torch", run
    )
    options.add_fix_option(parser)
    options.add_dry_run(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD...")


def run(args: argparse.Namespace) -> int:
    from torch_overlay.targets.view import views

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise OverlayError("no command to run", "Try: torch-overlay run -- torchrun train.py")
    _refuse_isolated_python(command)
    catalog, choice = options.load(args)
    torch = interpreter.find(args.python)
    with reading(torch) as installed:
        left_out = catalog.left_out(choice)
        viewed = installed.without(left_out)
        planned, changes = viewed.plan(catalog, catalog.select(choice))
        every = viewed.plan(catalog, catalog.fixes)[0].statuses if left_out else ()
    planned.refuse_conflicts(torch.version)
    choice_output.note_risks(catalog, choice, planned.statuses, every)
    names = ", ".join(planned.names) or "no further fix"
    if args.json:
        documents.show(torch.version, torch.path, (s.as_json() for s in planned.statuses))
    if args.dry_run:
        console.note(f"would run on torch {torch.version} with {names}")
        return 0
    variables = views.environment(views.create_lasting(torch.root, changes), os.environ)
    folder, path = str(torch.python.parent), variables.get("PATH", os.defpath)
    # So that `python` and `torchrun` are the target's, even where its environment is not active.
    if args.python or folder not in path.split(os.pathsep):
        variables["PATH"] = os.pathsep.join([folder, path])
    console.note(f"torch-overlay: torch {torch.version} with {names}")
    sys.stdout.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        # Becoming the command leaves signals, the terminal and the exit status to it.
        os.execvpe(command[0], command, variables)
    except OSError as error:
        missing = not shutil.which(command[0], os.F_OK, variables.get("PATH"))
        reason = "no such command" if missing else error.strerror
        raise OverlayError(f"cannot run {command[0]}: {reason}", "Check its path.") from None


def _refuse_isolated_python(command: list[str]) -> None:
    if not re.fullmatch(r"python[\d.]*", Path(command[0]).name):
        return
    for word in command[1:]:
        if re.match(r"-[bBdiOPqsuvx]*[EIS]", word):
            raise OverlayError(
                f"`python {word}` skips the start-up hook that patches torch",
                "Drop that option, or use `torch-overlay apply`.",
            )
        if not re.fullmatch(r"-[bBdiOPqsuvx]+", word):
            return
