"""A rebase onto a vendor's change takes the vendor's side at one edit, and keeps the message."""

import difflib
import keyword
import random
import re

import pytest

from torch_overlay.patchset import commit_messages
from torch_overlay.planning import code, imports
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import FolderTree, RememberedTree
from torch_overlay.system.git import Git
from torch_overlay.targets.checkout import history
from torch_overlay.targets.checkout.git_trees import CommitTree

from ..planning.mutations import CATALOG, Case

# Every edit of these is tried. They make one edit twice, only remove lines, or have a variant
# that is a part of another or names other functions.
DELICATE = {
    "2.10": "all-gather-extension-padding container-casts dcp-offloaded-extra-key dcp-plan-cache "
    "ddp-quantization-hooks fsdp1-clip-mixed-dtypes fsdp2-frozen-dtypes fsdp2-tied-weights "
    "tp-frozen-params",
    "2.5": "dcp-non-strict-load tp-frozen-params",
}


def renamed(line):
    words = re.findall(rb"\b[A-Za-z_]\w{3,}", code.only(line))
    names = [word for word in words if not keyword.iskeyword(word.decode())]
    return line.replace(names[-1], names[-1] + b"_v") if names else line


def nearest_code(rows, numbers):
    return next((n for n in numbers if code.only(rows[n]).strip()), None)


def resolutions(step):
    """Each file with a vendor's change at one edit, and then with the patch's other edits."""
    for path, old in step.before.items():
        if old is None or not path.endswith(".py"):
            continue
        rows, new = old.splitlines(True), step.after[path].splitlines(True)
        for _, i, j, k, m in difflib.SequenceMatcher(None, rows, new).get_opcodes():
            without = b"".join([*new[:k], *rows[i:j], *new[m:]])
            if code.meaning(without) in ("", code.meaning(step.after[path])):
                continue
            if imports.bindings_in(without) != imports.bindings_in(step.after[path]):
                continue
            places = (range(i - 1, -1, -1), range(i, j), range(j, len(rows)))
            for number in (nearest_code(rows, numbers) for numbers in places):
                if number is None or renamed(rows[number]) == rows[number]:
                    continue
                base, rebased = list(rows), without.splitlines(True)
                if rebased[k + number - i : k + number - i + 1] == [rows[number]]:
                    base[number] = rebased[k + number - i] = renamed(rows[number])
                    if code.meaning(b"".join(rebased)):
                        yield path, number + 1, b"".join(base), b"".join(rebased)


def commit(repo, changes, message):
    for path, content in changes.items():
        repo.write(path, content.decode())
    repo.git("update-index", "--add", "--", *changes)
    repo.git("commit", "-q", "--allow-empty", "-m", message)


def message_of(step):
    return commit_messages.compose(step.fix, step.index, step.variant)


def states_after(repo, case, tried):
    """The fix's state after each resolution, by the place of the vendor's change."""
    *earlier, last = case.planned.steps
    for step in earlier:
        commit(repo, step.after, message_of(step))
    start, states = repo.git("rev-parse", "HEAD"), {}
    for path, number, base, rebased in tried:
        repo.git("reset", "-q", "--hard", start)
        commit(repo, {path: base}, "A vendor's change")
        commit(repo, {**last.after, path: rebased}, message_of(last))
        tree = CommitTree(Git(repo.root), repo.git("rev-parse", "HEAD"))
        states[path, number] = history.plan_for(tree, case.catalog, [last.fix]).statuses[-1].state
    return states


def assert_all_red(states):
    assert states
    assert [at for at, state in states.items() if state not in (State.CONFLICT, State.NEEDED)] == []


@pytest.mark.parametrize(
    ("release", "name"), [(r, name) for r, names in DELICATE.items() for name in names.split()]
)
def test_a_delicate_fix_is_not_there_without_any_one_edit(repo, release_sources, release, name):
    repo.git("switch", "-q", f"release/{release}")
    case = Case(RememberedTree(FolderTree(release_sources(release))), name)
    assert_all_red(states_after(repo, case, resolutions(case.steps[-1])))


def test_other_fixes_are_not_there_without_one_of_their_edits(repo, release_sources):
    stock, start = RememberedTree(FolderTree(release_sources("2.10"))), repo.git("rev-parse", "@")
    states = {}
    for name in random.Random(0).sample(CATALOG().names, 30):
        case = Case(stock, name)
        if case.steps and (possible := list(resolutions(case.steps[-1]))):
            repo.git("reset", "-q", "--hard", start)
            (states[name],) = states_after(
                repo, case, [random.Random(name).choice(possible)]
            ).values()
    assert_all_red(states)
