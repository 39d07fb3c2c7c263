"""What `save` writes below a patch's `---` line. Git leaves that out of the commit."""

import re
import textwrap
from collections.abc import Sequence

from torch_overlay.patchset import versions
from torch_overlay.patchset.diffs import Sign
from torch_overlay.patchset.patch_parser import DamagedDiff
from torch_overlay.patchset.versions import Span

_RELEASES = re.compile(rb"\n---\nTorch-Releases: (.*)")
_SIGN = re.compile(rb"\nRecognised-By: (.*) in (torch/.*)")


def compose(releases: Sequence[str], earlier: Sequence[str], signs: Sequence[Sign]) -> str:
    """`earlier` names the fixes that go on first."""
    served = versions.span_text(releases, ["0.0.0", *versions.known(releases)])
    lines = [f"Torch-Releases: {served}"]
    if earlier:
        text = f"Apply-After: {' '.join(earlier)}"
        lines += textwrap.wrap(text, 78, subsequent_indent="  ", break_on_hyphens=False)
    for path, statement in signs:
        lines.append(f"Recognised-By: {statement.decode().strip()} in {path}")
    return "".join(f"{line}\n" for line in lines)


def releases_in(head: bytes) -> Span | None:
    found = _RELEASES.search(head)
    try:
        return Span.parse(found[1].decode(errors="replace")) if found else None
    except ValueError as error:
        raise DamagedDiff(str(error)) from None


def signs_in(head: bytes) -> list[Sign]:
    signs = []
    for statement, path in _SIGN.findall(head.partition(b"\n---\n")[2]):
        signs.append(Sign(path.decode(errors="replace"), statement + b"\n"))
    return signs
