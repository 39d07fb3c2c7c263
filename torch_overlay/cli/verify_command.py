"""`verify`."""

import argparse
import math
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from torch_overlay.cli import documents, options

if TYPE_CHECKING:
    from torch_overlay.verify.results import Report


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "verify", "run each fix's tests without and with it, writing nothing", verify
    )
    options.add_fix_names(parser)
    options.add_checkout(parser)
    parser.add_argument(
        "--as-is",
        action="store_true",
        help="test the tree as it stands: add no fix, and fail for each that it lacks",
    )
    options.add_proof_options(parser)
    options.add_torch_tests(parser)
    options.add_report(parser)
    parser.add_argument("--junit-xml", metavar="FILE", type=Path, help="write JUnit XML")
    parser.add_argument(
        "--budget",
        metavar="SECONDS",
        type=options.positive,
        help="stop after this long, with a partial report; the same command then continues",
    )
    parser.add_argument(
        "--logbook",
        metavar="FILE",
        type=Path,
        help="keep results here as they come, and continue from those that are there",
    )


def verify(args: argparse.Namespace) -> int:
    from torch_overlay.verify import reports, stages
    from torch_overlay.verify.prove import Proof, prove

    deadline = time.monotonic() + (args.budget or math.inf)
    catalog, choice = options.load(args)
    for path in filter(None, (args.report, args.junit_xml, args.logbook)):
        options.require_place_for(path)
    settings = options.proof_settings(args)
    with options.target(args, runs_tests=True).under_test(catalog, choice) as subject:
        if args.budget or args.logbook:
            proof = Proof(subject, choice, settings, adding=not args.as_is)
            files = stages.Files(args.logbook, [*filter(None, (args.report, args.junit_xml))])
            report = stages.run(proof, files, deadline, partial(_write_files, args))
        else:
            report = prove(subject, choice, settings, adding=not args.as_is)
    if args.json:
        entries = map(reports.json_entry, report.findings)
        documents.show(report.version, subject.torch.path, entries, **reports.json_extras(report))
    else:
        reports.show(report)
    _write_files(args, report)
    return 0 if report.ok else 1


def _write_files(args: argparse.Namespace, report: "Report") -> None:
    from torch_overlay.verify import reports

    if args.report:
        args.report.write_text(reports.markdown(report), encoding="utf-8")
    if args.junit_xml:
        args.junit_xml.write_bytes(reports.junit(report))
