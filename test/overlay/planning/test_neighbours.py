"""Fixes that are near each other, on a small made-up module."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_overlay.patchset import mailbox
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.planning import imports, patch_stack, plan
from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree

PATH = "torch/module.py"
STOCK = """\
import itertools
import os
from collections import deque

import torch


def first(x, a=0, b=0, c=0, d=0):
    a = step(x, 1)
    b = step(a, 2)
    c = step(b, 3)
    d = step(c, 4)
    return itertools.chain(d)


def second(x):
    return deque(os.listdir(x))
"""


@dataclass
class OneFile:
    text: str

    def read(self, path):
        return self.text.encode() if path == PATH else None


def changed(text, *edits):
    for old, new in edits:
        assert text.count(old) == 1
        text = text.replace(old, new)
    return text


def fix(name, *edits, base=STOCK, own=True, **more):
    diffs = mailbox.compare({PATH: base.encode()}, {PATH: changed(base, *edits).encode()})
    return Fix(name, series=((Variant("local", name.encode(), diffs),),), own=own, **more)


def merged(*fixes, stock=STOCK):
    """The text with the fixes on. They must go on in any order, be seen, and come off."""
    catalog, results = Catalog.of(fixes), set()
    for order in itertools.permutations(fixes):
        tree = OneFile(stock)
        for each in order:
            planned = plan.make(tree, catalog, [each])
            assert planned.statuses[-1].state is State.NEEDED, planned.statuses[-1].detail
            tree = ChangedTree(tree, planned.changes)
        assert {s.state for s in plan.make(tree, catalog).statuses} == {State.APPLIED}
        assert patch_stack.peel(tree, catalog)[0].read(PATH).decode() == stock
        results.add(tree.read(PATH).decode())
    assert len({text[text.index("def first") :] for text in results}) == 1
    return min(results)


def line(number):
    return f"    {'abcd'[number]} = step({'xabc'[number]}, {number + 1})\n"


def edit_of(kind, number, name):
    own = f"    {name}_was_here = {number}\n"
    return line(number), {"replace": own, "insert": own + line(number), "delete": ""}[kind]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    numbers=st.permutations(range(4)),
    kinds=st.lists(st.sampled_from(["replace", "insert"]), min_size=2, max_size=4),
    deletes=st.booleans(),
)
def test_changes_to_neighbouring_lines_merge(numbers, kinds, deletes):
    kinds = ["delete" if deletes else kinds[0], *kinds[1 : 2 if deletes else 3]]
    edits = [edit_of(kind, n, f"fix{n}") for kind, n in zip(kinds, numbers, strict=False)]
    fixes = [fix(f"fix{n}", edit) for n, edit in enumerate(edits)]
    assert merged(*fixes) == changed(STOCK, *edits)


def test_insertions_at_one_place_keep_to_their_own_blocks():
    anchor = "def second(x):\n"
    function = fix("z-function", (anchor, f"def between():\n    return 0\n\n\n{anchor}"))
    decorator = fix("a-decorator", (anchor, f"@torch.no_grad()\n{anchor}"))
    assert f"    return 0\n\n\n@torch.no_grad()\n{anchor}" in merged(function, decorator)


def test_two_fixes_add_to_the_end_of_the_file():
    last = "os.listdir(x))\n"
    fixes = [fix(name, (last, f"{last}\n\ndef {name}():\n    return 0\n")) for name in "ab"]
    assert merged(*fixes) == STOCK + "\n\ndef a():\n    return 0\n\n\ndef b():\n    return 0\n"


def test_imports_do_not_collide():
    statement = "from collections import deque\n"
    uses = {"ChainMap": 0, "Counter": 3}
    fixes = [
        fix(
            name,
            (statement, f"from collections import {name}, deque\n"),
            ("import os\n", "import math\nimport os\n"),
            (line(at), f"    {name}(math.pi)\n{line(at)}"),
        )
        for name, at in uses.items()
    ]
    text = merged(*fixes)
    assert text.count("import math") == 1
    assert "from collections import ChainMap, Counter, deque\n" in text


def test_an_import_that_one_fix_drops_stays_for_another():
    drops = fix("drops", ("import itertools\n", ""), ("itertools.chain(d)", "d"))
    uses = fix("uses", ("deque(os.listdir(x))", "deque(itertools.islice(os.listdir(x), 9))"))
    assert merged(drops, uses).count("import itertools\n") == 1


def test_an_import_that_a_fork_uses_stays():
    fork = changed(STOCK, ("os.listdir(x)", "itertools.count()"))
    drops = fix("drops", ("import itertools\n", ""), ("itertools.chain(d)", "d"))
    assert merged(drops, stock=fork).startswith("import itertools\n")


@pytest.mark.parametrize(
    "statement",
    [
        "from a import b\n",
        "from a import b, d  # noqa: F401\n",
        "from a import (\n    b,\n    d,  # why\n)\n",
        "from a import (b,\n               d)\n",
        "from a import *\n",
        f"from a import {'b' * 72}\n",
        '"""Words."""\n',
    ],
)
def test_an_added_import_comes_off_without_a_trace(statement):
    source, wanted = f"{statement}\nX = 1\n".encode(), imports.Binding(b"a", b"c", b"")
    added = imports.add(source, [wanted])
    compile(added, "added", "exec")
    assert imports.bindings_in(added) == imports.bindings_in(source) | {wanted}
    assert imports.drop(added, [wanted]) == source


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize(
    "edit",
    [(line(1), "    b = mine(a)\n"), (line(2), "    between = 1\n" + line(2))],
    ids=["the-same-line", "inside-what-it-replaces"],
)
def test_a_real_collision_names_the_other_fix(applied, edit):
    earlier = fix("earlier", (line(1) + line(2), "    c = both(a)\n"))
    catalog = Catalog.of([earlier, fix("innocent", (line(0), "    a = x\n")), fix("later", edit)])
    tree = OneFile(STOCK)
    tree = ChangedTree(tree, plan.make(tree, catalog, [earlier]).changes if applied else {})
    status = plan.make(tree, catalog).statuses[-1]
    assert status.state is State.CONFLICT
    assert status.detail.endswith(": earlier changes the same lines")


def test_unknown_code_in_the_context_is_still_a_conflict():
    fork = changed(STOCK, (line(1), "    b = forked(a)\n"))
    (status,) = plan.make(OneFile(fork), Catalog.of([fix("one", (line(2), ""))])).statuses
    assert status.state is State.CONFLICT and "same lines" not in status.detail


@pytest.mark.parametrize("scope", [True, False], ids=["named-function", "no-scope"])
def test_a_sibling_that_has_the_patched_lines_is_not_the_fix(scope):
    body = "".join(f"    v{n} = step({n})\n" for n in range(9))
    cured = body.replace("step(4)", "cured(4)")
    lone = f"def first(x):\n{body}"
    mine = fix("mine", ("step(4)", "cured(4)"), base=lone if scope else body)
    stock = f"def sibling(x):\n{cured}\n\n{lone}"
    if scope:
        assert merged(mine, stock=stock).count("cured") == 2
    (status,) = (planned := plan.make(OneFile(stock), Catalog.of([mine]))).statuses
    assert status.state is State.NEEDED and planned.changes[PATH].count(b"cured") == 2


def test_a_users_fix_with_no_probe_can_come_out_as_upstream():
    mine = fix("mine", (line(1), "    # Ours\n    b = cured(a, 'x')\n"))
    theirs = changed(STOCK, (line(1), '    b = cured(\n        a,\n        "x",\n    )\n'))
    assert plan.make(OneFile(theirs), Catalog.of([mine])).statuses[0].state is State.UPSTREAM
