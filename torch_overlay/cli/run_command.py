"""`run`."""

import argparse
import os
import shutil
from pathlib import Path

from torch_overlay.cli import choice_output, documents, fix_table, options
from torch_overlay.errors import OverlayError
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.planning import plan
from torch_overlay.planning.plan import Plan
from torch_overlay.planning.trees import Changes
from torch_overlay.system import console, handover
from torch_overlay.targets.install.install_target import Install
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.target import Target, Viewed
from torch_overlay.targets.view import escapes, views


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "run", "run a command and its children on a patched view of torch", run
    )
    options.add_fix_option(parser)
    parser.add_argument("--stock", action="store_true", help="with no fix, not even one applied")
    options.add_simulation(parser)
    options.add_checkout(parser)
    options.add_allow_mismatch(parser)
    options.add_dry_run(parser)
    options.add_users_command(parser)


def run(args: argparse.Namespace) -> int:
    command = options.command(args, "run")
    catalog, choice = options.load(args)
    target = options.target(args, runs_tests=True)
    viewed = _stock(target, catalog, choice) if args.stock else target.viewed(catalog, choice)
    torch, planned, changes = viewed.torch, viewed.planned, viewed.changes
    variables = options.job_variables(args, torch) | dict(viewed.variables)
    program = shutil.which(command[0], path=variables["PATH"])
    escapes.refuse(command, program, str(torch.python))
    if changes:
        warnings = escapes.refuse_further_down(command, variables)
        for warning in (*warnings, *escapes.refuse_in_scripts(command, program, variables)):
            console.note(warning)
    choice_output.note_excluded(catalog, choice, viewed.every)
    choice_output.note_opt_in(args, catalog, choice, planned)
    for remark in viewed.remarks:
        console.note(remark)
    nothing = "no fix" if args.stock else "no further fix"
    if args.json:
        fixes = (status.as_json() for status in planned.statuses)
        documents.show(torch.version, torch.path, fixes, **options.simulated(args))
    if args.dry_run:
        console.note(
            f"would run on torch {torch.version} with {', '.join(planned.names) or nothing}"
        )
        return 0
    added = fix_table.in_brief([catalog.get(name) for name in planned.names])
    console.note(f"torch-overlay: torch {torch.version} with {added or nothing}")
    try:
        if view := views.create_in_cache(torch.root, changes):
            handover.become(command, _with_view(view, variables, torch, changes))
        return handover.end_alike(_run_on_a_temporary_view(command, variables, torch, changes))
    except OSError as error:
        if error.filename and Path(os.fsdecode(error.filename)).name != Path(command[0]).name:
            raise
        missing = not shutil.which(command[0], os.F_OK, variables.get("PATH"))
        reason = "no such command" if missing else error.strerror
        raise OverlayError(f"cannot run {command[0]}: {reason}", "Check its path.") from None


def _stock(target: Target, catalog: Catalog, choice: Choice) -> Viewed:
    if choice != Choice() or not isinstance(target, Install):
        raise OverlayError(
            "--stock runs the installed torch with no fix",
            "Drop it, or the options that choose fixes or a checkout.",
        )
    nothing = Plan((), ())
    with target.under_test(catalog, choice) as subject:
        plan.make(subject.stock, catalog, []).refuse_outdated(target.version)
        return Viewed(subject.torch, plan.view(subject.torch.tree, subject.stock, nothing), nothing)


def _run_on_a_temporary_view(
    command: list[str], variables: dict[str, str], torch: Interpreter, changes: Changes
) -> int:
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="torch-overlay-") as folder:
        os.chmod(folder, 0o711)  # the job may drop to another user
        view = views.create(torch.root, changes, Path(folder))
        return handover.wait_for(command, _with_view(view, variables, torch, changes))


def _with_view(
    view: Path, variables: dict[str, str], torch: Interpreter, changes: Changes
) -> dict[str, str]:
    from torch_overlay.targets.view import guards, tether

    with_view = views.environment(view, variables)
    if not changes:
        return with_view
    return tether.added_to(guards.added_to(with_view), view, torch)
