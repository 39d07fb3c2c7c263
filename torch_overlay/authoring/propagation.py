"""Carries a change of a fix from one release to the others, each time to the next one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch_overlay.authoring import file_merges, ports
from torch_overlay.authoring.ports import MergedTree, Port, Snapshot
from torch_overlay.planning import code

# Gives the tree with its conflicts resolved, or raises.
Settle = Callable[[MergedTree], Snapshot]


class Unmerged(Exception):
    """The message names the files."""


@dataclass(frozen=True)
class Revised:
    """A fix on one release, before and after a change. It has no patch before it is ported."""

    old: Port
    new: Port


def cleanly(merged: MergedTree) -> Snapshot:
    if merged.conflicts:
        raise Unmerged(", ".join(merged.conflicts))
    return merged.tree


def rebased(port: Port, base: Snapshot, settle: Settle = cleanly) -> Port:
    """The same patches on another base, which may be another release."""
    trees = [base]
    for old, new in zip(port.trees, port.trees[1:], strict=False):
        same_release = base.release == port.release
        trees.append(settle(_checked(ports.merge(old, trees[-1], new, deletions_win=same_release))))
    return Port(tuple(trees), port.messages, port.authors)


def carried(change: Revised, port: Port, settle: Settle) -> Port:
    """`port` with the same change."""
    trees, messages = [port.trees[0]], []
    for number, at in enumerate(_counterparts(change), 1):
        at = min(at, len(port.messages))
        merged = ports.merge(change.old.trees[at], port.trees[at], change.new.trees[number])
        trees.append(settle(_checked(merged)))
        message = change.new.messages[number - 1]
        if at and len(change.new.messages) == len(port.messages):
            sides = (change.old.messages[at - 1], port.messages[at - 1], message)
            text, clean = file_merges.by_git(*(f"{side}\n".encode() for side in sides))
            message = text.decode().strip() if clean else message
        messages.append(message)
    return Port(tuple(trees), tuple(messages), change.new.authors)


def spread(
    change: Revised,
    onward: Sequence[str],
    served: Mapping[str, Port],
    bases: Mapping[str, Snapshot],
    settle: Settle,
) -> tuple[dict[str, Port], dict[str, str]]:
    """The fix on each of those releases, nearest first, and why it was not ported to some.

    A release that had the fix must get the change. Any other gets the fix if it merges.
    """
    made, refused = {}, {}
    source, is_new = change.new, not change.old.messages
    for release in onward:
        if release in served:
            source = served[release] if is_new else carried(change, served[release], settle)
            change = change if is_new else Revised(served[release], source)
            made[release] = source
            continue
        try:
            port = rebased(source, bases[release])
        except Unmerged as error:
            refused[release] = str(error)
            continue
        if all(after for _, after in port.patches):
            source = made[release] = port
    return made, refused


def _counterparts(change: Revised) -> list[int]:
    """For each new patch, how many old ones lead to the tree that is most like its own."""
    old, new = ([m.partition("\n")[0] for m in port.messages] for port in (change.old, change.new))
    if len(old) == len(new) and (old == new or set(old) != set(new)):
        return list(range(1, len(new) + 1))
    counts = [0]
    for subject in new[:-1]:
        counts.append(max(counts[-1], old.index(subject) + 1 if subject in old else 0))
    return [*counts[1:], len(old)]


def _checked(merged: MergedTree) -> MergedTree:
    """A merge of lines that is not Python any more is a conflict too."""
    broken = {
        path: file_merges.marked(b"", f"mend {error}, then delete these markers".encode()) + content
        for path, content in merged.tree.changes.items()
        if content and path.endswith(".py") and path not in merged.conflicts
        if (error := code.syntax_error(content))
    }
    return MergedTree(merged.tree.with_changes(broken), (*merged.conflicts, *broken))
