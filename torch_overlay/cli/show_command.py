"""`show`."""

import argparse

from torch_overlay.cli import documents, options
from torch_overlay.patchset import mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import patch_stack, plan
from torch_overlay.system import console
from torch_overlay.targets.interpreter import Interpreter


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "show", "show a fix's symptom, lineage and diff", show)
    parser.add_argument("fixes", nargs=1, metavar="FIX")


def show(args: argparse.Namespace) -> int:
    catalog, choice = options.load(args)
    fix = catalog.get(*choice.names)
    torch = options.torch_if_any(args)
    status = plan.make(torch.tree, catalog, [fix]).statuses[-1] if torch else None
    text = _text(fix, torch, catalog).decode(errors="replace")
    if args.json:
        entry = documents.description(fix, status.state.value if status else None) | {"patch": text}
        documents.show(torch.version if torch else None, torch.path if torch else None, [entry])
        return 0
    lineage = [fix.origin]
    if fix.upstream:
        lineage += [f"commit {fix.upstream.commit}"] if fix.upstream.commit else []
        lineage += [f"first in torch {fix.upstream.release}"] if fix.upstream.release else []
    lineage += [f"by {fix.picked.author}"] if fix.picked else []
    console.say(f"{fix.name}: {fix.summary}")
    console.table(
        [
            ("area", fix.area),
            ("symptom", fix.symptom),
            ("fault", fix.fault),
            ("kind", f"{fix.kind}: {fix.changes}" if fix.changes else fix.kind),
            *([("condition", fix.condition)] if fix.condition else []),
            ("origin", ", ".join(lineage)),
            ("requires", ", ".join(fix.requires) or "nothing"),
            *(("proved by", test) for proof in fix.proofs for test in proof.tests),
            (
                "patches from",
                ", ".join(dict.fromkeys(v.name for patch in fix.series for v in patch)),
            ),
            *([(f"on {torch.version}", status.state.value)] if torch and status else []),
        ]
    )
    console.say(f"\n{text.rstrip()}")
    return 0


def _text(fix: Fix, torch: Interpreter | None, catalog: Catalog) -> bytes:
    """The diffs against this torch where they fit it, and else those for the nearest release."""
    shown = [patch[-1] for patch in fix.series]
    if torch:
        planned = plan.make(patch_stack.peel(torch.tree, catalog)[0], catalog, [fix])
        if steps := [step for step in planned.steps if step.fix is fix]:
            messages = (step.variant.message or fix.summary for step in steps)
            sides = ((step.before, step.after) for step in steps)
            return b"".join(
                mailbox.format_patch(m, *s) for m, s in zip(messages, sides, strict=True)
            )
        shown[: len(planned.statuses[-1].variants)] = planned.statuses[-1].variants
    return b"".join(variant.text for variant in shown)
