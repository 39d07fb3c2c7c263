"""Reads one fix's folder. docs/development/authoring.md describes the format."""

import os
import re
import sys
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import fork_checks, notes, patch_parser, versions, woven
from torch_overlay.patchset.diffs import is_torch_path, with_signs
from torch_overlay.patchset.fixes import Crash, Fix, Patch, Picked, Probe, Proof, Upstream, Variant
from torch_overlay.patchset.locations import SUITE
from torch_overlay.patchset.patch_parser import DamagedDiff
from torch_overlay.patchset.versions import Span

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 2
NAME = re.compile(r"\w[\w.-]*")
LARGEST_FILE = 4 << 20
_USUAL_FILE = 64 << 10  # a read sets aside room for all that it asks for
_RESTORE = (
    "Nothing was changed. Mend the file (see docs/development/authoring.md), "
    "or reinstall its folder."
)
_NUMBERED = re.compile(r"(?:v\d+-)?(\d+)(?:[-_].*)?")  # as `git format-patch` names a series
_COVER_LETTER = re.compile(r"(v\d+-)?0+-cover-letter")


def patch_files(folder: Path) -> list[Path]:
    """Without the hidden files that editors and macOS leave beside them."""
    try:
        names = [name for name in os.listdir(folder) if name.endswith((".patch", ".diff"))]
    except OSError:
        return []
    names.sort(key=lambda name: (versions.numbers(name), name))
    return [folder / name for name in names if not name.startswith(".")]


def is_in_series(path: Path) -> bool:
    """Any other patch file is an alternative to the whole series, for another release."""
    return bool(_NUMBERED.fullmatch(path.stem))


def load(folder: Path) -> Fix:
    paths = [path for path in patch_files(folder) if not _COVER_LETTER.match(path.name)]
    series, releases = series_in(folder, {path.name: read_file(path) for path in paths})
    path = folder / "fix.toml"
    try:
        return _describe(folder, _table_in(read_file(path)), series, releases)
    except UnicodeDecodeError:
        raise OverlayError(f"cannot read {path}", "It is not UTF-8 text.", _RESTORE) from None
    except ValueError as error:
        raise OverlayError(f"cannot read {path}", str(error), _RESTORE) from None
    except RecursionError:
        limit = "It nests too deeply. The limit is a list in a table in a list, as in [[proof]]."
        raise OverlayError(f"cannot read {path}", limit, _RESTORE) from None


def series_in(folder: Path, files: Mapping[str, bytes]) -> tuple[tuple[Patch, ...], Span | None]:
    """The patches in these files of the folder, and the releases that they say they serve."""
    numbered: list[Patch] = []
    alternatives: list[list[Patch]] = []
    served: list[Span] = []
    read = cache(lambda name: read_file(folder / name))
    for name, text in files.items():
        stem = name.rpartition(".")[0]
        try:
            if span := woven.releases_of(text):
                patches = [woven.variants(text, span, read)]
            else:
                patches, span = _plain(stem, text)
        except DamagedDiff as error:
            raise OverlayError(f"damaged patch {folder / name}", str(error), _RESTORE) from None
        served += [span] if span else []
        if _NUMBERED.fullmatch(stem):
            numbered += patches
        else:
            alternatives.append(patches)
    alternatives += [numbered] if numbered else []
    if len(set(map(len, alternatives))) > 1:
        raise OverlayError(
            f"the patch files in {folder} hold different numbers of commits",
            "Files that are named after releases are alternatives, and need as many commits each. "
            "Number the files of a series, as in 0001-first.patch.",
        )
    series = tuple(sum(patch, ()) for patch in zip(*alternatives, strict=True))
    return series, Span(sum((span.ranges for span in served), ())) if served else None


@lru_cache(maxsize=256)
def _table_in(text: bytes) -> dict[str, Any]:
    return tomllib.loads(text.decode("utf-8-sig"))


# By content, so that a second load sees every edit, and keeps what hunks have worked out.
@lru_cache(maxsize=1024)
def _plain(name: str, text: bytes) -> tuple[list[Patch], Span | None]:
    commits = patch_parser.parse(text)
    span = notes.releases_in(commits[0].head)
    if span and re.fullmatch(r"\d+\.\d+", name):
        name += ".0"
    patches: list[Patch] = []
    for head, diffs in commits:
        patches.append((Variant(name, head, with_signs(diffs, notes.signs_in(head))),))
    return patches, span


def read_file(path: Path, hint: str = _RESTORE) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_USUAL_FILE)
            content += file.read(LARGEST_FILE) if len(content) == _USUAL_FILE else b""
    except OSError as error:
        raise OverlayError(f"cannot read {path}", str(error.strerror), hint) from None
    if len(content) > LARGEST_FILE:
        raise OverlayError(f"{path} is over the limit of {LARGEST_FILE >> 20} MiB", "Split it.")
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):  # what PowerShell's `>` writes
        return content.decode("utf-16", errors="replace").encode()
    return content


