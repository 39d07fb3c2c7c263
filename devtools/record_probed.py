"""Write how much of each fix's unpatched code the releases have that do not need it."""

import textwrap
from collections import defaultdict

from devtools import script
from devtools.matrix import source_check
from torch_overlay.patchset import probed_releases, versions
from torch_overlay.patchset.catalog import Catalog, load
from torch_overlay.planning import detection, faulty_code, plan
from torch_overlay.planning.trees import RememberedTree

_HEAD = '''\
"""What the releases that do not need a fix have of its code. `scripts/record-releases` writes this.

`LIKENESS` is of those that lack the feature, and `UNMENDED` of those that have upstream's cure.
See Note [A probe has not the last word].
"""

'''


def render(catalog: Catalog) -> str:
    likeness = dict.fromkeys(sorted(catalog.names), 0)
    unmended: dict[str, set[str]] = defaultdict(set)
    for release in versions.RELEASES:
        tree = RememberedTree(source_check.stock(release))
        # A fix's context has lines of the fixes before it, which a fork may have in its own layout.
        patched = source_check.in_another_layout(tree, plan.make(tree, catalog))
        for fix in catalog.fixes:
            if fix.feature and not detection.any_matches(fix.feature, tree):
                found = (faulty_code.likeness(each, fix) for each in (tree, patched))
                likeness[fix.name] = max(likeness[fix.name], *found)
            elif detection.any_matches(fix.fixed, tree):
                unmended[fix.name].update(mark for mark, _ in faulty_code.unmended(tree, fix))
    text = _HEAD + "LIKENESS: dict[str, int] = {\n"
    text += "".join(f'    "{name}": {percent},\n' for name, percent in likeness.items())
    text += "}\n\nUNMENDED: dict[str, str] = {\n"
    for name in sorted(filter(unmended.get, unmended)):
        marks = textwrap.indent(textwrap.fill(" ".join(sorted(unmended[name])), 92), " " * 8)
        text += f'    "{name}": """\n{marks}\n    """,\n'
    return text + "}\n"


def main() -> int:
    script.parser("record-releases", __doc__).parse_args()
    script.write_module(probed_releases, render(load()))
    return 0


if __name__ == "__main__":
    script.run(main)
