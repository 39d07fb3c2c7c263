"""Every shipped patch, committed whole or with one edit left out."""

from difflib import SequenceMatcher

import pytest

from devtools.matrix import source_check
from torch_overlay.patchset import catalog
from torch_overlay.planning import code, imports, plan
from torch_overlay.targets.checkout import dropped_edits


def with_one_edit_less(old, new):
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        partial = b"".join([*after[:new_start], *before[start:end], *after[new_end:]])
        if tag == "equal" or code.syntax_error(partial):
            continue
        is_import = imports.bindings_in(partial) != imports.bindings_in(new)
        if not is_import and code.squeezed(partial) != code.squeezed(new):
            yield new_start + 1, partial


@pytest.mark.parametrize("release", ["2.10.0", "2.14.1"])
def test_a_dropped_edit_is_noticed_and_a_whole_patch_passes(release):
    mistaken, count = [], 0
    for step in plan.make(source_check.stock(release), catalog.load()).steps:
        for diff in (diff for diff in step.variant.diffs if not diff.creates):
            old, new = step.before[diff.path], step.after[diff.path]
            if list(dropped_edits.find(diff, old, new, new)):
                mistaken.append((step.fix.name, diff.path, "whole"))
            for line, partial in with_one_edit_less(old, new):
                count += 1
                if not list(dropped_edits.find(diff, old, partial, partial)):
                    mistaken.append((step.fix.name, diff.path, line))
    assert count > 100 and mistaken == []
