"""`verify`."""

import argparse
import os
from pathlib import Path

from torch_overlay.cli import documents, options
from torch_overlay.errors import OverlayError


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "verify", "run each fix's tests without and with it, writing nothing", verify
    )
    options.add_fix_names(parser)
    options.add_checkout(parser)
    options.add_proof_options(parser)
    options.add_torch_tests(parser)
    parser.add_argument("--report", metavar="FILE.md", type=Path, help="write a Markdown report")
    parser.add_argument("--junit-xml", metavar="FILE", type=Path, help="write JUnit XML")


def verify(args: argparse.Namespace) -> int:
    from torch_overlay.verify import reports
    from torch_overlay.verify.prove import prove

    catalog, choice = options.load(args)
    for path in filter(None, (args.report, args.junit_xml)):
        _require_place_for(path)
    with options.target(args, runs_tests=True).under_test(catalog, choice) as subject:
        report = prove(subject, choice, options.proof_settings(args))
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


def _require_place_for(path: Path) -> None:
    """Before the tests run, not after."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OverlayError(f"cannot write the report {path}", "Name a file in a writable folder.")
