"""A commit keeps its message through a rebase, a squash or an edit. Only its lines may vouch."""

import pytest

from torch_overlay.patchset.commit_messages import RESOLVED
from torch_overlay.targets.checkout import ledger

from ..repos import BRANCH, KNOBS, STOCK, TOPIC, tuned
from .test_later_picks import pick
from .test_picks import upstream

FLUSH, FILES = "dcp-flush-before-sync", "torch/distributed/checkpoint/filesystem.py"
BUFFERS, INIT = "fsdp1-hybrid-buffers", "torch/distributed/fsdp/_init_utils.py"
DUMP = "            pickle.dump(metadata, metadata_file)\n"
IF_SYNC = "            if self.sync_files:\n"
FLUSHING = "                metadata_file.flush()\n"


def land(repo, *args):
    done = repo.overlay("backport", "--onto", BRANCH, "--json", *args)
    repo.git("merge", "-q", "--ff-only", TOPIC)
    repo.git("branch", "-D", TOPIC)
    return done


def state(repo, name):
    return repo.overlay("status", name, "--json").states[name]


def edit(repo, path, old, new):
    assert repo.read(path).count(old) == 1
    repo.commit({path: repo.read(path).replace(old, new)})


def between(repo, path, start, end):
    text = repo.read(path)
    at = text.index(start)
    return text[at : text.index(end, at)]


@pytest.fixture
def mended(repo):
    repo.git("tag", "stock")
    land(repo, "--fix", FLUSH, "--fix", BUFFERS)
    return repo


def test_a_rebase_that_drops_a_hunk(mended):
    mended.git("switch", "-qc", "vendor", "stock")
    edit(mended, FILES, DUMP + IF_SYNC, DUMP + IF_SYNC.replace(":", " and self.is_local:"))
    mended.git("rebase", "-q", "-X", "ours", "vendor", BRANCH)
    assert FLUSHING not in mended.read(FILES) and FLUSH in mended.fixes_between("vendor", BRANCH)
    assert state(mended, FLUSH) == "conflict"
    options = ("--refresh", "--onto", BRANCH, "--fix", FLUSH, "--fix", BUFFERS, "--json")
    assert mended.overlay("backport", *options, expect=1).branch["conflicts"] == [FILES]


def test_a_rebase_that_adapts_a_hunk(mended):
    mended.git("reset", "-q", "--hard", "stock")
    land(mended, "--fix", FLUSH)
    adapted = mended.read(FILES).replace(FLUSHING, "                self._drain(metadata_file)\n")
    mended.write(FILES, adapted)
    mended.git("commit", "-qa", "--amend", "--no-edit")
    assert state(mended, FLUSH) == "applied"


def test_a_line_that_has_moved_past_what_it_must_follow(mended):
    edit(mended, FILES, DUMP + IF_SYNC + FLUSHING, IF_SYNC + FLUSHING + DUMP + IF_SYNC)
    assert state(mended, FLUSH) == "conflict"


def test_a_block_that_has_moved_past_what_it_must_precede(mended):
    sync = "        _sync_module_params_and_buffers(\n"
    ours = between(mended, INIT, "        unsynced_buffers = [", sync)
    call = between(mended, INIT, ours + sync, "        )\n").removeprefix(ours) + "        )\n"
    edit(mended, INIT, ours + call, call + ours)
    assert state(mended, BUFFERS) == "conflict"


def test_only_a_copy_of_the_function_has_the_fix(mended):
    function = between(mended, INIT, "def _init_param_handle_from_module(", "@no_type_check")
    copy = function.replace("_from_module(", "_from_module_npu(", 1)
    mended.commit({INIT: mended.show("stock", INIT) + "\n\n" + copy})
    assert state(mended, BUFFERS) == "conflict"


def test_a_fix_that_the_fork_has_indented_is_still_ours(mended):
    start = "    if sync_module_states:\n        unsynced"
    block = between(mended, INIT, start, "    _init_param_handle_from_params(")
    indented = "".join(f"    {line}" for line in block.splitlines(keepends=True))
    edit(mended, INIT, block, f"    with torch.profiler.record_function('sync'):\n{indented}")
    assert state(mended, BUFFERS) == "applied"
    options = ("--refresh", "--onto", BRANCH, "--fix", FLUSH, "--json")
    assert not mended.overlay("backport", *options, "--fix", BUFFERS).branch["removed"]
    assert mended.overlay("backport", *options, expect=1).branch["conflicts"] == [INIT]


