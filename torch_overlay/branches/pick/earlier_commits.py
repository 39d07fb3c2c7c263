"""The earlier commits that a change is built on, and that a branch lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from torch_overlay.authoring import file_merges
from torch_overlay.branches.undefined import Lack
from torch_overlay.planning import modules
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import lost_names
from torch_overlay.targets.checkout.git_trees import WholeTree

_MOST = 48  # earlier commits of the files in question


@dataclass(frozen=True)
class Search:
    git: Git
    head: str  # of the branch
    origin: str  # the change's commit, in the history that it comes from
    parent: str
    moved: Mapping[str, str]  # where the branch has the change's files

    def curing_conflicts(self, conflicts: Sequence[str]) -> list[str]:
        """A few commits, oldest first, after which the change merges into those files."""
        paths = list(map(self._upstream_path, conflicts))
        candidates = self._touching(paths)[::-1]
        for count in (1, 2, 4, 12, _MOST):
            needed = candidates[-count:]
            if self._merges_after(needed, paths):
                break
        else:
            return []  # the branch's own changes are in the way
        for commit in list(needed):
            without = [other for other in needed if other != commit]
            if self._merges_after(without, paths):
                needed = without
        return needed

    def supplying(self, lacks: Sequence[Lack]) -> list[str]:
        """The commits, oldest first, that brought each module or name, or ended a use of one."""
        found = set()
        for lack in lacks:
            paths = list(map(self._upstream_path, lack.homes))
            for commit in self._touching(paths):
                has, had = (self._cures(side, paths, lack) for side in (commit, f"{commit}^"))
                if has and not had:
                    found.add(commit)
                    break
        every = [self._upstream_path(path) for lack in lacks for path in lack.homes]
        return [commit for commit in self._touching(every, None)[::-1] if commit in found]

    def _upstream_path(self, path: str) -> str:
        return next((old for old, new in self.moved.items() if new == path), path)

    def _touching(self, paths: Sequence[str], most: int | None = _MOST) -> list[str]:
        """Newest first."""
        options = ("--no-merges", "--min-parents=1", "--topo-order", f"--max-count={most or -1}")
        since = f"{self.head}..{self.parent}"
        return self.git.text("rev-list", *options, since, "--", *paths).split() if paths else []

    def _read(self, commit: str, path: str) -> bytes | None:
        return WholeTree(self.git, commit).read(path)

    def _cures(self, commit: str, paths: Sequence[str], lack: Lack) -> bool:
        if not lack.taken_from:
            return self._has(commit, paths, lack.name)
        source = self._read(commit, paths[0])
        return lack.name not in lost_names.used_of(lack.taken_from, paths[0], source)

    def _has(self, commit: str, paths: Sequence[str], name: str) -> bool:
        contents = (self._read(commit, path) for path in paths)
        return any(text is not None and modules.binds(text, name) for text in contents)

    def _merges_after(self, earlier: Sequence[str], paths: Sequence[str]) -> bool:
        for path in paths:
            ours = self._read(self.head, self.moved.get(path, path))
            for commit in earlier:  # one that conflicts is passed over
                ours = _merged(self._read(f"{commit}^", path), ours, self._read(commit, path))[0]
            if not _merged(self._read(self.parent, path), ours, self._read(self.origin, path))[1]:
                return False
        return True


@lru_cache(maxsize=1024)
def _merged(
    base: bytes | None, ours: bytes | None, theirs: bytes | None
) -> tuple[bytes | None, bool]:
    """The result and whether it is clean. After a conflict, the file is as it was."""
    if ours == base or theirs in (base, ours):
        return theirs if ours == base else ours, True
    if base is None or ours is None or theirs is None or b"\0" in base + ours + theirs:
        return ours, False
    content, is_clean = file_merges.by_git(base, ours, theirs)
    return content if is_clean else ours, is_clean
