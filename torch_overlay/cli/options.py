"""Options that several commands share."""

import argparse
import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import withdrawn
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.system import console
from torch_overlay.targets import interpreter
from torch_overlay.targets.install.install_target import Install
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.target import Target
from torch_overlay.targets.view import simulation

if TYPE_CHECKING:
    from torch_overlay.verify.suite_runner import Settings

    Commands = argparse._SubParsersAction[argparse.ArgumentParser]
else:
    Commands = argparse._SubParsersAction

Handler = Callable[[argparse.Namespace], int]


class _Python(argparse.Action):
    """The last one counts, but `backport --verify` takes one for each release."""

    def __call__(self, parser: Any, args: Any, value: Any, option: str | None = None) -> None:
        args.python = value
        args.pythons = [*getattr(args, "pythons", []), value]


def add_shared(parser: argparse.ArgumentParser, *, defaults: bool) -> None:
    """These stand before or after the command, so only the top parser holds their defaults."""

    def default(value: object) -> object:
        return value if defaults else argparse.SUPPRESS

    parser.add_argument(
        "--python",
        metavar="EXE",
        action=_Python,
        default=default(None),
        help="use this interpreter's torch, not the current one's",
    )
    parser.add_argument(
        "--patches",
        dest="patches_before" if defaults else "patches",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="add your own folder of fixes; may be repeated",
    )
    parser.add_argument(
        "--upstream-only",
        action="store_true",
        default=default(False),
        help="leave out the fixes that PyTorch has not merged",
    )
    parser.add_argument(
        "--safe",
        action="store_true",
        default=default(False),
        help="the safe fixes, which most commands take by default",
    )
    parser.add_argument(
        "--all",
        action="store_true",
        default=default(False),
        help="the opt-in fixes too, which can change a job that already works",
    )
    parser.add_argument(
        "--exclude",
        dest="exclude_before" if defaults else "exclude",
        metavar="FIX",
        action="append",
        default=[],
        help="leave out this fix and those built on it; may be repeated",
    )
    parser.add_argument(
        "--json", action="store_true", default=default(False), help="print one JSON object"
    )


def add_command(
    commands: Commands, name: str, summary: str, handler: Handler
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    add_shared(parser, defaults=False)
    parser.set_defaults(handler=handler, fixes=[])
    return parser


def add_fix_names(parser: argparse.ArgumentParser, by_default: str = "the safe fixes") -> None:
    parser.add_argument("fixes", nargs="*", metavar="FIX", help=f"by default, {by_default}")
    parser.set_defaults(takes_names="fixes")


def add_fix_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fix",
        dest="fixes",
        action="append",
        metavar="FIX",
        help="this fix, safe or opt-in, in place of the default ones; may be repeated",
    )


def add_checkout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkout", metavar="DIR", type=Path, help="a git checkout of PyTorch to work on"
    )


def add_no_hooks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-hooks", action="store_true", help="commit without git's hooks")


def add_no_tests(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-tests", action="store_true", help="leave out each fix's test")


def add_allow_mismatch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-mismatch",
        action="store_true",
        help="lay a checkout over the release, or the nightly, before or after its own",
    )


def add_torch_tests(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--torch-tests",
        nargs="*",
        action="extend",
        metavar="PATH",
        type=Path,
        help="compare PyTorch's own tests too: these, or else those that ship and a checkout's",
    )


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="say what would be done")


def add_users_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD...")


def command(args: argparse.Namespace, name: str) -> list[str]:
    words: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not words:
        raise OverlayError("no command to run", f"Try: torch-overlay {name} -- torchrun train.py")
    return words


def add_simulation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=("sim",), help="run a job that was written for CUDA on simulated GPUs"
    )
    parser.add_argument(
        "--devices",
        metavar="N",
        type=positive,
        help="how many there are (default: one for each of torchrun's ranks, or else 4)",
    )


def job_variables(args: argparse.Namespace, torch: Interpreter) -> dict[str, str]:
    """The environment of the user's command. Under `--device sim`, this says so."""
    variables = torch.variables(is_named=bool(args.python))
    if not args.device:
        if args.devices:
            raise OverlayError("--devices counts simulated devices", "Add --device sim.")
        return variables
    if (args.devices or 0) > simulation.MOST_DEVICES:
        limit = simulation.MOST_DEVICES
        raise OverlayError(f"torch can count at most {limit} devices", "Lower --devices.")
    if not getattr(args, "dry_run", False):
        simulation.prepare(torch, variables)
    console.note(f"torch-overlay: {simulation.NOTICE}")
    return simulation.variables(variables, args.devices)