def test_the_forks_use_of_a_local_name_of_the_fix(mended):
    end = between(mended, INIT, "unsynced_buffers = [", "    return state\n")
    edit(mended, INIT, end, end + "    state.unsynced = unsynced_buffers\n")
    done = mended.overlay("backport", "--refresh", "--onto", BRANCH, "--fix", FLUSH, expect=1)
    assert "undefined name unsynced_buffers" in done.err


def test_a_test_that_the_fork_has_edited_stays(mended):
    (path,) = (path for path in mended.files() if path.startswith("test/") and "flush" in path)
    mended.commit({path: mended.read(path) + "# The fork's remark.\n"})
    assert land(mended, "--refresh", "--fix", BUFFERS).branch["removed"] == [FLUSH]
    assert "remark" in mended.read(path) and mended.read(FILES) == mended.show("stock", FILES)


@pytest.mark.parametrize("tests", [[], ["--no-tests"]])
def test_a_fix_that_came_off_and_returns_without_its_message(mended, tests):
    land(mended, "--refresh", "--fix", BUFFERS)
    mended.overlay("backport", "--onto", BRANCH, "--fix", FLUSH, *tests)
    mended.git("merge", "-q", "--squash", TOPIC)
    mended.git("commit", "-qm", "Refresh the fixes (#41)")
    mended.git("branch", "-D", TOPIC)
    assert land(mended, "--refresh", "--fix", BUFFERS).branch["removed"] == [FLUSH]
    assert mended.read(FILES) == mended.show("stock", FILES)


def test_a_picked_commit_with_the_lines_of_a_fix_stays(repo, own):
    pick(repo, upstream(repo, {KNOBS: tuned(STOCK, 50)}, "Tune it (#7)"))
    repo.git("merge", "-q", "--ff-only", TOPIC)
    assert not land(repo, *own, "--refresh", "--fix", "first").branch["removed"]
    assert repo.read(KNOBS) == tuned(tuned(STOCK, 50), 10)


def test_the_forks_own_line_that_equals_a_fix_stays(repo):
    name = "fsdp1-optim-state-on-cpu"
    repo.overlay("apply", name)
    repo.commit({})
    assert not land(repo, "--refresh", "--fix", FLUSH).branch["removed"]
    assert state(repo, name) == "applied"


def test_the_forks_call_of_a_method_of_the_fix(repo):
    land(repo, "--fix", "fsdp2-unused-params")
    call = "def prepare(model):\n    model.set_reduce_scatter_unused_params(True)\n"
    repo.commit({"torch/vendor.py": call})
    done = repo.overlay("backport", "--refresh", "--onto", BRANCH, "--fix", FLUSH, expect=1)
    assert "torch/vendor.py uses .set_reduce_scatter_unused_params" in done.err
    done = repo.overlay("revert", "fsdp2-unused-params", expect=1)
    assert "torch/vendor.py uses .set_reduce_scatter_unused_params" in done.err
    assert not repo.git("status", "--porcelain")
    repo.git("rm", "-q", "torch/vendor.py")
    repo.overlay("revert", "fsdp2-unused-params")


@pytest.mark.parametrize("branch", ["release/2.5", BRANCH, "release/2.13"])
def test_a_refresh_straight_after_a_backport_changes_nothing(repo, branch):
    options = ("backport", "--all", "--onto", branch, "--json")
    first = repo.overlay(*options).branch["commit"]
    again = repo.overlay(*options, "--refresh").branch
    assert (again["commit"], again["removed"]) == (first, [])


