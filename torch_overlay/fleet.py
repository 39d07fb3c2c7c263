"""For a running job: which fixes it has, whether all ranks agree, and a demand for some.

The answers come from torch's code as this process has it, so they hold however a fix got there.
They are those of `status`, from the same function.
"""

import hashlib
import inspect
import os
import shlex
import socket
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog as catalogs
from torch_overlay.patchset.catalog import EVERY_FIX, Catalog, Choice
from torch_overlay.planning.plan import State, Status
from torch_overlay.planning.trees import ChangedTree
from torch_overlay.targets.install import installed, transaction
from torch_overlay.targets.install.installed import Installed
from torch_overlay.targets.interpreter import Interpreter
from torch_overlay.targets.view import views

__all__ = ["FleetError", "check_ranks", "fixes", "require"]

Folders = Iterable[str | os.PathLike[str]]

_MOST_NAMED = 5


class FleetError(RuntimeError):
    """The job does not run on the torch that it should."""


def fixes(*, patches: Folders = ()) -> dict[str, str]:
    """The state of each fix in this process, as `status` names it. `patches` are your own."""
    return _states(*_look(patches))


def require(*names: str, patches: Folders = ()) -> None:
    """Raises unless this process is free of the named fixes' faults; by default, of all safe ones.

    That is so if a fix is applied, if upstream has it, or if this torch lacks the code it is for.
    It also raises if any fix, named or not, is there in a revision that was replaced or withdrawn.
    """
    folders = list(patches)
    catalog, tree = _look(folders)
    install = _install()
    statuses = _statuses(install, catalog, Choice(names), tree)
    if wanting := [status for status in statuses if status.is_wanting]:
        options = ["--python", sys.executable]
        options += [word for folder in folders for word in ("--patches", os.fspath(folder))]
        torch = f"torch {sys.modules['torch'].__version__} on {socket.gethostname()}"
        complaint, command = _complaint(wanting, install.reinstalled, bool(tree.changes))
        if command == "run":
            options += [*(word for name in names for word in ("--fix", name)), "--", "CMD"]
        else:
            options += names
        advice = shlex.join(["torch-overlay", command, *options])
        raise FleetError(f"{torch} {complaint} Run `{advice}`.")


def check_ranks(group: Any = None, *, patches: Folders = ()) -> None:
    """Raises on every rank unless all have the same torch and fixes. This is a collective."""
    import torch.distributed as dist

    if not dist.is_available() or not dist.is_initialized():
        raise FleetError("check_ranks needs a process group. Call init_process_group first.")
    try:
        own = _facts(*_look(patches))
    except (FleetError, OSError) as error:  # raising here would leave the others waiting
        own = {"error": str(error)}
    gathered: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, (dist.get_rank(), socket.gethostname(), own), group)
    if lines := list(_disagreements(gathered)):
        advice = "Run `torch-overlay status` on those nodes."
        raise FleetError("\n  ".join(["the ranks do not run the same torch", *lines, advice]))


def _complaint(wanting: Sequence[Status], reinstalled: bool, viewed: bool) -> tuple[str, str]:
    """What is wrong with the torch, and the command that mends it or tells more."""
    if outdated := [status for status in wanting if status.outdated]:
        complaint = f"has fixes that were since revised or withdrawn: {_listed(outdated)}."
        if any(status.immovable for status in outdated):
            return f"{complaint} They came without a journal, so reinstall torch first.", "apply"
        return complaint, "apply"
    if conflicts := [status for status in wanting if status.state is State.CONFLICT]:
        return f"lacks {_listed(wanting)}. In conflict: {conflicts[0].detail}.", "status"
    if viewed:
        return f"lacks {_listed(wanting)}. This job's view was made with other fixes.", "run"
    if reinstalled:
        return f"lacks {_listed(wanting)}. It was reinstalled since `apply`.", "apply"
    return f"lacks {_listed(wanting)}. It may have been reinstalled, or never patched.", "apply"


def _listed(statuses: Sequence[Status]) -> str:
    names = ", ".join(status.fix.name for status in statuses[:_MOST_NAMED])
    more = len(statuses) - _MOST_NAMED
    return f"{names} and {more} more" if more > 0 else names


