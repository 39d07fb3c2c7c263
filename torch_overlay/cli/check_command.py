"""`check`."""

import argparse

from torch_overlay.cli import job_options, options
from torch_overlay.errors import OverlayError
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "check", "run your own job for a few steps, and find its silent faults", check
    )
    parser.add_argument(
        "--waive",
        action="append",
        default=[],
        metavar="KIND[:NAME]",
        help="a finding that the job means; NAME may have * in it; may be repeated",
    )
    job_options.add(parser)


def check(args: argparse.Namespace) -> int:
    from torch_overlay.check.examinations import Examination
    from torch_overlay.check.findings import Waiver
    from torch_overlay.cli import check_output, job_output

    command = job_options.command(args, "check")
    examination = Examination([Waiver.parse(text) for text in args.waive])
    catalog, choice = options.load(args)
    with options.target(args).under_test(catalog, choice) as subject:
        torch, tree = subject.torch, ChangedTree(subject.torch.tree, {})
    job = job_options.job(args, command, torch, examination.waives)
    names: list[str] = []
    if choice.names or choice.safe or choice.all or choice.upstream_only or choice.excluded:
        tree = subject.stock
        planned = plan.make(tree, catalog, catalog.select(choice))
        planned.refuse_conflicts(torch.version)
        names = planned.names
    console.note(
        f"torch {torch.version}, " + (f"with {len(names)} fix(es)" if names else "as it is")
    )

    with job_options.launcher(args, job, torch, catalog, tree) as launcher:
        examination.run(launcher, names, across_a_save=args.resume)
    cures = {}
    wanted = {finding.fix for finding in (*examination.findings, *examination.waived)}
    fixes = [fix for fix in catalog.fixes if fix.name in wanted and fix.name not in names]
    for status in plan.make(tree, catalog, fixes).statuses:
        if status.state is State.NEEDED:
            cures[status.fix.name] = options.command_line(args, "apply", status.fix.name)
    checkup = check_output.Checkup(examination, launcher.protection, cures, bool(args.device))
    forms = check_output.forms(checkup, torch.version, command)
    job_output.deliver(args, launcher, subject.statuses, forms)
    if examination.findings:
        return 1
    if examination.failure:
        hint = "--logs DIR keeps the job's output, and `torch-overlay explain` reads it."
        raise OverlayError(f"the check is incomplete: {examination.failure}", hint)
    return 0