def test_a_resolution_in_a_squash_excuses_only_its_own_fix(repo):
    repo.git("tag", "stock")
    land(repo, "--fix", BUFFERS)
    message = repo.git("log", "-1", "--format=%B").replace("\n\n", f"\n\n{RESOLVED}\n\n", 1)
    repo.git("commit", "-q", "--amend", "-m", message)
    land(repo, "--fix", FLUSH)
    edit(repo, FILES, FLUSHING, "")
    repo.git("switch", "-qc", "squashed", "stock")
    repo.git("merge", "-q", "--squash", BRANCH)
    repo.git("commit", "-q", "--no-edit")
    assert (state(repo, BUFFERS), state(repo, FLUSH)) == ("applied", "conflict")


def test_a_refresh_that_was_rolled_back_is_made_again(fork, own):
    options = ("backport", *own, "--refresh", "--onto", BRANCH, "--fix", "third", "--json")
    fork.git("branch", "-D", TOPIC)
    fork.overlay(*options)
    refreshed = fork.tree(TOPIC)
    fork.git("merge", "-q", "--no-ff", "--no-edit", TOPIC)
    fork.git("branch", "-D", TOPIC)
    fork.git("revert", "-m1", "--no-edit", "HEAD")
    holdings = ledger.read(fork.root, fork.git("rev-parse", "HEAD")).holdings
    assert {holding.records[0].fix for holding in holdings} == {"first", "second", "third"}
    fork.overlay(*options)
    assert fork.tree(TOPIC) == refreshed


def test_an_unrelated_merge_does_not_excuse_an_edited_hunk(mended):
    mended.git("switch", "-qc", "feature", "stock")
    mended.commit({"NOTES": "A feature.\n"})
    mended.git("switch", "-q", BRANCH)
    mended.git("merge", "-q", "--no-edit", "feature")
    edit(mended, FILES, FLUSHING, FLUSHING.replace("()", "(True)"))
    options = ("--refresh", "--onto", BRANCH, "--fix", BUFFERS, "--json")
    assert mended.overlay("backport", *options, expect=1).branch["conflicts"] == [FILES]


def test_a_resolved_commit_that_later_loses_a_whole_file(repo):
    name, style = "tp-frozen-params", "torch/distributed/tensor/parallel/style.py"
    stock = repo.read(style)
    land(repo, "--fix", name)
    repo.write(style, stock)
    subject, _, body = repo.git("log", "-1", "--format=%B").partition("\n\n")
    repo.git("commit", "-qa", "--amend", "-m", f"{subject}\n\n{RESOLVED}\n\n{body}")
    assert state(repo, name) == "conflict"


@pytest.mark.parametrize("is_resolved", [False, True])
def test_an_adapted_fix_that_a_rebase_takes_another_hunk_from(repo, is_resolved):
    repo.git("tag", "stock")
    land(repo, "--fix", FLUSH)
    repo.write(FILES, repo.read(FILES).replace("stream.flush()  #", "stream.drain()  #"))
    if is_resolved:
        message = repo.git("log", "-1", "--format=%B").replace("\n\n", f"\n\n{RESOLVED}\n\n", 1)
        repo.git("commit", "-qa", "--amend", "-m", message)
    else:
        repo.git("commit", "-qam", f"Adapt the fix\n\nOverlay-Fix: {FLUSH}")
    assert state(repo, FLUSH) == "applied"
    repo.git("switch", "-qc", "vendor", "stock")
    edit(repo, FILES, DUMP + IF_SYNC, DUMP + IF_SYNC.replace(":", " and self.is_local:"))
    repo.git("rebase", "-q", "-X", "ours", "vendor", BRANCH)
    assert FLUSHING not in repo.read(FILES) and "stream.drain()" in repo.read(FILES)
    assert state(repo, FLUSH) == "conflict"


JOIN = "        for t in threads:\n            t.join()\n"
WRITE = "        _write_files_from_queue(\n            create_stream="
PINNED = DUMP.replace("file)", "file, protocol=4)")


def amend(repo, path, *replacements):
    for old, new in replacements:
        assert repo.read(path).count(old) == 1
        repo.write(path, repo.read(path).replace(old, new))
    repo.git("commit", "-qa", "--amend", "--no-edit")


