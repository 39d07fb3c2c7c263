"""Write how to know the fixes of each earlier release, and the files of a stock torch."""

import tempfile
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from devtools import history, script
from devtools.matrix import source_check
from torch_overlay.patchset import folders, released, stock_files, versions
from torch_overlay.patchset.catalog import Catalog, fix_folders, load
from torch_overlay.planning import plan, revisions
from torch_overlay.planning.stock import checksum
from torch_overlay.planning.trees import Tree

COMMITS = ("3ff5683", "10dfa21")  # every release but the current one
_LINES_IN_A_MARK = 3
_HEAD = '''\
"""How to know each released fix in a tree. `scripts/record-releases` writes this file.

`lines` are checksums of the lines that a fix added to its `paths`, on any torch, but for those in
`common`, which some stock torch has too. A tree has the fix if it has all of one of its `marks`.
"""

FIXES: dict[str, dict[str, str]] = {
'''
_STOCK_HEAD = '''\
"""Each file that a fix reads, as each release has it. `scripts/record-releases` writes this.

After its checksum comes a bit for each release that has it.
A file that is missing here is searched for our lines, which takes longer.
"""

'''


@dataclass
class Traces:
    paths: set[str] = field(default_factory=set)
    marks: set[frozenset[int]] = field(default_factory=set)
    lines: set[int] = field(default_factory=set)
    common: set[int] = field(default_factory=set)


def catalog_at(commit: str) -> Catalog:
    with tempfile.TemporaryDirectory(prefix="record-releases-") as folder:
        history.unpack(commit, Path(folder))
        return Catalog.of(map(folders.load, fix_folders(Path(folder, "patches"))))


def stock_lines(catalog: Catalog) -> set[int]:
    """Of every release: a later one may have a backport's very lines."""
    paths = {path for fix in catalog.fixes for path in fix.paths}
    contents = {source_check.stock(release).read(p) for release in versions.RELEASES for p in paths}
    return revisions.checksums(_lines(list(contents)))


def trace(catalog: Catalog, tree: Tree, stock: set[int], traces: dict[str, Traces]) -> None:
    planned = plan.make(tree, catalog)
    surviving = revisions.checksums(_lines(list(planned.changes.values()))) - stock
    for name in planned.names:
        variants = [step.variant for step in planned.steps if step.fix.name == name]
        added = {line.strip() for line in revisions.added_by(variants)}
        found = traces[name]
        found.paths.update(*(variant.paths for variant in variants))
        found.lines |= revisions.checksums(added) - stock
        found.common |= revisions.checksums(added) & stock
        # A mark is made of lines that no later fix rewrites, if there are such.
        mark = _mark(added, surviving) or _mark(added, revisions.checksums(added) - stock)
        if mark:
            found.marks.add(mark)


def _lines(contents: list[bytes | None]) -> list[bytes]:
    return [line for content in contents for line in (content or b"").splitlines()]


def _mark(added: set[bytes], allowed: set[int]) -> frozenset[int]:
    """Comments come first: someone else's cure for the same fault has other words."""
    usable = [line for line in added if revisions.checksums([line]) & allowed]
    usable.sort(key=lambda line: (not line.startswith(b"#"), -len(line), line))
    return frozenset(revisions.checksums(usable[:_LINES_IN_A_MARK]))


def render(traces: dict[str, Traces]) -> str:
    text = _HEAD
    for name, found in sorted(traces.items()):
        marks = ("+".join(f"{line:08x}" for line in sorted(mark)) for mark in found.marks)
        text += f'    "{name}": {{\n'
        text += _entry("paths", sorted(found.paths))
        text += _entry("marks", sorted(marks))
        for key, lines in (("lines", found.lines), ("common", found.common)):
            text += _entry(key, [f"{line:08x}" for line in sorted(lines)])
        text += "    },\n"
    return text + "}\n"


def render_stock(catalogs: list[Catalog]) -> str:
    paths = {path for catalog in catalogs for fix in catalog.fixes for path in fix.paths}
    paths.update(*(fix.probed_paths for fix in catalogs[-1].fixes))
    releases: dict[str, int] = defaultdict(int)
    for bit, release in enumerate(versions.RELEASES):
        for content in map(source_check.stock(release).read, paths):
            if content is not None:
                releases[checksum(content)] |= 1 << bit
    words = [f"{name}:{bits:x}" for name, bits in releases.items()]
    return f'{_STOCK_HEAD}CHECKSUMS = """\n{textwrap.fill(" ".join(sorted(words)), 100)}\n"""\n'


def _entry(key: str, words: list[str]) -> str:
    indent = " " * 12
    body = textwrap.fill(" ".join(words), 100, initial_indent=indent, subsequent_indent=indent)
    return f'        "{key}": """\n{body}\n        """,\n'


def main() -> int:
    script.parser("record-releases", __doc__).parse_args()
    traces: dict[str, Traces] = defaultdict(Traces)
    earlier = list(map(catalog_at, COMMITS))
    for catalog in earlier:
        stock = stock_lines(catalog)
        for release in versions.RELEASES:
            trace(catalog, source_check.stock(release), stock, traces)
    script.write_module(released, render(traces))
    script.write_module(stock_files, render_stock([*earlier, load()]))
    return 0


if __name__ == "__main__":
    script.run(main)
