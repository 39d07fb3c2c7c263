"""`explain`."""

import argparse
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_overlay.cli import documents, options
from torch_overlay.errors import OverlayError
from torch_overlay.planning import patch_stack
from torch_overlay.planning.plan import State
from torch_overlay.system import console
from torch_overlay.targets.install.install_target import Install

if TYPE_CHECKING:
    from torch_overlay.explain.logs import LogEntry
    from torch_overlay.explain.matcher import AtFault, Explanation, Suspect


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "explain", "say which fixes match a traceback or a job's log", explain
    )
    parser.add_argument(
        "logs", nargs="*", metavar="LOG", help="text or gzip; default: standard input"
    )
    parser.set_defaults(takes_names="logs")


def explain(args: argparse.Namespace) -> int:
    from torch_overlay.explain import lookalikes, matcher

    catalog, choice = options.load(args)
    choice = replace(choice, all=True)  # an opt-in fix explains a crash as well as a safe one
    torch = options.torch_if_any(args)
    states, stock = {}, None
    if torch:
        states = {s.fix.name: s.state for s in Install(torch).statuses(catalog, choice)}
        stock, _ = patch_stack.peel(torch.tree, catalog)
    found = matcher.explain(_entries(args.logs or ["-"]), catalog.select(choice), states, stock)
    advice = None
    if found.is_out_of_step:
        check = options.command_line(args, "check")
        advice = f"{lookalikes.OUT_OF_STEP_ADVICE}\n  {check} -- YOUR COMMAND"
    if args.json:
        documents.show(
            torch.version if torch else None,
            torch.path if torch else None,
            (_entry(args, found, suspect) for suspect in found.suspects),
            error=found.first_error and found.first_error.headline,
            at_fault=[_blame(args, each) for each in found.at_fault],
            advice=advice,
        )
    elif found.at_fault:
        _show_at_fault(args, found)
    elif found.suspects:
        _show(args, found)
    has_match = bool(found.suspects or found.at_fault)
    if not has_match:
        (console.note if args.json else console.say)(_no_match(found))
    if advice and not args.json:
        console.say(f"\n{advice}")
    return 0 if has_match else 1


def _entries(names: Sequence[str]) -> Iterator["LogEntry"]:
    from torch_overlay.explain import logs

    for name in dict.fromkeys(names):
        if name == "-" and sys.stdin.isatty():
            console.note("paste the traceback, then press Ctrl-D")
        try:
            with sys.stdin.buffer if name == "-" else Path(name).open("rb") as log:
                yield from logs.entries(log)
        except (OSError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or f"its gzip data is damaged: {error}"
            hint = "Name the file that holds the job's output, or pipe that in."
            raise OverlayError(f"cannot read {name}: {reason}", hint) from None


def _entry(args: argparse.Namespace, found: "Explanation", suspect: "Suspect") -> dict[str, Any]:
    command = options.command_line(args, "apply", suspect.fix.name)
    return documents.description(suspect.fix, suspect.state and suspect.state.value) | {
        "error": suspect.error.headline,
        "caveat": suspect.caveat or None,
        "command": command if suspect in found.singled_out else None,
    }


def _blame(args: argparse.Namespace, each: "AtFault") -> dict[str, str]:
    command = options.command_line(args, "run", "--exclude", each.fix.name)
    return {"name": each.fix.name, "error": each.error.headline, "command": command}


def _show_at_fault(args: argparse.Namespace, found: "Explanation") -> None:
    names = [each.fix.name for each in found.at_fault]
    excluded = [word for name in names for word in ("--exclude", name)]
    console.say(f"{found.at_fault[0].error.headline}\n")
    console.say(f"The job crashed in a line of {' or '.join(names)}.")
    console.say("To see whether it runs on stock torch:")
    console.say(f"  {options.command_line(args, 'compare', '--fix', names[0])} -- YOUR COMMAND")
    console.say("To go without it, take it off where it is applied, and leave it out from then on:")
    console.say(f"  {options.command_line(args, 'revert', *names)}")
    console.say(f"  {options.command_line(args, 'run', *excluded)} -- YOUR COMMAND")


def _show(args: argparse.Namespace, found: "Explanation") -> None:
    console.say(f"{found.suspects[0].error.headline}\n\nThese fixes match, the likeliest first:")
    console.table(
        [
            (s.fix.name, s.state.value if s.state else "-", s.fix.kind, s.fix.summary)
            for s in found.suspects
        ]
    )
    for caveat in dict.fromkeys(suspect.caveat for suspect in found.missing if suspect.caveat):
        console.say(f"\n{caveat}")
    if not found.missing:
        console.say("\nThis torch lacks none of them. If the job ran on it, the cause is another.")
        return
    tried = [word for s in found.missing for word in ("--fix", s.fix.name)]
    if len(found.missing) > 2:
        tried = [] if all(suspect.fix.is_safe for suspect in found.missing) else ["--all"]
    doubt = "" if found.singled_out else "The log does not single out a fix. "
    console.say(f"\n{doubt}To see for sure whether your job is mended, and by which:")
    console.say(f"  {options.command_line(args, 'compare', *tried)} -- YOUR COMMAND")
    for suspect in found.singled_out:
        _show_how_to_apply(args, suspect)


def _show_how_to_apply(args: argparse.Namespace, suspect: "Suspect") -> None:
    fix = suspect.fix
    console.say(f"Only the fault that {fix.name} mends gives its error in those frames:")
    console.say(f"  {options.command_line(args, 'apply', fix.name)}")
    if not fix.is_safe:
        console.say(f"It is opt-in. {fix.changes}")
    if suspect.state is State.CONFLICT:
        console.say("It does not fit this torch as it is: see docs/guide/conflicts.md.")


def _no_match(found: "Explanation") -> str:
    silent = "A fault without an error shows in `torch-overlay check` or `compare`."
    if found.first_error is None:
        return f"No fix matches: the log holds no Python error. It must be UTF-8 text. {silent}"
    return f"No fix matches {found.first_error.headline}"