def _describe(
    folder: Path, table: dict[str, Any], series: tuple[Patch, ...], releases: Span | None
) -> Fix:
    if not NAME.fullmatch(folder.name):
        raise ValueError("a fix's folder is its name: use letters, digits, dots and dashes")
    if table.get("format", 1) not in range(1, FORMAT + 1):
        raise ValueError(f"format {table['format']!r} needs a newer torch-overlay")
    lists = dict.fromkeys(
        ("requires", "guards", "reports", "proof", "feature", "fixed", "confirm", "crash"), list
    )
    optional = {
        "format": int,
        "symptom": str,
        "changes": str,
        "condition": str,
        "area": str,
        "silent": bool,
        "upstream": dict,
        "picked": dict,
    } | lists
    table = _without_parts(table)
    _check(table, "the file", {"summary": str}, optional)
    if not all(type(number) is int for number in table.get("reports", [])):
        raise ValueError("`reports` must be a list of the numbers of issues or pull requests")
    upstream = table.get("upstream")
    if upstream is not None:
        _check(upstream, "[upstream]", {"pr": int}, {"commit": str, "release": str, "test": str})
        if not re.fullmatch(r"test(/\w+)+\.py", upstream.get("test", "test/a.py")):
            raise ValueError("`test` in [upstream] must be a Python file under test/")
    if (picked := table.get("picked")) is not None:
        _check(picked, "[picked]", {"author": str}, {"commits": list})
    return Fix(
        picked=Picked(picked["author"], _strings(picked, "commits")) if picked else None,
        name=folder.name,
        summary=table["summary"],
        symptom=table.get("symptom", ""),
        changes=table.get("changes", ""),
        condition=table.get("condition", ""),
        area=table.get("area", Fix.area),
        silent=table.get("silent", False),
        crashes=tuple(map(_crash, table.get("crash", []))),
        requires=_strings(table, "requires"),
        reports=tuple(table.get("reports", [])),
        series=series,
        releases=releases,
        upstream=Upstream(**upstream) if upstream else None,
        feature=tuple(_probe(entry, "[[feature]]") for entry in table.get("feature", [])),
        fixed=tuple(_probe(entry, "[[fixed]]") for entry in table.get("fixed", [])),
        confirm=tuple(_probe(entry, "[[confirm]]") for entry in table.get("confirm", [])),
        proofs=tuple(_proof(entry, folder) for entry in table.get("proof", [])),
        guards=_tests(_strings(table, "guards"), folder),
        folder=folder,
    )


def _without_parts(table: dict[str, Any]) -> dict[str, Any]:
    """Users' folders may still have `parts`, which named more prerequisites."""
    parts, requires = table.get("parts"), table.get("requires", [])
    if not isinstance(parts, list) or not isinstance(requires, list):
        return table
    rest = {key: value for key, value in table.items() if key != "parts"}
    return rest | {"requires": requires + parts}


def _check(table: Any, where: str, required: dict[str, type], optional: dict[str, Any]) -> None:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table")
    known = required | optional
    for key, value in table.items():
        if key not in known:
            raise ValueError(f"{where} has the unknown key {key!r}; it takes {', '.join(known)}")
        if not isinstance(value, known[key]):
            raise ValueError(f"`{key}` in {where} must be of type {known[key].__name__}")
    if missing := [key for key in required if key not in table]:
        raise ValueError(f"{where} lacks `{missing[0]}`")


def _strings(table: dict[str, Any], key: str) -> tuple[str, ...]:
    if not all(isinstance(value, str) for value in table.get(key, [])):
        raise ValueError(f"`{key}` must be a list of strings")
    return tuple(table.get(key, []))


def check_patterns(fix: Fix) -> None:
    """For users' fixes. Compiling all of ours, which the tests check, would slow each command."""
    probes = (*fix.feature, *fix.fixed, *fix.confirm)
    probed = (p for probe in probes for p in (probe.contains, probe.lacks))
    logged = []
    for crash in fix.crashes:
        logged += [crash.message, crash.ends_in, *crash.through, *crash.hints, *crash.unless]
    for pattern in filter(None, (*probed, *logged, *(proof.symptom for proof in fix.proofs))):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            problem = f"{pattern[:200]!r} is not a regular expression: {error}"
            raise OverlayError(f"cannot read {fix.folder}/fix.toml", problem, _RESTORE) from None


def _probe(entry: Any, where: str) -> Probe:
    _check(entry, where, {"path": str}, {"contains": str, "lacks": str, "within": str})
    if not is_torch_path(entry["path"]):
        raise ValueError(f"{entry['path']!r} in {where} is outside the torch package")
    return Probe(**entry)


def _crash(entry: Any) -> Crash:
    lists = dict.fromkeys(("through", "hints", "unless"), list)
    optional = {"weight": int, "caveat": str, "ends_in": str} | lists
    _check(entry, "[[crash]]", {"message": str}, optional)
    return Crash(**entry | {key: _strings(entry, key) for key in lists})


def _proof(entry: Any, folder: Path) -> Proof:
    _check(entry, "[[proof]]", {"tests": list, "symptom": str}, {})
    return Proof(_tests(_strings(entry, "tests"), folder), entry["symptom"])


def _tests(patterns: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    """A test file beside fix.toml joins the suite in a folder named after the fix."""
    return tuple(f"{folder.name}/{p}" if _is_beside(p, folder) else p for p in patterns)


def _is_beside(pattern: str, folder: Path) -> bool:
    """The test that a commit carries gives way to the suite's file of the same name."""
    name = pattern.partition("::")[0]
    if not os.path.isfile(os.path.join(folder, name)):
        return False
    return folder / name != fork_checks.file_in(folder) or not (SUITE / name).is_file()
