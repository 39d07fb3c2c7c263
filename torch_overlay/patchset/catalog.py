"""Reads folders of fixes. docs/authoring.md describes the format."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.patchset.diffs import DamagedDiff, is_torch_path
from torch_overlay.patchset.fixes import Fix, Probe, Proof, Upstream, Variant

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
LARGEST_FILE = 4 << 20
_PACKAGE = Path(__file__).resolve().parents[1]
_RESTORE = "Nothing was changed. Mend the file (see docs/authoring.md), or reinstall its folder."


def _shipped(in_wheel: str, in_checkout: str) -> Path:
    return _PACKAGE / in_wheel if (_PACKAGE / in_wheel).is_dir() else _PACKAGE.parent / in_checkout


PATCHES = _shipped("patches", "patches")
SUITE = _shipped("suite", "test/distributed")


@dataclass(frozen=True)
class Choice:
    """Which fixes a command means."""

    names: tuple[str, ...] = ()  # none stands for all
    upstream_only: bool = False


@dataclass(frozen=True)
class Catalog:
    fixes: tuple[Fix, ...]  # in series order: prerequisites first

    @classmethod
    def of(cls, fixes: Iterable[Fix]) -> "Catalog":
        by_name = {fix.name: fix for fix in fixes}
        for fix in by_name.values():
            for name in fix.requires:
                if name not in by_name:
                    raise OverlayError(
                        f"{fix.name} requires {name!r}, which is not a known fix",
                        "Correct `requires` in its fix.toml, or add that fix with --patches.",
                    )
        try:
            TopologicalSorter({fix.name: fix.requires for fix in by_name.values()}).prepare()
        except CycleError as error:
            raise OverlayError(
                f"these fixes require each other: {' -> '.join(error.args[1])}",
                "Correct `requires` in one fix.toml.",
            ) from None
        series: dict[str, Fix] = {}

        def add(fix: Fix) -> None:
            if fix.name not in series:
                for name in fix.requires:
                    add(by_name[name])
                series[fix.name] = fix

        for fix in sorted(by_name.values(), key=lambda fix: (fix.upstream is None, fix.name)):
            add(fix)
        return cls(tuple(series.values()))

    @property
    def names(self) -> list[str]:
        return [fix.name for fix in self.fixes]

    def get(self, name: str) -> Fix:
        for fix in self.fixes:
            if fix.name == name:
                return fix
        import difflib

        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise OverlayError(f"unknown fix {name!r}", f"{hint}`torch-overlay list` names them all.")

    def select(self, choice: Choice) -> list[Fix]:
        """The chosen fixes, in series order."""
        for name in choice.names:
            if choice.upstream_only and not self.get(name).upstream:
                raise OverlayError(f"{name} is not an upstream fix", "Drop it or --upstream-only.")
        wanted = {self.get(name).name for name in choice.names or self.names}
        return [
            f for f in self.fixes if f.name in wanted and (f.upstream or not choice.upstream_only)
        ]

    def with_prerequisites(self, fixes: Iterable[Fix]) -> list[Fix]:
        wanted = {fix.name for fix in fixes}
        for fix in reversed(self.fixes):
            if fix.name in wanted:
                wanted.update(fix.requires)
        return [fix for fix in self.fixes if fix.name in wanted]


def load(user_folders: Sequence[Path] = ()) -> Catalog:
    """Our fixes and the user's. One of theirs with the name of one of ours replaces it."""
    fixes = []
    for folder in (PATCHES, *user_folders):
        if not folder.is_dir():
            raise OverlayError(f"{folder} is not a folder", "--patches takes a folder of fixes.")
        if (folder / "fix.toml").exists():
            found = [folder]
        else:
            inside = (path for path in sorted(folder.iterdir()) if path.name[0] not in "._")
            found = [p for p in inside if (p / "fix.toml").exists() or any(p.glob("*.patch"))]
        if not found and folder != PATCHES:
            raise OverlayError(
                f"{folder} holds no fix",
                "Each fix is a folder with a fix.toml and patch files: see docs/authoring.md.",
            )
        fixes += [_load_fix(path.resolve()) for path in found]
    return Catalog.of(fixes)


def _load_fix(folder: Path) -> Fix:
    variants = []
    for path in sorted(folder.glob("*.patch"), key=lambda p: (versions.numbers(p.name), p.name)):
        try:
            variants.append(Variant.parse(path.name.removesuffix(".patch"), _read(path)))
        except DamagedDiff as error:
            raise OverlayError(f"damaged patch {path}", str(error), _RESTORE) from None
    path = folder / "fix.toml"
    try:
        return _describe(folder, tomllib.loads(_read(path).decode("utf-8-sig")), tuple(variants))
    except UnicodeDecodeError:
        raise OverlayError(f"cannot read {path}", "It is not UTF-8 text.", _RESTORE) from None
    except ValueError as error:
        raise OverlayError(f"cannot read {path}", str(error), _RESTORE) from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise OverlayError(f"cannot read {path}", str(error.strerror), _RESTORE) from None
    if len(content) > LARGEST_FILE:
        raise OverlayError(f"{path} is over the limit of {LARGEST_FILE >> 20} MiB", "Split it.")
    if content[:2] in (b"\xff\xfe", b"\xfe\xff"):  # what PowerShell's `>` writes
        return content.decode("utf-16", errors="replace").encode()
    return content


def _describe(folder: Path, table: dict[str, Any], variants: tuple[Variant, ...]) -> Fix:
    if not re.fullmatch(r"\w[\w.-]*", folder.name):
        raise ValueError("a fix's folder is its name: use letters, digits, dots and dashes")
    if table.get("format", FORMAT) != FORMAT:
        raise ValueError(f"format {table['format']!r} needs a newer torch-overlay")
    lists = dict.fromkeys(("requires", "guards", "proof", "feature", "fixed"), list)
    optional = {"format": int, "symptom": str, "upstream": dict} | lists
    _check(table, "the file", {"summary": str}, optional)
    upstream = table.get("upstream")
    if upstream is not None:
        _check(upstream, "[upstream]", {"pr": int}, {"commit": str, "release": str})
    return Fix(
        name=folder.name,
        summary=table["summary"],
        symptom=table.get("symptom", ""),
        requires=_strings(table, "requires"),
        variants=variants,
        upstream=Upstream(**upstream) if upstream else None,
        feature=tuple(_probe(entry, "[[feature]]") for entry in table.get("feature", [])),
        fixed=tuple(_probe(entry, "[[fixed]]") for entry in table.get("fixed", [])),
        proofs=tuple(_proof(entry, folder) for entry in table.get("proof", [])),
        guards=_tests(_strings(table, "guards"), folder),
        folder=folder,
    )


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


def _regex(pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def _probe(entry: Any, where: str) -> Probe:
    _check(entry, where, {"path": str}, {"contains": str, "lacks": str})
    if not is_torch_path(entry["path"]):
        raise ValueError(f"{entry['path']!r} in {where} is outside the torch package")
    _regex(entry.get("contains"))
    _regex(entry.get("lacks"))
    return Probe(**entry)


def _proof(entry: Any, folder: Path) -> Proof:
    _check(entry, "[[proof]]", {"tests": list, "symptom": str}, {})
    _regex(entry["symptom"])
    return Proof(_tests(_strings(entry, "tests"), folder), entry["symptom"])


def _tests(patterns: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    """A test file beside fix.toml joins the suite in a folder named after the fix."""
    own = [pattern for pattern in patterns if (folder / pattern.partition("::")[0]).is_file()]
    return tuple(f"{folder.name}/{p}" if p in own else p for p in patterns)
