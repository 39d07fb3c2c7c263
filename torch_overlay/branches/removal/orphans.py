"""The uses, anywhere in a branch, of names that went with a fix."""

import re
from typing import NamedTuple

from torch_overlay.branches import undefined
from torch_overlay.errors import ConflictError
from torch_overlay.planning import modules
from torch_overlay.planning.trees import Tree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import lost_members, lost_names
from torch_overlay.targets.checkout.git_trees import WholeTree, head_of

_LOCAL = re.compile(rb"^ +(\w+)(?:: [^=\n]+)? = ", re.M)


class _Orphan(NamedTuple):
    text: str
    is_coming_back: bool


def require_none(git: Git, start: str, way_out: str, merging: str = "") -> list[str]:
    """Refuses, but for the uses that a merge of the commit `merging` cures. Returns those."""
    found = _since(git, start, WholeTree(git, merging) if merging else head_of(git))
    if lasting := [each.text for each in found if not (merging and each.is_coming_back)]:
        raise ConflictError(
            "the branch's own code uses what came with a fix that is to come off", *lasting, way_out
        )
    return [each.text for each in found]


def _since(git: Git, start: str, coming: Tree) -> list[_Orphan]:
    """Each use that worked at that commit, and does not in HEAD."""
    before, now = WholeTree(git, start), head_of(git)
    found: list[_Orphan] = []
    is_used_at_home = False
    members: set[bytes] = set()
    returning: set[bytes] = set()
    for path in git.fields("diff-tree", "-r", "-z", "--name-only", start, "HEAD", "--", "torch"):
        old, new = before.read(path), now.read(path)
        if old is None or not path.endswith(".py"):
            continue
        lost = lost_names.between(old, new)
        if gone := lost_members.defined_in(old) - lost_members.defined_in(new):
            members |= gone
            returning |= gone & lost_members.defined_in(coming.read(path))
        # A quick look, which spares most branches the slow one.
        is_used_at_home |= any(name.encode() in (new or b"") for name in lost)
        is_used_at_home |= any(name in (new or b"") for name in _assigned(old) - _assigned(new))
        for use in lost_names.uses(git, now, path, old, "HEAD"):
            found.append(_Orphan(use.text, modules.provides(coming, use.module, use.name)))
    for name, text in lost_members.uses(git, now, start, members, "HEAD"):
        found.append(_Orphan(text, name in returning))
    if is_used_at_home:
        for lack in undefined.names(git, start):
            is_bound = bool(lack.name) and modules.binds(coming.read(lack.path) or b"", lack.name)
            found.append(_Orphan(lack.text, is_bound))
    return list(dict.fromkeys(found))


def _assigned(source: bytes | None) -> set[bytes]:
    return set(_LOCAL.findall(source or b""))
