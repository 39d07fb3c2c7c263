"""Run seeded training jobs on stock torch, the safe fixes and every fix, and shrink what breaks."""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from devtools import history, script
from devtools.bench import common
from devtools.jobs import programs, rules, specs
from devtools.jobs.rules import Fault
from devtools.jobs.specs import Spec
from devtools.workers import Worker, worker
from torch_overlay.cli.options import positive
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset import folders
from torch_overlay.patchset.catalog import Catalog, Choice
from torch_overlay.targets import interpreter


class Comparison:
    def __init__(self, stock: Worker, patched: dict[str, Worker], device: str) -> None:
        self.stock, self.patched, self.device = stock, patched, device
        self.counts: Counter[str] = Counter()

    def faults(self, spec: Spec, only: str | None = None) -> dict[str, list[Fault]]:
        sides = {name: each for name, each in self.patched.items() if only in (None, name)}
        for each in (self.stock, *sides.values()):
            each.ask(programs.source(spec, self.device))
        stock = self.stock.answer()
        records = {name: each.answer() for name, each in sides.items()}
        for name, ranks in {"stock": stock, **records}.items() if only is None else ():
            state = "right" if rules.is_right(spec, ranks) else "unlike the unwrapped copy"
            self.counts[f"{name}: {'fails' if rules.error_of(ranks) else state}"] += 1
        found = {n: rules.faults(spec, stock, r, safe=n == "safe") for n, r in records.items()}
        is_costly = any(fault.kind in rules.COSTS for faults in found.values() for fault in faults)
        if is_costly and spec.hides_activations:
            self.stock.ask(programs.source(specs.unhidden(spec), self.device))
            usual = self.stock.answer()
            found = {n: rules.beyond_the_usual(f, usual, records[n]) for n, f in found.items()}
        return found

    def shrink(self, spec: Spec, name: str, fault: Fault) -> tuple[Spec, Fault]:
        for candidate in specs.simpler(spec):
            for found in self.faults(candidate, name)[name]:
                if found.kind == fault.kind:
                    return self.shrink(candidate, name, found)
        return spec, fault


@contextmanager
def catalog_at(revision: str | None) -> Iterator[Catalog]:
    if revision is None:
        yield catalogs.load()
        return
    with tempfile.TemporaryDirectory() as folder:
        history.unpack(revision, Path(folder))
        yield Catalog.of(folders.load(p.parent) for p in Path(folder).glob("patches/*/fix.toml"))


def search(comparison: Comparison, args: argparse.Namespace) -> list[dict[str, Any]]:
    findings: dict[tuple[str, Spec], dict[str, Any]] = {}
    shrunk: Counter[tuple[str, str]] = Counter()
    for seed in range(args.seed, args.seed + args.jobs):
        spec = specs.draw(seed)
        found = comparison.faults(spec)
        comparison.counts["regressions"] += any(found.values())
        for name, fault in [(n, each) for n, faults in found.items() for each in faults]:
            shrunk[name, fault.kind] += 1
            if shrunk[name, fault.kind] <= args.shrink:
                small, fault = comparison.shrink(spec, name, fault)
                finding = {"seed": seed, "fixes": name, "kind": fault.kind, "detail": fault.detail}
                finding |= {"job": repr(small), "script": programs.source(small, args.device)}
                findings.setdefault((fault.kind, small), finding)
        if (seed + 1) % 250 == 0:
            print(
                f"seed {seed + 1}: {comparison.counts['regressions']} regressions", file=sys.stderr
            )
    return list(findings.values())


def as_text(report: dict[str, Any]) -> None:
    for each in report["findings"]:
        print(f"# Seed {each['seed']}, {each['fixes']} fixes, {each['kind']}: {each['detail']}")
        print(each["script"])
    where = ", on the simulated accelerator" * (report["device"] == "sim")
    print(f"{report['jobs']} jobs on torch {report['torch']}{where}")
    for name, count in sorted(report["counts"].items()):
        print(f"{count:6} {name}")


def main() -> int:
    parser = common.parser("generate-jobs", __doc__)
    parser.add_argument("--jobs", type=positive, default=1000, help="default: 1000")
    parser.add_argument("--seed", type=int, default=0, help="of the first job")
    parser.add_argument("--shrink", type=int, default=3, help="how many faults of a kind to shrink")
    parser.add_argument("--patches-at", metavar="COMMIT", help="try the patches of that commit")
    parser.add_argument("--device", choices=("cpu", "sim"), default="cpu", help="default: cpu")
    args = parser.parse_args()
    torch = interpreter.find(common.python(args))
    with catalog_at(args.patches_at) as catalog, ExitStack() as stack:
        chosen = {"stock": [], "safe": catalog.select(Choice(safe=True))}
        if len(chosen["safe"]) < len(catalog.fixes):
            chosen["all"] = list(catalog.fixes)
        sides = {
            n: stack.enter_context(worker("devtools.jobs.worker", torch, catalog, f, args.device))
            for n, f in chosen.items()
        }
        comparison = Comparison(sides.pop("stock"), sides, args.device)
        findings = search(comparison, args)
    report = {"torch": torch.version, "jobs": args.jobs, "counts": comparison.counts}
    script.show(report | {"device": args.device, "findings": findings}, as_text, as_json=args.json)
    return int(comparison.counts["regressions"] > 0)


if __name__ == "__main__":
    script.run(main)
