"""What `apply` or `revert` did, as a table or as JSON."""

import argparse
from collections.abc import Sequence

from torch_overlay.cli import documents
from torch_overlay.planning.plan import State, Status
from torch_overlay.system import console
from torch_overlay.targets.target import Target


def show(
    args: argparse.Namespace,
    target: Target,
    statuses: Sequence[Status],
    changed: Sequence[str],
    verb: str,
) -> None:
    """`statuses` are the states after the command; `changed` is what it did, or would do."""
    if args.json:
        entries = (s.as_json() | {"changed": s.fix.name in changed} for s in statuses)
        documents.show(target.version, target.path, entries, dry_run=args.dry_run)
        return
    done = f"would {verb}" if args.dry_run else {"apply": "applied", "revert": "reverted"}[verb]
    console.say(f"torch {target.version} in {target.path}")
    rows = [(name, done) for name in changed]
    for other in (s for s in statuses if s.fix.name not in changed and verb == "apply"):
        applied = other.state is State.APPLIED
        rows.append((other.fix.name, "already applied" if applied else other.state.value))
    console.table(rows)
    if not changed:
        console.say(f"Nothing to {verb}.")
