"""Lines that only look like a fix's are a conflict, with its commit or without."""

import pytest

from torch_overlay.planning import statements

from .test_hasty_resolutions import FILES, land, state

WRITER, FROZEN = "dcp-writer-thread-errors", "tp-frozen-params"
STYLE = "torch/distributed/tensor/parallel/style.py"
RAISE = "        if errors:\n            raise errors[0]\n"
NESTED = "            if errors:\n                raise errors[0]\n"
GRAD = "requires_grad=param.requires_grad,"
CHANGES = {
    WRITER: [
        (FILES, RAISE, f"        if os.environ.get('STRICT'):\n{NESTED}"),
        (FILES, RAISE, f"        try:\n{NESTED}        except OSError:\n            pass\n"),
        (FILES, RAISE, f"        with contextlib.suppress(OSError):\n{NESTED}"),
    ],
    FROZEN: [(STYLE, GRAD, GRAD.replace(",", " or True,"))],
}


@pytest.mark.parametrize("has_commit", [True, False])
@pytest.mark.parametrize("name", CHANGES)
def test_lines_that_are_nested_or_continued(repo, name, has_commit):
    if has_commit:
        land(repo, "--fix", name)
    else:
        repo.overlay("apply", name)
    for path, old, new in CHANGES[name]:
        whole = repo.read(path)
        assert old in whole
        repo.write(path, whole.replace(old, new, 1))
        assert state(repo, name) == "conflict", new
        repo.write(path, whole)


@pytest.mark.parametrize("has_commit", [True, False])
def test_equal_statements_in_another_layout_are_the_cure(repo, has_commit):
    if has_commit:
        land(repo, "--fix", WRITER)
    else:
        repo.overlay("apply", WRITER)
    repo.write(FILES, repo.read(FILES).replace("raise errors[0]", "raise (errors[0])  # the first"))
    assert state(repo, WRITER) == ("applied" if has_commit else "upstream")


def test_an_edit_elsewhere_in_the_function_does_not_replace_a_dropped_one(repo):
    land(repo, "--fix", WRITER)
    queue = "result_queue: queue.Queue = queue.Queue("
    text = repo.read(FILES)
    assert RAISE in text and queue in text
    repo.write(FILES, text.replace(RAISE, "").replace(queue, f"{queue}maxsize=0"))
    repo.git("commit", "-qa", "--amend", "--no-edit")
    assert state(repo, WRITER) == "conflict"


def test_a_like_statement_that_leaves_another_function_is_no_loss():
    ours, theirs = b"def ours(self):\n    x = self.x\n", b"def theirs(self):\n    x = self.x\n"
    assert not statements.lost(ours + theirs, ours, range(1, 2))
    assert not statements.lost(ours, theirs, range(1, 2))  # renamed
    assert statements.lost(ours + theirs, theirs, range(1, 2))
