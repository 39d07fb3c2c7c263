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
    version = path = state = None
    if torch:
        version, path = torch.version, torch.path
        state = plan.make(torch.tree, catalog, [fix]).statuses[-1].state.value
    text = _text(fix, torch, catalog).decode(errors="replace")
    if args.json:
        documents.show(version, path, [documents.description(fix, state) | {"patch": text}])
        return 0
    rows = _facts(fix)
    if state:
        rows.append((f"on {version}", state))
    console.say(f"{fix.name}: {fix.summary}")
    console.table(rows)
    console.say(f"\n{text.rstrip()}")
    return 0


def _facts(fix: Fix) -> list[tuple[str, str]]:
    rows = [
        ("area", fix.area),
        ("symptom", fix.symptom),
        ("fault", fix.fault),
        ("kind", f"{fix.kind}: {fix.changes}" if fix.changes else fix.kind),
    ]
    if fix.condition:
        rows.append(("condition", fix.condition))
    rows.append(("origin", _lineage(fix)))
    rows.append(("requires", ", ".join(fix.requires) or "nothing"))
    for proof in fix.proofs:
        rows += [("proved by", test) for test in proof.tests]
    variants = dict.fromkeys(variant.name for patch in fix.series for variant in patch)
    rows.append(("patches from", ", ".join(variants)))
    return rows


def _lineage(fix: Fix) -> str:
    parts = [fix.origin]
    if fix.upstream and fix.upstream.commit:
        parts.append(f"commit {fix.upstream.commit}")
    if fix.upstream and fix.upstream.release:
        parts.append(f"first in torch {fix.upstream.release}")
    if fix.picked:
        parts.append(f"by {fix.picked.author}")
    return ", ".join(parts)


def _text(fix: Fix, torch: Interpreter | None, catalog: Catalog) -> bytes:
    """The diffs against this torch where they fit it, and else those for the nearest release."""
    shown = [patch[-1] for patch in fix.series]
    if torch:
        bare, _ = patch_stack.peel(torch.tree, catalog)
        planned = plan.make(bare, catalog, [fix])
        patches = []
        for step in planned.steps:
            if step.fix is fix:
                message = step.variant.message or fix.summary
                patches.append(mailbox.format_patch(message, step.before, step.after))
        if patches:
            return b"".join(patches)
        nearest = planned.statuses[-1].variants
        shown[: len(nearest)] = nearest
    return b"".join(variant.text for variant in shown)
