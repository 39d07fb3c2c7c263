"""Lays a checkout's Python over an installed torch, and names what that cannot cover."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import mailbox, versions
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.planning.trees import ChangedTree, Tree, version_of
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import history
from torch_overlay.targets.checkout.git_trees import CommitTree, WorkTree, read_any
from torch_overlay.targets.install.installed import reading
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.target import Layer, Subject

# A build writes these, and they describe its own binaries.
_GENERATED = re.compile(r"torch/(version\.py|_rocm_init\.py|testing/_internal/generated/.*)")
_NATIVE = re.compile(r".*(\.(c|cc|cpp|cxx|cu|cuh|h|hpp|hip|m|mm|metal|cmake)|CMakeLists\.txt)")
_BUILD_INPUT = re.compile(r"(aten|c10|caffe2|cmake|third_party|tools|torch|torchgen)/.*|setup\.py")
_NO_EFFECT = re.compile(r"(test|docs|benchmarks|\.[^/]*)(/.*)?|.*\.(md|rst|pyi|pyi\.in|pyc)")
_SHOWN = 10

Source = CommitTree | WorkTree


@contextmanager
def under_test(
    source: Source,
    torch: Interpreter,
    catalog: Catalog,
    chosen: Sequence[Fix],
    allow_mismatch: bool = False,
) -> Iterator[Subject]:
    _require_release(source, torch.version, allow_mismatch)
    statuses = history.plan_for(source, catalog, chosen).statuses
    adapted = history.with_adaptations(source, catalog)
    with reading(torch) as installed:
        stock = installed.bare(catalog)
        layer = lay(source, stock, allow_mismatch=allow_mismatch)
        actual = ChangedTree(torch.tree, {**stock.changes, **layer.changes})
        yield Subject(torch, adapted, actual, stock, statuses, layer)


def is_within(reach: int, source: Tree, installed: str) -> bool:
    """Of so many minor releases. A branch says 2.10.0a0 all its life, so no more is compared."""
    ours, theirs = (
        versions.numbers(versions.minor(v) or "") for v in (version_of(source), installed)
    )
    return bool(ours and theirs) and ours[0] == theirs[0] and abs(ours[1] - theirs[1]) <= reach


def _require_release(source: Tree, installed: str, allow_mismatch: bool) -> None:
    version = version_of(source)
    if not versions.minor(version):
        raise OverlayError(
            "cannot tell the checkout's release",
            "It needs a version.txt or a torch/version.py, as PyTorch has.",
        )
    if not is_within(int(allow_mismatch), source, installed):
        raise OverlayError(
            f"mismatched release: the checkout is torch {version}, the install {installed}",
            f"Name an interpreter that has torch {versions.minor(version)} with --python. "
            "--allow-mismatch takes the release before or after it, and no other.",
        )


def lay(source: Source, stock: ChangedTree, *, allow_mismatch: bool = False) -> Layer:
    installed = version_of(stock)
    _require_release(source, installed, allow_mismatch)
    files = _files(source)
    changes: dict[str, bytes | None] = {}
    for path in filter(_is_module, files):
        content = _difference(source, stock, path)
        if content is not None:
            changes[path] = content
    base = _commit_of_build(_head(source).git, stock)
    if base:
        touched = _changed_since(source, base)
        suspects = [path for path in touched if not _is_module(path) and path != "version.txt"]
    else:
        touched = _changed_lately(source)
        suspects = _unmatched_build_inputs(source, stock, files, first=touched)
    # Any other module that only the install has may come from its build, and stays.
    for path in filter(_is_module, touched):
        if source.read(path) is None and stock.read(path) is not None:
            changes[path] = None
    uncovered = list(filter(_needs_a_build, suspects))
    remarks = _remarks(len(changes), uncovered, base)
    if not is_within(0, source, installed):
        mismatch = f"the checkout is torch {version_of(source)}, and the install {installed}"
        remarks.insert(0, f"Mismatched release, as allowed: {mismatch}. A build may differ.")
    return Layer(changes, uncovered, remarks, files, partial(read_any, source))


def _unmatched_build_inputs(
    source: Source, stock: Tree, files: list[str], first: list[str]
) -> list[str]:
    """What a build reads, and the install does not ship alike. Those in `first` lead."""
    order = {path: number for number, path in enumerate(first)}
    unmatched = []
    for path in sorted(files, key=lambda path: order.get(path, len(order))):
        is_input = _NATIVE.fullmatch(path) or _BUILD_INPUT.fullmatch(path)
        if is_input and not _is_module(path) and not _is_shipped_alike(source, stock, path):
            unmatched.append(path)
    return unmatched


def _needs_a_build(path: str) -> bool:
    return not _NO_EFFECT.fullmatch(path) and not _GENERATED.fullmatch(path)


def _remarks(count: int, uncovered: list[str], compared_with: str | None) -> list[str]:
    lines = [f"{count} Python file(s) of the checkout are laid over the install."]
    if uncovered:
        more = len(uncovered) - _SHOWN
        listed = ", ".join(uncovered[:_SHOWN]) + (f" and {more} more" if more > 0 else "")
        lines.append(f"Not covered, as C++ and other files need a build: {listed}.")
    if uncovered and not compared_with:
        lines.append(
            "The repository has neither the install's commit nor its release tag, "
            "so these are all the files that may differ. `git fetch --tags` narrows them down."
        )
    return lines


def _is_module(path: str) -> bool:
    in_package = path.startswith("torch/") and not path.startswith(("torch/csrc/", "torch/lib/"))
    return in_package and path.endswith(".py") and not _GENERATED.fullmatch(path)


def _is_shipped_alike(source: Source, stock: Tree, path: str) -> bool:
    return stock.read(path) is not None and _difference(source, stock, path) is None


def _difference(source: Source, stock: Tree, path: str) -> bytes | None:
    """The checkout's content, where it is not the install's."""
    installed = stock.read(path)
    # By id, which spares a partial clone from fetching every file.
    if isinstance(source, CommitTree) and source.ids.get(path) == mailbox.blob_id(installed):
        return None
    content = source.read(path)
    if content is None:
        return None
    content = content.replace(b"\r\n", b"\n")
    if installed is not None and content == installed.replace(b"\r\n", b"\n"):
        return None
    return content


def _head(source: Source) -> CommitTree:
    return source.head if isinstance(source, WorkTree) else source


def _files(source: Source) -> list[str]:
    if isinstance(source, CommitTree):
        return source.git.fields("ls-tree", "-rz", "--name-only", source.commit)
    return list(dict.fromkeys(source.head.git.fields("ls-files", "-z") + _untracked(source)))


def _untracked(source: WorkTree) -> list[str]:
    return source.head.git.fields("ls-files", "-z", "--others", "--exclude-standard")


def _commit_of_build(git: Git, stock: Tree) -> str | None:
    about = (stock.read("torch/version.py") or b"").decode(errors="replace")
    names = re.findall(r"""^git_version\b.*['"]([0-9a-f]{7,40})['"]""", about, re.M)
    names.append("refs/tags/v" + ".".join(map(str, versions.numbers(version_of(stock)))))
    offline = Git(git.folder, {"GIT_NO_LAZY_FETCH": "1"})
    found = (offline.answer("rev-parse", "-q", "--verify", f"{name}^{{commit}}") for name in names)
    return next(filter(None, found), None)


def _changed_since(source: Source, base: str) -> list[str]:
    diff = ("diff", "-z", "--name-only", "--no-renames", base)
    if isinstance(source, CommitTree):
        return source.git.fields(*diff, source.commit, "--")
    git = Git(source.repository.root, {"GIT_OPTIONAL_LOCKS": "0"})
    return git.fields(*diff, "--") + _untracked(source)


def _changed_lately(source: Source) -> list[str]:
    """Newest first. With no base to compare with, the branch's last commits stand in for one."""
    head = _head(source)
    log = ("log", "-z", "-50", "--first-parent", "--min-parents=1", "--no-show-signature")
    committed = head.git.fields(*log, "--format=", "--name-only", "--no-renames", head.commit, "--")
    return list(dict.fromkeys(_changed_since(source, head.commit) + committed))
