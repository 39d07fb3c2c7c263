"""The command line: one module a command, each of which parses, calls and prints."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from torch_overlay import __version__
from torch_overlay.cli import (
    apply_command,
    backport_command,
    check_command,
    compare_command,
    edit_command,
    explain_command,
    export_command,
    list_command,
    options,
    pick_command,
    revert_command,
    run_command,
    save_command,
    show_command,
    status_command,
    test_command,
    verify_command,
    wheel_command,
)
from torch_overlay.errors import OverlayError
from torch_overlay.system import console

_COMMANDS = (
    list_command,
    show_command,
    status_command,
    explain_command,
    apply_command,
    revert_command,
    run_command,
    check_command,
    compare_command,
    verify_command,
    test_command,
    backport_command,
    pick_command,
    export_command,
    wheel_command,
    edit_command,
    save_command,
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-overlay",
        description="Fix PyTorch's FSDP and DDP in the torch that you have, and prove it.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    options.add_shared(parser, defaults=True)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        module.register(commands)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if hasattr(args, "passed_on"):
        args.passed_on = [word for word in rest if word != "--"]
    elif rest:
        # argparse stops taking names at the first option, as in `apply A --json B`.
        if not getattr(args, "takes_names", False) or any(word[:1] == "-" for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        vars(args)[args.takes_names] += rest
    if args.safe and args.all:
        parser.error("--safe leaves out the opt-in fixes and --all takes them: pass only one")
    return args


def _open_closed_streams() -> None:
    """As after `>&-`. The next file that we opened would take the stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - for the life of the process
            os.set_inheritable(getattr(sys, name).fileno(), True)


def main(argv: Sequence[str] | None = None) -> int:
    _open_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # accents under an ASCII locale
    args = _parse(argv)
    try:
        code = args.handler(args)
        sys.stdout.flush()
        return code
    except OverlayError as error:
        console.note(f"error: {error}")
        return error.exit_code
    except ModuleNotFoundError as error:
        console.note(
            f"error: this command needs {error.name}, which is not installed\n"
            "  Install torch-overlay again, without --no-deps."
        )
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        console.note(f"error: {error}\n  Check the path, its permissions and the free disk.")
        return 2
    except KeyboardInterrupt:
        console.note("interrupted")
        return 130
