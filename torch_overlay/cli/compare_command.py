"""`compare`."""

import argparse

from torch_overlay.cli import job_options, options
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "compare", "run your own job on stock and on patched torch, and compare", compare
    )
    job_options.add(parser)


def compare(args: argparse.Namespace) -> int:
    from torch_overlay.cli import compare_output, job_output
    from torch_overlay.compare import inquiries

    command = job_options.command(args, "compare")
    catalog, choice = options.load(args)
    with options.target(args).under_test(catalog, choice) as subject:
        torch, stock = subject.torch, subject.stock
    job = job_options.job(args, command, torch)
    planned = plan.make(stock, catalog, catalog.select(choice))
    planned.refuse_conflicts(torch.version)
    if stuck := [s.fix.name for s in planned.statuses if s.state is State.APPLIED]:
        console.note(f"both sides have {', '.join(stuck)}: mixed with local changes, it stays on")
    console.note(f"torch {torch.version}, without and with {len(planned.names)} fix(es)")

    with job_options.launcher(args, job, torch, catalog, stock) as launcher:
        conclusion = inquiries.decide(launcher, planned.names, across_a_save=args.resume)
    apply = options.command_line(args, "apply")
    outcome = compare_output.Comparison(
        conclusion, launcher.trials, launcher.protection, apply, bool(args.device)
    )
    forms = compare_output.forms(outcome, torch.version, command)
    job_output.deliver(args, launcher, subject.statuses, forms)
    return 0 if conclusion.ok else 1
