"""The migration of woven patches, which `save` once wrote and users' folders may still hold.

They are read into plain variants. The next `save` of such a fix writes those as ordinary files.

Note [Woven patches]
A woven patch is a patch with a `Releases:` header. The lines after `#only SPAN` belong to those
releases alone, until the next such line or `#all`. So a line that many releases share stands
once. Leaving out the other releases' lines gives a plain patch, which is called a variant. The
numbers in a hunk's header are those of the newest release that has it.

Under `@@ imports @@`, each line stands for one imported name, wherever the file has its imports.
A context line there is an import that only some releases have, which tells their variants apart.

A module that the patch adds stands in the fix's folder as a file, and is named by `copy from`.
Hunks below that line adapt the copy to older releases.
"""

import re
from collections.abc import Callable
from functools import cache

from torch_overlay.patchset import diffs, patch_parser
from torch_overlay.patchset.diffs import IMPORTS, FileDiff, Hunk, is_torch_path, split_lines
from torch_overlay.patchset.fixes import Variant
from torch_overlay.patchset.patch_parser import DamagedDiff
from torch_overlay.patchset.versions import Span

MODULES = "files"  # the folder, in a fix's own, of the modules that it adds
_IMPORTS_HEADER = b"@@ imports @@\n"
_RELEASES = re.compile(rb"\AFrom .*\nFrom: .*\nReleases: (.*)\n")
_CONDITION = re.compile(rb"\n#(?:only (.*)|all)(?=\n|\Z)")
_SECTION = re.compile(
    rb".*\n(?:copy from (?P<source>.*)\ncopy to (?P<copy>.*)\n"
    rb"|(?P<mode>(?:new|deleted) file .*\n)?"
    rb"--- (?:a/)?(?P<old>.*?)\t?\n\+\+\+ (?:b/)?(?P<new>.*?)\t?\n)"
)


def releases_of(text: bytes) -> Span | None:
    """The releases that the patch was written for; None if it is not woven."""
    found = _RELEASES.match(patch_parser.normalised(text[:2000]))
    return _span(found[1]) if found else None


def modules_of(text: bytes) -> set[str]:
    """The files of the fix's folder that a patch takes its modules from; none if it is plain."""
    if not releases_of(text):
        return set()
    names = re.findall(rb"^copy from (.*)", patch_parser.normalised(text), re.M)
    sources = {name.decode(errors="replace") for name in names}
    return {name for name in sources if is_torch_path(name.removeprefix(f"{MODULES}/"))}


def variants(text: bytes, releases: Span, read: Callable[[str], bytes]) -> tuple[Variant, ...]:
    """`read` gives a file of the fix's folder."""
    text, end, rest = patch_parser.normalised(text).rpartition(b"\n--")
    if not end or rest.strip():
        raise DamagedDiff("it does not end in the line `-- `: it was cut off")
    pieces = _CONDITION.split(text)
    spans = {condition: _span(condition) for condition in set(pieces[1::2]) if condition}
    bounds = {n for span in (releases, *spans.values()) for pair in span.ranges for n in pair}
    hunk = cache(_hunk)
    section = cache(lambda lines: _section(lines, hunk, read))
    found: list[Variant] = []
    for number in filter(releases.holds, sorted(bounds)):
        held = {None, *(condition for condition in spans if spans[condition].holds(number))}
        kept = zip((None, *pieces[1::2]), pieces[::2], strict=True)
        whole = b"".join(piece for condition, piece in kept if condition in held)
        head, *sections = whole.split(b"\ndiff --git ")
        if not sections:
            raise DamagedDiff("it holds no diff for one of its releases")
        found.append(Variant(".".join(map(str, number)), head, tuple(map(section, sections))))
    return tuple(found)


def _span(text: bytes) -> Span:
    try:
        return Span.parse(text.decode(errors="replace"))
    except ValueError as error:
        raise DamagedDiff(str(error)) from None


def _section(text: bytes, hunk: Callable[[bytes], Hunk], read: Callable[[str], bytes]) -> FileDiff:
    head, *rest = text.split(b"\n@@")
    found = _SECTION.fullmatch(head + b"\n")
    if not found:
        raise DamagedDiff(f"expected the names of a file after {head[:80]!r}")
    name = found["copy"] or (found["old"] if found["new"] == b"/dev/null" else found["new"])
    path, source = (part.decode(errors="replace") for part in (name, found["source"] or b""))
    if not is_torch_path(path) or (
        source and not is_torch_path(source.removeprefix(f"{MODULES}/"))
    ):
        raise DamagedDiff(f"{source or path!r} is outside the torch package")
    hunks = tuple(map(hunk, rest))
    if not source:
        return FileDiff(path, hunks, found["old"] == b"/dev/null", found["new"] == b"/dev/null")
    content = patch_parser.normalised(read(source))
    for each in hunks:
        if content.count(each.before) != 1:
            raise DamagedDiff(f"its hunk near line {each.old_start} no longer fits {source}")
        content = content.replace(each.before, each.after)
    return diffs.creating(path, content)


def _hunk(text: bytes) -> Hunk:
    first, *body = split_lines(b"@@" + text + b"\n")
    header = patch_parser.HUNK_HEADER.match(
        b"@@ -0 +0 @@ " + IMPORTS if first == _IMPORTS_HEADER else first
    )
    if not header or not body or re.search(rb"\n[^ +\-\n\\]", text):
        raise DamagedDiff(f"the hunk {first.strip()[:80]!r} holds a line that is not of a diff")
    return patch_parser.hunk_of(header, body)