def _look(patches: Folders) -> tuple[Catalog, ChangedTree]:
    try:
        catalog = catalogs.load([Path(folder) for folder in patches])
    except OverlayError as error:
        raise FleetError(str(error)) from None
    tree = views.in_this_process(_root())
    for path in sorted(_paths(catalog)):
        module = sys.modules.get(path[:-3].replace("/__init__", "").replace("/", "."))
        if module and path.endswith(".py") and not _was_made_from(module, tree.read(path) or b""):
            raise FleetError(f"{path} has changed since this process imported it. Restart the job.")
    return catalog, tree


def _root() -> Path:
    import torch

    return Path(torch.__path__[0]).resolve().parent


def _paths(catalog: Catalog) -> set[str]:
    return {path for fix in catalog.fixes for path in fix.paths}


def _states(catalog: Catalog, tree: ChangedTree) -> dict[str, str]:
    statuses = _statuses(_install(), catalog, EVERY_FIX, tree)
    return {status.fix.name: status.state.value for status in statuses}


def _install() -> Installed:
    """Without a lock, which a thousand ranks should not ask a shared disk for."""
    if transaction.is_changing_files(_root()):
        raise FleetError(
            f"an `apply` or `revert` is under way in {_root()}, or was cut off. "
            f"Run `torch-overlay status --python {sys.executable}`, which settles it."
        )
    try:
        return installed.as_it_is(Interpreter(Path(sys.executable), _root()))
    except (OverlayError, OSError) as error:
        raise FleetError(str(error)) from None


def _statuses(
    install: Installed, catalog: Catalog, choice: Choice, tree: ChangedTree
) -> Sequence[Status]:
    try:
        return install.statuses(catalog, choice, tree)
    except OverlayError as error:
        raise FleetError(str(error)) from None


def _was_made_from(module: ModuleType, source: bytes) -> bool:
    """Whether the module's functions are those of the source, and stand on the same lines."""
    name = module.__file__ or ""
    known = set(map(_outline, _within(compile(source, name, "exec", dont_inherit=True))))
    classes = [each for each in vars(module).values() if issubclass(type(each), type)]
    members = (each for owner in (module, *classes) for each in vars(owner).values())
    functions = (inspect.unwrap(each) for each in members if type(each) is FunctionType)
    codes = (each.__code__ for each in functions if type(each) is FunctionType)
    return all(_outline(code) in known for code in codes if code.co_filename == name)


def _outline(code: CodeType) -> tuple[object, ...]:
    return code.co_firstlineno, code.co_names, code.co_varnames, len(code.co_code)


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def _facts(catalog: Catalog, tree: ChangedTree) -> dict[str, str]:
    files = repr([tree.read(path) for path in sorted(_paths(catalog))])
    return {
        "torch": str(sys.modules["torch"].__version__),
        **_states(catalog, tree),
        "the code of FSDP and DDP": hashlib.sha256(files.encode()).hexdigest()[:12],
    }


def _disagreements(gathered: list[tuple[int, str, dict[str, str]]]) -> Iterator[str]:
    """Against the most common torch or, in a tie, the one that lacks the fewest fixes."""
    counts = Counter(tuple(facts.items()) for _, _, facts in gathered)
    sound = [facts for facts in counts if "error" not in dict(facts)]
    usual = dict(
        max(sound, key=lambda each: (counts[each], -str(each).count("needed")), default=())
    )
    for facts in map(dict, counts):
        if facts == usual:
            continue
        odd = [(rank, host) for rank, host, theirs in gathered if theirs == facts]
        ranks = ", ".join(str(rank) for rank, _ in odd)
        hosts = ", ".join(dict.fromkeys(host for _, host in odd))
        other = [
            f"{key} is {facts.get(key, 'unknown')}, not {usual.get(key, 'unknown')}"
            for key in facts | usual
            if facts.get(key) != usual.get(key)
        ]
        more = f"; and {len(other) - 3} more" * (len(other) > 3)
        what = facts.get("error") or "; ".join(other[:3]) + more
        yield f"rank{'s' * (len(odd) > 1)} {ranks} on {hosts}: {what}"
