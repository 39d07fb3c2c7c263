"""A hunk goes only into the function that it was written for."""

import subprocess

import pytest

from torch_overlay.patchset import patch_parser
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix, Probe, Variant
from torch_overlay.planning import plan
from torch_overlay.planning.plan import State

from .test_neighbours import PATH, OneFile, fix

BODY = "".join(f"        v{n} = step({n})\n" for n in range(9))
CURE = ("step(4)", "cured(4)")


def module(first, second, names=("first", "second"), classes=("A", "A")):
    text = f"class {classes[0]}:\n    def {names[0]}(self):\n{first}\n"
    text += f"\nclass {classes[1]}:\n" * (classes[0] != classes[1])
    return text + f"    def {names[1]}(self):\n{second}"


def status_of(mine, text):
    return plan.make(OneFile(text), Catalog.of([mine])).statuses[0]


def written_by(command, old, new, folder):
    """A fix from another tool's diff, whose headers name a class, or nothing."""
    for side, text in (("a", old), ("b", new)):
        (folder / side / PATH).parent.mkdir(parents=True)
        (folder / side / PATH).write_text(text)
    done = subprocess.run([*command, f"a/{PATH}", f"b/{PATH}"], cwd=folder, capture_output=True)
    (commit,) = patch_parser.parse(done.stdout)
    return Fix("mine", series=((Variant("local", *commit),),), own=True)


@pytest.mark.parametrize("edited", ["forked(4)", "forked(3)"])
@pytest.mark.parametrize("tool", ["ours", "git diff --no-index --no-prefix", "diff -u"])
@pytest.mark.parametrize(
    "shape",
    [{}, {"classes": "AB"}, {"names": ("forward", "forward"), "classes": "AB"}],
    ids=["methods", "classes", "one-name"],
)
def test_a_sibling_with_the_old_lines_is_left_alone(tmp_path, shape, tool, edited):
    base = module(BODY, "        pass\n", **shape)
    if tool == "ours":
        mine = fix("mine", CURE, base=base)
    else:
        mine = written_by(tool.split(), base, base.replace(*CURE), tmp_path)
    assert status_of(mine, "# moved\n" * 3 + base).state is State.NEEDED
    fork = BODY.replace(edited.replace("forked", "step"), edited)
    status = status_of(mine, module(fork, BODY, **shape))
    assert status.state is State.CONFLICT and "another function" in status.detail


def test_the_function_may_be_gone():
    mine = fix("mine", CURE, base=module(BODY, "        pass\n"))
    assert status_of(mine, f"class A:\n    def second(self):\n{BODY}").state is State.CONFLICT


def test_a_sibling_with_the_new_lines_is_not_the_fix():
    mine = fix("mine", CURE, base=module(BODY, "        pass\n"))
    fork = module(BODY.replace("step(4)", "forked(4)"), BODY.replace(*CURE))
    assert status_of(mine, fork).state is State.CONFLICT


def test_a_vendor_may_nest_a_function_above_the_hunk():
    helper = "        def {}():\n            pass\n"
    mine = fix("mine", CURE, base=module(helper.format("ours") + BODY, "        pass\n"))
    fork = module(helper.format("ours") + helper.format("theirs") + BODY, "        pass\n")
    assert status_of(mine, fork).state is State.NEEDED


@pytest.mark.parametrize("kept", [CURE, ("step(8)", "cured(8)")])
def test_no_probe_takes_a_part_of_the_patch_for_upstreams_cure(kept):
    base = module(BODY, "        pass\n")
    probes = (Probe(PATH, contains="cured"),)
    mine = fix("mine", CURE, ("step(8)", "cured(8)"), base=base, fixed=probes, own=True)
    assert status_of(mine, base.replace(*kept)).state is State.CONFLICT
    assert status_of(mine, base.replace("step(4)", "cured(4, 'so')")).state is State.UPSTREAM
