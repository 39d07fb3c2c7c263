"""Write which stock files define the methods and attributes that the patches use."""

import ast
import posixpath
import textwrap
from collections import defaultdict
from functools import cache

from devtools import script
from devtools.matrix import source_check
from torch_overlay.patchset import stock_members, versions
from torch_overlay.patchset.catalog import Catalog, load
from torch_overlay.planning import members, modules

_HEAD = '''\
"""The members of torch's classes that our patches use. `scripts/record-releases` writes this.

They are listed by folder, by the file that defines them, and by the releases in which it does.
"""

MEMBERS: dict[str, dict[str, dict[str, str]]] = {
'''


@cache
def members_of(source: bytes | None) -> set[str]:
    """Only what a class surely defines, and the planner's quicker search finds too."""
    found = set()
    for node in ast.walk(modules.parsed(source or b"") or ast.parse("")):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                found.add(name)
            case ast.ClassDef(body=body):
                for each in body:
                    match each:
                        case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                            found.add(name)
    return found & members.defined_in(source)


def used_by_folder(catalog: Catalog) -> dict[str, set[str]]:
    used: dict[str, set[str]] = defaultdict(set)
    variants = (variant for fix in catalog.fixes for patch in fix.series for variant in patch)
    for diff in (diff for variant in variants for diff in variant.diffs):
        names = members.used_by(diff) - {*dir(dict), *dir(list), *dir(set), *dir(str)}
        used[posixpath.dirname(diff.path)] |= names
    return used


def spans_of(path: str, used: set[str]) -> dict[str, list[str]]:
    releases = defaultdict(list)
    for release in versions.RELEASES:
        for name in used & members_of(source_check.stock(release).read(path)):
            releases[name].append(release)
    spans = defaultdict(list)
    for name in sorted(releases):
        spans[versions.span_text(releases[name], versions.RELEASES)].append(name)
    return spans


def render(catalog: Catalog) -> str:
    paths = {path for fix in catalog.fixes for path in (*fix.paths, *fix.probed_paths)}
    text = _HEAD
    for folder, used in sorted(used_by_folder(catalog).items()):
        inside = sorted(path for path in paths if posixpath.dirname(path) == folder)
        if entries := "".join(_entry(path, spans_of(path, used)) for path in inside):
            text += f'    "{folder}": {{\n{entries}    }},\n'
    return text + "}\n"


def _entry(path: str, spans: dict[str, list[str]]) -> str:
    rows, indent = "", " " * 16
    for span, names in sorted(spans.items()):
        row = f'            "{span}": "{" ".join(names)}",\n'
        if len(row) > 100:
            body = textwrap.indent(textwrap.fill(" ".join(names), 100 - len(indent)), indent)
            row = f'            "{span}": """\n{body}\n            """,\n'
        rows += row
    return rows and f'        "{posixpath.basename(path)}": {{\n{rows}        }},\n'


def main() -> int:
    script.parser("record-releases", __doc__).parse_args()
    script.write_module(stock_members, render(load()))
    return 0


if __name__ == "__main__":
    script.run(main)
