"""Our fixes and the user's, in the order in which they go on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import folders
from torch_overlay.patchset.fixes import Fix

_PACKAGE = Path(__file__).resolve().parents[1]


def _shipped(in_wheel: str, in_checkout: str) -> Path:
    return _PACKAGE / in_wheel if (_PACKAGE / in_wheel).is_dir() else _PACKAGE.parent / in_checkout


PATCHES = _shipped("patches", "patches")
SUITE = _shipped("suite", "test/distributed")
IS_INSTALLED = PATCHES.parent == _PACKAGE  # and not run from a clone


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

    def with_dependants(self, names: Iterable[str]) -> list[Fix]:
        found = set(names)
        for fix in self.fixes:
            if found.intersection(fix.requires):
                found.add(fix.name)
        return [fix for fix in self.fixes if fix.name in found]


def load(user_folders: Sequence[Path] = (), *, may_be_empty: bool = False) -> Catalog:
    """Our fixes and the user's. One of theirs with the name of one of ours replaces it."""
    fixes = []
    for folder in (PATCHES, *user_folders):
        if not folder.is_dir():
            raise OverlayError(f"{folder} is not a folder", "--patches takes a folder of fixes.")
        if (folder / "fix.toml").exists():
            found = [folder]
        else:
            inside = (path for path in sorted(folder.iterdir()) if path.name[0] not in "._")
            found = [p for p in inside if (p / "fix.toml").exists() or folders.patch_files(p)]
        if not found and folder != PATCHES and not may_be_empty:
            raise OverlayError(
                f"{folder} holds no fix",
                "Each fix is a folder with a fix.toml and patch files: see docs/authoring.md.",
            )
        for fix in map(folders.load, map(Path.resolve, found)):
            if folder is not PATCHES:
                folders.check_patterns(fix)
            fixes.append(fix)
    return Catalog.of(fixes)
