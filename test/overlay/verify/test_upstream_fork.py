"""Our later fixes on a fork that took upstream's own dataclass commit, which 2.12 has."""

import ast
import re

import pytest

from devtools.matrix import source_check
from torch_overlay.patchset import catalog
from torch_overlay.planning import plan
from torch_overlay.planning.trees import ChangedTree, FolderTree

COMMON = "torch/distributed/fsdp/_common_utils.py"
GROUP = "torch/distributed/fsdp/_fully_shard/_fsdp_param_group.py"
STATE = "torch/distributed/fsdp/_fully_shard/_fsdp_state.py"
IMPORT = "from torch.distributed.fsdp._common_utils import "


def function(text, name):
    (node,) = (n for n in ast.walk(ast.parse(text)) if getattr(n, "name", "") == name)
    return ast.get_source_segment(text, node)


def upstreams_commit(old, new, keeps_imports=False):
    """The files of `old` with the parts of the step to 2.12 that concern dataclasses."""
    added = (new / COMMON).read_text()
    start, end = added.index("_MAX_TRAVERSE_DEPTH ="), added.index("FSDP_WRAPPED_MODULE =")
    common = (old / COMMON).read_text()
    common = common.replace("FSDP_WRAPPED_MODULE =", added[start:end] + "FSDP_WRAPPED_MODULE =", 1)
    common = common.replace("import logging\n", "import dataclasses\nimport logging\n")
    files = {COMMON: common.replace("Generator, Iterable\n", "Generator, Iterable, Iterator\n")}
    for path, name, imported in (
        (GROUP, "_register_post_backward_hook", "collect_grad_tensors, replace_grad_tensors"),
        (STATE, "_register_pre_backward_hook", "collect_grad_tensors"),
    ):
        text = (old / path).read_text()
        text = text.replace(function(text, name), function((new / path).read_text(), name))
        kept = r"\g<0>" * keeps_imports
        files[path] = re.sub(
            "from torch.utils._pytree import .*\n", f"{IMPORT}{imported}\n{kept}", text
        )
    return files


@pytest.mark.parametrize("keeps_imports", [False, True])
@pytest.mark.parametrize("release", ["2.10", "2.11"])
def test_every_fix_fits(release_sources, release, keeps_imports):
    files = upstreams_commit(release_sources(release), release_sources("2.12"), keeps_imports)
    stock = FolderTree(release_sources(release))
    fork = ChangedTree(stock, {path: text.encode() for path, text in files.items()})
    planned = plan.make(fork, catalog.load())
    states = {s.fix.name: s.state.value for s in planned.statuses}
    on_stock = {s.fix.name: s.state.value for s in plan.make(stock, catalog.load()).statuses}
    assert states == on_stock | {"fsdp2-dataclass": "upstream"}
    assert b"get_fields" in planned.changes[COMMON]
    assert list(source_check.once_applied(release, fork, catalog.load(), planned)) == []


def test_the_fsdp2_container_fixes_are_proven(repo, release_sources, torch_python):
    repo.commit(upstreams_commit(release_sources("2.10"), release_sources("2.12")))
    fixes = [name for name in catalog.load().names if name.startswith("fsdp2-container")]
    done = repo.overlay("verify", *fixes, "--quick", "--python", torch_python, "--json")
    assert [fix["verdict"] for fix in done.json["fixes"]] == ["proven"] * 4
