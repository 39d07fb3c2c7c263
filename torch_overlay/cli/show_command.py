"""`show`."""

import argparse

from torch_overlay.cli import documents, options
from torch_overlay.planning import plan
from torch_overlay.system import console


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "show", "show a fix's symptom, lineage and diff", show)
    parser.add_argument("fixes", nargs=1, metavar="FIX")


def show(args: argparse.Namespace) -> int:
    catalog, choice = options.load(args)
    (fix,) = catalog.select(choice)
    torch = options.torch_if_any(args)
    status = plan.make(torch.tree, catalog, [fix]).statuses[-1] if torch else None
    variant = (status and status.variant) or (fix.variants[-1] if fix.variants else None)
    text = variant.text.decode(errors="replace") if variant else ""
    if args.json:
        entry = documents.description(fix, status.state.value if status else None) | {"patch": text}
        documents.show(torch.version if torch else None, torch.path if torch else None, [entry])
        return 0
    lineage = [fix.origin]
    if fix.upstream:
        lineage += [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
        lineage += [f"first in torch {fix.upstream.release}"] if fix.upstream.release else []
    console.say(f"{fix.name}: {fix.summary}")
    console.table(
        [
            ("symptom", fix.symptom),
            ("origin", ", ".join(lineage)),
            ("requires", ", ".join(fix.requires) or "nothing"),
            *(("proved by", test) for proof in fix.proofs for test in proof.tests),
            ("patches from", ", ".join(variant.name for variant in fix.variants)),
            *([(f"on {torch.version}", status.state.value)] if torch and status else []),
        ]
    )
    console.say(f"\n{text.rstrip()}")
    return 0
