"""Finds the forms of a fix: as few as serve all of its releases, each for a run of them."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torch_overlay.authoring.ports import Port
from torch_overlay.patchset import mailbox
from torch_overlay.patchset.diffs import FileDiff, Sign, with_signs
from torch_overlay.patchset.fixes import Variant
from torch_overlay.planning import imports, patch_stack

_CONTEXTS = (mailbox.CONTEXT, 8, 30)  # more lines only where the usual ones mislead the planner
_MOST_SIGNS = 12


@dataclass
class FormPatch:
    """One commit of a form."""

    diffs: tuple[FileDiff, ...]
    signs: list[Sign] = field(default_factory=list)


@dataclass
class Form:
    """What one patch file holds."""

    commits: list[FormPatch]
    ports: list[Port]  # on the releases that it serves

    @property
    def releases(self) -> list[str]:
        return [port.release for port in self.ports]

    def variant(self, index: int) -> Variant:
        commit = self.commits[index]
        return Variant(self.releases[0], b"", with_signs(commit.diffs, commit.signs))


class Ambiguous(Exception):
    """Nothing in a release tells its form from another's. The message names the release."""


def forms(ports: Mapping[str, Port]) -> list[Form]:
    """`ports` are by release, oldest first."""
    for context in _CONTEXTS:
        found = _shared(ports, context)
        for index in range(len(found[0].commits)):
            _add_signs(found, index)
        # Where two releases are alike even in their imports, the version string chooses.
        misled = next(_misled(found), None)
        if misled is None:
            return found
    raise Ambiguous(misled)


def _shared(ports: Mapping[str, Port], context: int) -> list[Form]:
    found: list[Form] = []
    for port in ports.values():
        if found and _serves(found[-1], port):
            found[-1].ports.append(port)
            continue
        commits = []
        for before, after in port.patches:
            commits.append(FormPatch(mailbox.compare(before, after, context, even=True)))
        found.append(Form(commits, [port]))
    return found


def _serves(form: Form, port: Port) -> bool:
    if (form.ports[0].messages, form.ports[0].authors) != (port.messages, port.authors):
        return False
    for index, (before, after) in enumerate(port.patches):
        variant = form.variant(index)
        if variant.paths != after.keys():
            return False
        if not all(_is_plain_fit(d, before[d.path], after[d.path]) for d in variant.diffs):
            return False
        if not _gives([variant], port, index):
            return False
    return True


def _is_plain_fit(diff: FileDiff, old: bytes | None, new: bytes | None) -> bool:
    """Whether `git apply` and `patch` turn the one into the other: each hunk has just one place."""
    if (diff.creates, diff.deletes) != (old is None, new is None):
        return False
    text = b"\n" + (old or b"")
    for hunk in diff.hunks:
        before = b"\n" + hunk.before
        if before not in text or text.find(before) != text.rfind(before):
            return False
        is_first = hunk.old_start <= 1
        is_last = len(hunk.edits[-1].below) < max(len(hunk.edits[0].above), 1)
        if (is_first and not text.startswith(before)) or (is_last and not text.endswith(before)):
            return False
        text = text.replace(before, b"\n" + hunk.after)
    return text == b"\n" + (new or b"")


def _add_signs(found: Sequence[Form], index: int) -> None:
    """Until content alone leads the planner to the right form, as far as imports can."""
    for _ in range(_MOST_SIGNS):
        for own, rival in itertools.permutations(found, 2):
            pair = [rival.variant(index), own.variant(index)]
            if all(_gives(pair, port, index) for port in own.ports):
                continue
            if _share_signs(own, rival, index):
                break
            if _add_sign(own, rival, index) or _add_sign(rival, own, index):
                break
        else:
            return


def _share_signs(form: Form, other: Form, index: int) -> bool:
    """An import that both forms' releases have must not count for the other alone."""
    commit = form.commits[index]
    shared = _imports_of(form, index).intersection(other.commits[index].signs)
    new = sorted(shared.difference(commit.signs))
    commit.signs.extend(new)
    return bool(new)


def _imports_of(form: Form, index: int) -> set[Sign]:
    return set.intersection(*(_imports_in(port, _paths(form, index), index) for port in form.ports))


def _paths(form: Form, index: int) -> list[str]:
    return [d.path for d in form.commits[index].diffs if not d.creates and not d.deletes]


def _add_sign(form: Form, other: Form, index: int) -> bool:
    """An import that each release of the form has, and none of the other's."""
    commit, paths = form.commits[index], _paths(form, index)
    others = (_imports_in(port, paths, index) for port in other.ports)
    signs = _imports_of(form, index).difference(commit.signs, *others)
    if not signs:
        return False
    # Best is one that only this form uses, since a fork may mix two releases.
    needed = _added_names(commit) - _added_names(other.commits[index])

    def rank(sign: Sign) -> tuple[bool, int, Sign]:
        return sign.statement.split()[-1] not in needed, len(sign.statement), sign

    commit.signs.append(min(signs, key=rank))
    return True


def _imports_in(port: Port, paths: Sequence[str], index: int) -> set[Sign]:
    """Those that the files have both before the patch and after."""
    signs = set()
    for path in paths:
        before, after = (tree.read(path) or b"" for tree in port.trees[index : index + 2])
        for binding in imports.bindings_in(before) & imports.bindings_in(after):
            signs.add(Sign(path, binding.statement))
    return signs


def _added_names(commit: FormPatch) -> set[bytes]:
    added = b"".join(edit.new for diff in commit.diffs if not diff.creates for edit in diff.edits)
    return set(re.findall(rb"\w+", added))


def _misled(found: Sequence[Form]) -> Iterator[str]:
    """The releases on which the planner would take a form that gives another result."""
    for index in range(len(found[0].commits)):
        patch = tuple(form.variant(index) for form in found)
        for form in found:
            for port in form.ports:
                if not _gives(patch_stack.preferred(patch, port.release), port, index):
                    yield port.release


def _gives(variants: Sequence[Variant], port: Port, index: int) -> bool:
    """Whether the variants that the planner would take go on and come off as they should."""
    before, after = port.patches[index]
    on = patch_stack.best(port.trees[index], variants, (), off=False)
    off = patch_stack.best(port.trees[index + 1], variants, (), off=True)
    return bool(on and off and on[1] == after and off[1] == before)