@pytest.mark.parametrize(
    "work",
    [
        [(JOIN, ""), (WRITE, JOIN + WRITE)],
        [(JOIN, JOIN.replace("        ", "            "))],
    ],
    ids=["moved", "indented"],
)
def test_lines_that_the_fork_only_rearranged_in_a_merged_fix_stay(repo, work):
    edit(repo, FILES, DUMP, PINNED)
    land(repo, "--fix", FLUSH)
    amend(repo, FILES, *work)
    done = repo.overlay("backport", "--refresh", "--onto", BRANCH, "--fix", BUFFERS, expect=1)
    assert "may be your own" in done.err
    repo.overlay("revert", FLUSH, expect=1)
    assert not repo.git("status", "--porcelain")


@pytest.mark.parametrize("is_follow_up", [False, True])
def test_revert_keeps_the_forks_edit_of_a_stock_line_beside_a_fix(repo, is_follow_up):
    land(repo, "--fix", FLUSH)
    if is_follow_up:
        remarked = FLUSHING.replace("()", "()  # first")
        repo.write(FILES, repo.read(FILES).replace(DUMP, PINNED).replace(FLUSHING, remarked))
        repo.git("commit", "-qam", f"Adapt the fix\n\nOverlay-Fix: {FLUSH}")
    else:
        amend(repo, FILES, (DUMP, PINNED))
    repo.overlay("revert", FLUSH, expect=1)
    assert PINNED in repo.read(FILES)


@pytest.mark.parametrize("is_beside_a_change", [False, True])
def test_a_line_that_the_fixs_own_commit_puts_too_late(repo, is_beside_a_change):
    land(repo, "--fix", FLUSH)
    end = "                    os.sync()\n\n        # delete"
    changes = [(FLUSHING, ""), (end, end.replace("\n\n", f"\n{FLUSHING}\n"))]
    if is_beside_a_change:
        changes.append((DUMP + IF_SYNC, DUMP + IF_SYNC.replace(":", " and self.is_local:")))
    amend(repo, FILES, *changes)
    assert state(repo, FLUSH) == "conflict"


def test_a_check_that_the_fixs_own_commit_puts_too_early(repo):
    name, check = "dcp-writer-thread-errors", "        if errors:\n            raise errors[0]\n"
    land(repo, "--fix", name)
    amend(repo, FILES, (check, ""), (JOIN, check + JOIN))
    assert state(repo, name) == "conflict"


def test_a_pick_that_replaces_a_fix_with_a_part_of_its_cure_says_so(repo, release_sources):
    name, style = "tp-frozen-params", "torch/distributed/tensor/parallel/style.py"
    paths = (style, "torch/distributed/tensor/_api.py")
    cure = upstream(repo, {p: (release_sources("2.11") / p).read_text() for p in paths}, "Cure")
    land(repo, "--fix", name)
    shard = "param, device_mesh, [Shard(1)], src_data_rank="
    edit(repo, style, shard + "self.src_data_rank", shard + "None")
    done = repo.overlay("pick", cure, "--onto", BRANCH, "-X", "ours")
    assert f"this breaks {name}" in done.out
    repo.git("merge", "-q", "--ff-only", TOPIC)
    assert state(repo, name) == "conflict"


def test_a_neighbour_that_has_moved_past_the_fix(repo):
    name, results = "dcp-writer-thread-errors", "        res = []\n"
    land(repo, "--fix", name)
    repo.commit({FILES: repo.read(FILES).replace(JOIN, "").replace(results, results + JOIN)})
    assert state(repo, name) == "conflict"


def test_a_stock_copy_of_the_function_that_hides_the_mended_one(repo):
    name, path = "pipeline-joined-groups", "torch/distributed/pipelining/_backward.py"
    stock = between(repo, path, "def get_param_groups(", "\n\ndef ")
    land(repo, "--fix", name)
    repo.commit({path: f"{repo.read(path)}\n\n{stock}"})
    assert state(repo, name) == "conflict"


def test_a_fix_whose_file_has_moved_does_not_come_off_in_part(repo):
    land(repo, "--fix", "fsdp1-hybrid-one-rank")
    moved = INIT.replace("_utils", "_impl")
    repo.commit({moved: repo.read(INIT), INIT: "from ._init_impl import *\n"})
    done = repo.overlay("backport", "--refresh", "--onto", BRANCH, "--fix", FLUSH, expect=1)
    assert f"its lines have moved to {moved}" in done.err


