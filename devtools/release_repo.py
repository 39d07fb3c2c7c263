"""Builds a git repository whose release branches hold real release sources."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from torch_overlay.authoring import sources
from torch_overlay.patchset import catalog, released, versions
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning import modules, needs
from torch_overlay.system.git import Git

IDENTITY = {"user.name": "Release Engineer", "user.email": "engineer@example.invalid"}


def catalog_paths() -> set[str]:
    """Every file that the planner may read."""
    fixes = catalog.load().fixes
    probed = {path for fix in fixes for path in fix.probed_paths}
    patched = {path for fix in fixes for path in fix.paths}
    once_patched = {path for fix in released.FIXES.values() for path in fix["paths"].split()}
    return {"torch/__init__.py", *probed, *patched, *once_patched, *_imported(fixes)}


def _imported(fixes: Sequence[Fix]) -> Iterator[str]:
    variants = (variant for fix in fixes for patch in fix.series for variant in patch)
    for diff in (diff for variant in variants for diff in variant.diffs):
        for module, name in needs.imported_by(diff):
            yield from modules.files_of(module)
            yield from modules.files_of(f"{module}/{name}") if name else ()


def files_of(release: str, paths: set[str] | None = None) -> dict[str, bytes]:
    """As in PyTorch's own repository: with version.txt, and without torch/version.py."""
    root = sources.fetch(versions.resolve(release))
    found = root.rglob("*.py") if paths is None else (root / path for path in paths)
    files = {f.relative_to(root).as_posix(): f.read_bytes() for f in sorted(found) if f.is_file()}
    files.pop("torch/version.py", None)
    return files | {"version.txt": f"{versions.minor(release)}.0a0\n".encode()}


def build(
    folder: Path, branches: Mapping[str, Mapping[str, bytes]], *, in_line: bool = False
) -> None:
    """One commit a branch. The first branch is checked out.

    With `in_line`, each commit is a child of the one before, so that the branches can be merged.
    """
    folder.mkdir(parents=True)
    git = Git(folder)
    git.run("init", "-q", f"--initial-branch={next(iter(branches))}")
    for key, value in IDENTITY.items():
        git.run("config", key, value)
    git.run("fast-import", "--quiet", "--depth=0", stdin=b"".join(_stream(branches, in_line)))
    git.run("reset", "-q", "--hard")


def build_releases(
    folder: Path, names: Sequence[str], paths: set[str] | None = None, *, in_line: bool = False
) -> None:
    build(folder, {f"release/{name}": files_of(name, paths) for name in names}, in_line=in_line)


def _stream(branches: Mapping[str, Mapping[str, bytes]], in_line: bool) -> Iterator[bytes]:
    person = "{} <{}>".format(*IDENTITY.values())
    for number, (branch, files) in enumerate(branches.items(), 1):
        yield f"commit refs/heads/{branch}\nmark :{number}\n".encode()
        yield f"committer {person} 1700000000 +0000\ndata 8\nSources\n".encode()
        if in_line and number > 1:
            yield b"from :%d\ndeleteall\n" % (number - 1)
        for path, content in files.items():
            yield b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content)