def simulated(args: argparse.Namespace) -> dict[str, Any]:
    """For a command's JSON."""
    return {"simulated": True} if args.device else {}


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE.md", type=Path, help="write a Markdown report")


def require_place_for(path: Path) -> None:
    """Before the long work, not after."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OverlayError(f"cannot write the report {path}", "Name a file in a writable folder.")


def add_proof_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "sim", "cuda", "rocm"),
        default="auto",
        help="where ranks run; sim is a simulated accelerator",
    )
    parser.add_argument(
        "--require-devices", action="store_true", help="fail where a test needs more GPUs"
    )
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument("--quick", action="store_true", help="only the fixes' own tests")
    depth.add_argument("--each", action="store_true", help="the whole suite for each fix alone too")
    parser.add_argument("--jobs", metavar="N", type=positive, help="test runs at a time")
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=positive, help="for each test (default: 60)"
    )
    add_allow_mismatch(parser)


def proof_settings(args: argparse.Namespace) -> "Settings":
    from torch_overlay.verify.suite_runner import Settings

    named = getattr(args, "torch_tests", None)
    return Settings(
        *(args.device, args.require_devices, args.quick, args.each, args.jobs, args.timeout),
        allow_mismatch=args.allow_mismatch,
        torch_tests=None if named is None else tuple(named),
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, got {text!r}")
    return int(text)


def patch_folders(args: argparse.Namespace) -> list[Path]:
    return [folder.absolute() for folder in (*args.patches_before, *args.patches)]


def catalog(args: argparse.Namespace) -> Catalog:
    return catalogs.load([*args.patches_before, *args.patches])


def choice(args: argparse.Namespace) -> Choice:
    excluded = (*args.exclude_before, *args.exclude)
    return Choice(tuple(args.fixes), args.upstream_only, args.safe, excluded, args.all)


def load(args: argparse.Namespace) -> tuple[Catalog, Choice]:
    """The catalog, and a choice of fixes that it has."""
    loaded, chosen = catalog(args), choice(args)
    loaded.select(chosen)
    note_withdrawn(loaded, chosen.excluded)
    return loaded, chosen


def note_withdrawn(loaded: Catalog, names: Iterable[str]) -> None:
    for name in filter(loaded.is_withdrawn, dict.fromkeys(names)):
        console.note(f"{name} is withdrawn. {withdrawn.REASONS[name]}")


def command_line(args: argparse.Namespace, name: str, *words: str) -> str:
    """Another command for the same torch and folders of fixes, ready to be pasted."""
    shared = ["--python", args.python] if args.python else []
    if checkout := getattr(args, "checkout", None):
        shared = ["--checkout", str(checkout)]
    for folder in patch_folders(args):
        shared += ["--patches", str(folder)]
    return shlex.join(["torch-overlay", name, *shared, *words])


def target(
    args: argparse.Namespace,
    *,
    commit: bool = False,
    hooks: bool = True,
    reverse: bool = False,
    runs_tests: bool = False,
) -> Target:
    """The one place that tells a checkout from an install."""
    if not args.checkout:
        if commit:
            raise OverlayError("--commit needs a git checkout", "Name one with --checkout DIR.")
        return Install(interpreter.find(args.python), reverse)
    if args.python and not runs_tests:
        raise OverlayError("--python and --checkout name two targets", "Leave one out.")
    from torch_overlay.targets.checkout.checkout_target import Checkout
    from torch_overlay.targets.checkout.repository import Repository

    tests, mismatch = not getattr(args, "no_tests", False), getattr(args, "allow_mismatch", False)
    return Checkout(Repository.at(args.checkout), args.python, commit, hooks, tests, mismatch)


def torch_if_any(args: argparse.Namespace) -> Interpreter | None:
    """The catalog can be read without a torch, unless one was asked for."""
    try:
        return interpreter.find(args.python)
    except OverlayError:
        if args.python:
            raise
        return None