def test_a_fix_that_a_shallow_clone_has_repaired_does_not_come_off_in_part(repo):
    name = "dcp-writer-thread-errors"
    land(repo, "--fix", name)
    edit(repo, FILES, "        if errors:\n            raise errors[0]\n", "")
    clone = repo.clone("--depth=1")
    land(clone, "--refresh", "--fix", name)
    assert state(clone, name) == "applied"
    done = clone.overlay("backport", "--refresh", "--onto", BRANCH, "--fix", BUFFERS, expect=1)
    assert "a part of it would stay" in done.err


def test_a_fix_that_reads_an_attribute_which_the_merged_release_has_dropped(repo, release_sources):
    name = "fsdp2-tensor-parallel-dtype"
    path = "torch/distributed/fsdp/_fully_shard/_fsdp_param.py"
    for branch, release in (("older", "2.11"), ("newer", "2.12")):
        sources = release_sources(release)
        repo.git("switch", "-qc", branch)
        repo.commit({p: (sources / p).read_text() for p in repo.files() if (sources / p).exists()})
    repo.git("switch", "-qC", BRANCH, "older")
    land(repo, "--fix", name)
    repo.git("merge", "-q", "--no-edit", "-X", "ours", "newer")
    assert repo.read(path).count("_tp_spec") == 1
    assert state(repo, name) == "conflict"


def test_a_fix_that_is_rebased_over_another_does_not_vouch_for_what_it_wipes_out(repo):
    first, second = "fsdp2-dataclass", "fsdp2-view-outputs"
    repo.overlay("backport", "--onto", BRANCH, "--fix", second, "--topic", "second")
    land(repo, "--fix", first)
    repo.git("rebase", BRANCH, "second", check=False)
    repo.git("checkout", "--theirs", "torch/distributed/fsdp/_fully_shard/_fsdp_state.py")
    repo.git("add", "-u")
    repo.git("-c", "core.editor=true", "rebase", "--continue")
    assert (state(repo, first), state(repo, second)) == ("conflict", "applied")


@pytest.mark.parametrize("other", [FLUSH, "fsdp2-divide-factor"])
def test_the_commit_of_another_fix_does_not_vouch_for_a_lost_hunk(repo, other):
    name = "dcp-writer-thread-errors"
    land(repo, "--fix", name)
    land(repo, "--fix", other)
    check = "        if errors:\n            raise errors[0]\n"
    amend(repo, FILES, (JOIN + check, JOIN.replace("()", "(3600)")))
    assert state(repo, name) == "conflict"


@pytest.mark.parametrize("is_lost_first", [False, True])
def test_a_follow_up_vouches_only_for_the_lines_that_it_changes(repo, is_lost_first):
    name, lost = "dcp-writer-thread-errors", ("errors.append(error)", "print(error)")
    land(repo, "--fix", name)
    if is_lost_first:
        edit(repo, FILES, *lost)
    typed = repo.read(FILES).replace("write_in_thread(*args)", "write_in_thread(*args: Any)")
    repo.commit({FILES: typed}, "-m", f"Overlay-Fix: {name}")
    if not is_lost_first:
        assert state(repo, name) == "applied"
        edit(repo, FILES, *lost)
    assert state(repo, name) == "conflict"


def test_a_squash_does_not_pass_off_the_forks_edit_as_the_hunk_that_it_displaced(repo):
    name, style = "tp-frozen-params", "torch/distributed/tensor/parallel/style.py"
    repo.git("tag", "stock")
    land(repo, "--fix", name)
    call = "param, device_mesh, [Shard(1)], src_data_rank=self.src_data_rank\n                )"
    kept = ",\n                requires_grad=param.requires_grad,"
    edit(repo, style, call + kept, call.replace("param,", "param.contiguous(),"))
    repo.git("switch", "-qc", "squashed", "stock")
    repo.git("merge", "-q", "--squash", BRANCH)
    repo.git("commit", "-q", "--no-edit")
    assert state(repo, name) == "conflict"
