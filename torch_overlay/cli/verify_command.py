"""`verify`."""

import argparse
from pathlib import Path

from torch_overlay.cli import documents, options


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


def verify(args: argparse.Namespace) -> int:
    from torch_overlay.verify import reports
    from torch_overlay.verify.prove import prove

    catalog, choice = options.load(args)
    for path in filter(None, (args.report, args.junit_xml)):
        options.require_place_for(path)
    with options.target(args, runs_tests=True).under_test(catalog, choice) as subject:
        report = prove(subject, choice, options.proof_settings(args), adding=not args.as_is)
    if args.json:
        entries = map(reports.json_entry, report.findings)
        documents.show(report.version, subject.torch.path, entries, **reports.json_extras(report))
    else:
        reports.show(report)
    if args.report:
        args.report.write_text(reports.markdown(report), encoding="utf-8")
    if args.junit_xml:
        args.junit_xml.write_bytes(reports.junit(report))
    return 0 if report.ok else 1
