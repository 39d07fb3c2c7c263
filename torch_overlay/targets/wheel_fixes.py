"""The fixes that a patched wheel lists in its .dist-info. See docs/reference/formats.md."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.diffs import is_torch_path
from torch_overlay.planning.plan import Plan
from torch_overlay.planning.trees import ChangedTree, Tree

FORMAT = 1
NAME = "torch-overlay.json"


@dataclass(frozen=True)
class Carried:
    name: str
    own: bool
    revisions: list[str]  # one for each patch of its series
    files: dict[str, str | None]  # the digest of each, as the wheel has it


def parse(content: bytes | None) -> list[Carried]:
    """Empty if it cannot be read: the code of the wheel then answers alone."""
    try:
        entries = json.loads(content or b"")["fixes"]
        return [
            Carried(str(e["name"]), bool(e["own"]), list(e["revisions"]), dict(e["files"]))
            for e in entries
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []


def installed_in(root: Path) -> list[Carried]:
    paths = sorted(root.glob(f"*torch*.dist-info/{NAME}"))
    return [fix for path in paths for fix in parse(path.read_bytes())]


def superseded(carried: Iterable[Carried], tree: Tree, catalog: Catalog) -> list[str]:
    """Those of our fixes that the tree still has, in a revision that the catalog has not."""
    offered = {fix.name: fix for fix in catalog.fixes}
    names = []
    for entry in carried:
        fix = offered.get(entry.name)
        if entry.own or (fix.own if fix else not catalog.is_withdrawn(entry.name)):
            continue
        known = [{variant.revision for variant in patch} for patch in fix.series] if fix else []
        is_current = len(known) == len(entry.revisions) and all(
            revision in patch for revision, patch in zip(entry.revisions, known, strict=True)
        )
        if not is_current and _is_intact(entry, tree):
            names.append(entry.name)
    return names


def dump(earlier: Sequence[Carried], source: Tree, planned: Plan) -> bytes:
    """For the wheel that the plan makes of `source`, which may have been patched before."""
    patched = ChangedTree(source, planned.changes)
    fixes = []
    for entry in earlier:
        if entry.name not in planned.names and _is_intact(entry, source):
            files = _digests(patched, entry.files)
            fixes.append(Carried(entry.name, entry.own, entry.revisions, files))
    for name in planned.names:
        steps = [step for step in planned.steps if step.fix.name == name]
        files = _digests(patched, {path for step in steps for path in step.after})
        fixes.append(Carried(name, steps[0].fix.own, [s.variant.revision for s in steps], files))
    return json.dumps({"format": FORMAT, "fixes": list(map(asdict, fixes))}, indent=1).encode()


def _is_intact(entry: Carried, tree: Tree) -> bool:
    return all(map(is_torch_path, entry.files)) and _digests(tree, entry.files) == entry.files


def _digests(tree: Tree, paths: Iterable[str]) -> dict[str, str | None]:
    contents = {path: tree.read(path) for path in sorted(paths)}
    return {
        path: None if content is None else hashlib.sha256(content).hexdigest()
        for path, content in contents.items()
    }
