"""Our fixes and the user's, in the order in which they go on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import folders, withdrawn
from torch_overlay.patchset.fixes import AREA_FOLDERS, Fix
from torch_overlay.patchset.locations import PATCHES

LONGEST_CHAIN = 100  # fixes, each of which requires the next


@dataclass(frozen=True)
class Choice:
    """Which fixes a command means."""

    names: tuple[str, ...] = ()  # none stands for the safe fixes
    upstream_only: bool = False
    # The default, said aloud. It matters only where saying nothing means something else:
    # `revert` takes everything off, and `test` and a checkout's `run` put nothing on.
    safe: bool = False
    excluded: tuple[str, ...] = ()
    all: bool = False  # the opt-in fixes too


EVERY_FIX = Choice(all=True)


@dataclass(frozen=True)
class Catalog:
    fixes: tuple[Fix, ...]  # in series order: prerequisites first

    @classmethod
    def of(cls, fixes: Iterable[Fix]) -> "Catalog":
        by_name = {fix.name: fix for fix in fixes}
        for fix in by_name.values():
            for name in fix.requires:
                if name not in by_name and name in withdrawn.REASONS:
                    raise OverlayError(
                        f"{fix.name} requires {name}, which is withdrawn",
                        withdrawn.REASONS[name],
                        "Take it out of `requires` in its fix.toml.",
                    )
                if name not in by_name:
                    raise OverlayError(
                        f"{fix.name} requires {name!r}, which is not a known fix",
                        "Correct `requires` in its fix.toml, or add that fix with --patches.",
                    )
        try:
            order = [*TopologicalSorter({n: f.requires for n, f in by_name.items()}).static_order()]
        except CycleError as error:
            raise OverlayError(
                f"these fixes require each other: {' -> '.join(error.args[1])}",
                "Correct `requires` in one fix.toml.",
            ) from None
        depths: dict[str, int] = {}
        for name in order:
            depths[name] = 1 + max(map(depths.__getitem__, by_name[name].requires), default=0)
            if depths[name] > LONGEST_CHAIN:
                raise OverlayError(
                    f"the chain of `requires` under {name} is over the limit of {LONGEST_CHAIN}",
                    "Make them one fix of several patches: see docs/development/authoring.md.",
                )
        series: dict[str, Fix] = {}

        def add(fix: Fix) -> None:
            if fix.name not in series:
                for name in fix.requires:
                    add(by_name[name])
                risky = [name for name in fix.requires if not series[name].is_safe]
                if risky and fix.is_safe:
                    fix = replace(fix, changes=f"It brings {risky[0]}, which is opt-in.")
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
        if name in withdrawn.REASONS:
            raise OverlayError(
                f"{name} is withdrawn",
                withdrawn.REASONS[name],
                "Leave it out. `torch-overlay apply` takes it off a torch that has it.",
            )
        import difflib

        close = difflib.get_close_matches(name, self.names, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise OverlayError(f"unknown fix {name!r}", f"{hint}`torch-overlay list` names them all.")

    def is_withdrawn(self, name: str) -> bool:
        """A user's own fix may have taken the name."""
        return name in withdrawn.REASONS and name not in self.names

    def still_offered(self, names: Iterable[str]) -> list[Fix]:
        """For names that are to be left out or taken off, which a withdrawn one may be."""
        return [self.get(name) for name in names if not self.is_withdrawn(name)]

    def select(self, choice: Choice) -> list[Fix]:
        """The chosen fixes, in series order."""
        left_out = self.left_out(choice)
        for fix in map(self.get, choice.names):
            if choice.upstream_only and not fix.upstream:
                raise OverlayError(
                    f"{fix.name} is not an upstream fix", "Drop it or --upstream-only."
                )
            needed = (f.name for f in self.with_prerequisites([fix]) if f is not fix)
            if missing := [name for name in needed if name in choice.excluded]:
                raise OverlayError(
                    f"{fix.name} requires {missing[0]}", f"Drop it or --exclude {missing[0]}."
                )
        wanted = set(choice.names or self.names) - left_out
        if choice.upstream_only and not choice.names:
            unmerged = self.with_dependants(fix.name for fix in self.fixes if not fix.upstream)
            wanted -= {fix.name for fix in unmerged}
        return [fix for fix in self.fixes if fix.name in wanted]

    def left_out(self, choice: Choice) -> set[str]:
        """The excluded fixes and the opt-in ones not asked for, with those built on them."""
        names = [fix.name for fix in self.still_offered(choice.excluded)]
        names += [fix.name for fix in self.not_opted_into(choice)]
        return {fix.name for fix in self.with_dependants(names)}

    def not_opted_into(self, choice: Choice) -> list[Fix]:
        """The opt-in fixes that neither `--all` nor a name brings."""
        if choice.all:
            return []
        named = {fix.name for fix in self.with_prerequisites(map(self.get, choice.names))}
        return [fix for fix in self.fixes if not fix.is_safe and fix.name not in named]

    def select_to_revert(self, choice: Choice) -> list[Fix]:
        """A fix that is excluded stays, and so does what it needs."""
        staying = self.with_prerequisites(self.still_offered(choice.excluded))
        names = tuple(fix.name for fix in self.still_offered(choice.names))
        if choice.names and not names:
            return []
        chosen = self.select(replace(choice, names=names, excluded=(), all=not choice.safe))
        return [fix for fix in chosen if fix not in staying]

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
    fixes: list[Fix] = []
    for folder in (PATCHES, *user_folders):
        if not folder.is_dir():
            raise OverlayError(f"{folder} is not a folder", "--patches takes a folder of fixes.")
        found = fix_folders(folder)
        if not found and folder != PATCHES and not may_be_empty:
            raise OverlayError(
                f"{folder} holds no fix",
                "A fix is a folder of fix.toml and patches: see docs/development/authoring.md.",
            )
        if folder is PATCHES:
            fixes += map(folders.load, found)
            continue
        for fix in map(folders.load, map(Path.resolve, found)):
            folders.check_patterns(fix)
            fixes.append(fix if is_shipped(fix) else replace(fix, own=True))
    return Catalog.of(fixes)


def fix_folders(folder: Path) -> list[Path]:
    """The folder if it is a fix; else the fixes in it, and in those of its folders for an area."""
    if (folder / "fix.toml").exists():
        return [folder]
    found = []
    for path in sorted(folder.iterdir()):
        if path.name[0] in "._":
            continue
        if (path / "fix.toml").exists() or folders.patch_files(path):
            found.append(path)
        elif path.name in AREA_FOLDERS.values() and path.is_dir():
            found += fix_folders(path)
    return found


def is_shipped(fix: Fix) -> bool:
    return fix.folder is not None and PATCHES in (fix.folder.parent, fix.folder.parent.parent)
