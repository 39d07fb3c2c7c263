"""A vendor's line away from our hunks may still share a variable with them."""

import pytest

from torch_overlay.planning.plan import State
from torch_overlay.planning.trees import ChangedTree, FolderTree

from .mutations import Case

CLIP = "fsdp1-clip-mixed-dtypes", b"    return grad_norm.to(device=device)\n"
THREADS = "dcp-writer-thread-errors", b"            threads.append(t)\n"
BEFORE_RETURN = "dcp-writer-thread-errors", b"            fut.set_result(res)\n"
METADATA = "dcp-returned-metadata", b"        for wr_list in results:\n"


@pytest.mark.parametrize(
    ("fix", "anchor", "line", "culprit"),
    [
        (*CLIP, b"    log(grad_dtypes)\n", "grad_dtypes"),
        (*CLIP, b"    grad_dtypes = sorted(grad_dtypes)\n", "grad_dtypes"),
        (*CLIP, b"    grad_dtypes = None\n", ""),
        (*CLIP, b"    log(injected_by_the_vendor)\n", ""),
        (*THREADS, b"            errors = self.fs.errors()\n", "errors"),
        (*THREADS, b"            log([errors for errors in self.fs.logs])\n", ""),
        (*BEFORE_RETURN, b"            errors = self.fs.errors()\n", ""),
        (*METADATA, b"        returned = len(results)\n", "returned"),
    ],
)
def test_a_vendors_line_that_names_a_local(release_sources, fix, anchor, line, culprit):
    case = Case(FolderTree(release_sources("2.10.0")), fix)
    (path,) = case.steps[-1].after
    for tree, harmless in ((case.stock, State.NEEDED), (case.patched, State.APPLIED)):
        text = tree.read(path)
        assert anchor in text
        status = case.status(ChangedTree(tree, {path: text.replace(anchor, line + anchor, 1)}))
        assert status.state is (State.CONFLICT if culprit else harmless)
        assert not culprit or f"`{culprit}`" in status.detail
