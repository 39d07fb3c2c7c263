"""Finds code in a work tree that would still use a name which a change takes away."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from torch_overlay.planning import code
from torch_overlay.planning.trees import ChangedTree, Changes, FolderTree
from torch_overlay.targets.checkout.repository import Repository

_DEFINITION = re.compile(rb"^(?:def |class )(\w+)|^(\w+)(?::| =)", re.M)


def defined_in(source: bytes) -> set[str]:
    """At the top level."""
    return {b"".join(groups).decode() for groups in _DEFINITION.findall(source)}


def uses_after(repository: Repository, changes: Changes) -> Iterator[str]:
    before = FolderTree(repository.root)
    after = ChangedTree(before, changes)
    for home, content in changes.items():
        old, new = (defined_in(code.only(text or b"")) for text in (before.read(home), content))
        if not (lost := sorted(old - new)):
            continue
        patterns = [part for name in lost for part in ("-e", name)]
        options = ("-l", "-z", "-w", "-F", "--no-color")
        said = repository.git.answer("grep", *options, *patterns, "--", "torch/*.py") or ""
        for path in filter(None, said.split("\0")):
            text = code.only(after.read(path) or b"")
            if path == home or _has_word(text, PurePosixPath(home).stem):
                used = (name for name in lost if _has_word(text, name))
                yield from (f"{path} uses {name}" for name in used if name not in defined_in(text))


def _has_word(text: bytes, word: str) -> bool:
    return bool(re.search(rb"\b%s\b" % re.escape(word.encode()), text))
