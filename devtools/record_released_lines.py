"""Write every line that the fixes of each earlier release add or remove, as checksums."""

import textwrap
from collections import defaultdict

from devtools import script
from devtools.record_releases import COMMITS, catalog_at
from torch_overlay.branches.removal import ownership, released_lines

_HEAD = '''\
"""Checksums of all lines that each released fix adds (+) or removes (-), on any torch.

`scripts/python -m devtools.record_released_lines` writes this file.
"""

FIXES: dict[str, str] = {
'''


def main() -> int:
    script.parser("record_released_lines", __doc__).parse_args()
    found: dict[str, set[str]] = defaultdict(set)
    for catalog in map(catalog_at, COMMITS):
        for fix in catalog.fixes:
            found[fix.name] |= ownership.marks_of(fix)
    text, indent = _HEAD, " " * 8
    for name, marks in sorted(found.items()):
        words = " ".join(sorted(marks))
        body = textwrap.fill(
            words, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )
        text += f'    "{name}": """\n{body}\n    """,\n'
    script.write_module(released_lines, text + "}\n")
    return 0


if __name__ == "__main__":
    script.run(main)
