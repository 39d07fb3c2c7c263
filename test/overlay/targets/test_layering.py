import pytest

from torch_overlay.planning.trees import ChangedTree, FolderTree
from torch_overlay.targets.checkout import python_layer
from torch_overlay.targets.checkout.git_trees import WorkTree
from torch_overlay.targets.checkout.repository import Repository

from ..repos import KNOBS, STOCK

DDP = "torch/nn/parallel/distributed.py"


@pytest.fixture
def lay(release_sources):
    stock = ChangedTree(FolderTree(release_sources("2.10")), {KNOBS: STOCK.encode()})

    def call(repo, committed=False):
        work = WorkTree(Repository.at(repo.root))
        return python_layer.lay(work.head if committed else work, stock)

    return call


@pytest.mark.parametrize("tagged", [False, True])
@pytest.mark.parametrize("committed", [False, True])
def test_python_is_laid_over_and_the_rest_is_named(repo, lay, tagged, committed):
    repo.commit({"c10/Same.cpp": "// as released\n"})
    if tagged:
        repo.git("tag", "v2.10.0")
    (repo.root / DDP).unlink()
    generated = {"torch/version.py": "__version__ = '2.10.0a0+git'\n"}
    others = {"torch/csrc/reducer.cpp": "//\n", "docs/page.md": "Words\n", "test/test_x.py": "\n"}
    for path, text in {KNOBS: "A = 1\r\n", "torch/new.py": "", **generated, **others}.items():
        repo.write(path, text)
    if committed:
        repo.commit({})
    layer = lay(repo, committed)
    assert layer.changes == {KNOBS: b"A = 1\n", "torch/new.py": b"", DDP: None}
    assert layer.uncovered == ["torch/csrc/reducer.cpp", *([] if tagged else ["c10/Same.cpp"])]
    assert ("git fetch --tags" in " ".join(layer.remarks)) != tagged


def test_line_ends_are_no_difference(repo, lay):
    assert lay(repo.clone("--config=core.autocrlf=true")).changes == {}
