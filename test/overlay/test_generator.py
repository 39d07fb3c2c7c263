"""A slice of the generated jobs, and evidence that the generator and its judge can find a fault."""

import copy
import itertools
import json
import subprocess
from collections import Counter

import pytest

from devtools import history
from devtools.jobs import comparison as comparisons
from devtools.jobs import draws, pins, programs, records, rules, specs
from torch_overlay.errors import OverlayError
from torch_overlay.targets import interpreter

from .installs import REPO


def generate(python, *args):
    command = [REPO / "scripts/generate-jobs", "--python", python, "--json", *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def comparison(torch_python):
    with comparisons.start(interpreter.find(str(torch_python))) as started:
        yield started


@pytest.fixture(scope="module")
def jobs(comparison):
    """The pinned seeds' jobs, each with its run on both sets of fixes."""
    drawn = [draws.draw(seed, comparison.menu) for seed in range(pins.SEEDS)]
    return [(spec, comparison.patched(spec, ["default", "all"])) for spec in drawn]


def test_jobs_are_seeded_and_are_python(comparison):
    drawn = [draws.draw(seed, comparison.menu) for seed in range(300)]
    assert drawn == [draws.draw(seed, comparison.menu) for seed in range(300)]
    assert len(set(drawn)) > 290
    for spec in drawn:
        assert specs.valid(spec) == spec
        compile(programs.source(spec), "job.py", "exec")


def test_every_option_in_the_signatures_is_drawn(comparison):
    menu = comparison.menu
    assert menu["wrappers"]["fsdp1"]["limit_all_gathers"] == ["False"]
    assert len(menu["wrappers"]["fsdp1"]["sharding_strategy"]) == 5
    drawn = set()
    for seed in range(2000):
        spec = draws.draw(seed, menu)
        drawn |= {(spec.wrapper, name) for name, _ in spec.options}
        drawn |= {("options", name) for name, _ in spec.state_dict_options}
        drawn.add(spec.optimizer)
    for owner, signature in (menu["wrappers"] | menu["state dicts"]).items():
        assert {(owner, name) for name in signature} <= drawn
    assert menu["optimizers"].keys() <= drawn


def test_no_fix_breaks_a_job(comparison, jobs):
    found = []
    for seed, (spec, runs) in enumerate(jobs):
        for name, run in runs.items():
            found += [(seed, name, fault) for fault in comparison.faults(spec, name, run)]
    assert found == []


@pytest.mark.parametrize("seed", pins.HARD_SEEDS)
def test_no_fix_breaks_a_hard_job(comparison, seed):
    spec = draws.draw(seed, comparison.menu)
    for name, run in comparison.patched(spec, ["default", "all"]).items():
        assert list(comparison.faults(spec, name, run)) == []


def test_each_seed_has_its_pinned_outcome(comparison, jobs):
    found = {seed: list(comparison.outcomes(*job).values()) for seed, job in enumerate(jobs)}
    assert found == pins.read(), "if the change is meant, run scripts/generate-jobs --pin"


# Each of these plants one fault in a run, and says whether the run had a place for it.


def wrong(prefix):
    def plant(run, stock):
        for key in reversed(run[0]["values"]):
            holders = run[:1] if prefix == "disk" else run
            values = [record["values"].get(key) for record in holders]
            if key.startswith(prefix) and all(values) and max(map(abs, values[0])) > 1e-4:
                for value in values:
                    value[:] = [number * 1.01 for number in value]
                return True
        return False

    return plant


def name_error(run, stock):
    for record in run:
        record["error"] = "NameError: name 'tensors' is not defined"
    return True


def another_error(run, stock):
    """Of stock's own type."""
    for record in run:
        record["error"] = records.failure(stock).partition(":")[0] + ": something else"
    return bool(records.errors(stock)) and "RanksDisagree" not in records.errors(stock)


def lost_error(run, stock):
    """The job ends early, as if all were well."""
    had_failed = bool(records.errors(run))
    for record in run:
        record["error"] = ""
    return had_failed


def computes_as_stock(run, stock):
    return not records.errors(run) and not records.errors(stock) and records.same_bits(run, stock)


def extra_collective(run, stock):
    for record in run:
        record["collectives"].append("all_reduce 2 torch.int64")
    return computes_as_stock(run, stock)


def more_memory(run, stock):
    counts = run[0]["memory"].get("unsharded blocks")
    if counts:
        counts[0] = 1 + max(counts[0], *stock[0]["memory"].get("unsharded blocks", [0]), 0)
    return bool(counts) and computes_as_stock(run, stock)


def needless_copy(run, stock):
    for key, seen in run[0]["passed"].items():
        is_untouched = not seen["copied"] and not stock[0]["passed"].get(key, {}).get("copied", 1)
        if is_untouched and seen["received"]:
            seen.update(copied=True, replaced=True, received="float16 cpu")
            return True
    return False


def lost_value(run, stock):
    for index, note in enumerate(run[0]["notes"]):
        if "has its value: True" in note and [note] == stock[0]["notes"][index : index + 1]:
            run[0]["notes"][index] = note.replace("True", "False", 1)
            return True
    return False


def changed_data(run, stock):
    for index, note in enumerate(run[0]["notes"]):
        if note.startswith("data"):
            run[0]["notes"][index] = note.partition("[")[0] + "[0.0, 0.0, 0.0, 0.0]"
            return True
    return False


PLANTED_JOBS = 60
VALUE = {"value", "silent"}
# How it is planted, the kinds of fault that it may count as, and the fewest jobs that must take it.
PLANTS = {
    "gradient": (wrong("gradient"), VALUE, 35),
    "loss": (wrong("loss"), VALUE, 35),
    "weight": (wrong("weight"), VALUE, 12),
    "optimizer-state": (wrong("state"), VALUE, 10),
    "disk": (wrong("disk"), VALUE, 4),
    "buffer": (wrong("buffer"), VALUE, 5),
    "name-error": (name_error, {"crash", "error"}, 60),
    "another-error": (another_error, {"error"}, 10),
    "lost-error": (lost_error, VALUE, 8),
    "collective": (extra_collective, {"collectives"}, 15),
    "memory": (more_memory, {"memory"}, 15),
    "cast": (needless_copy, {"identity"}, 3),
    "identity": (lost_value, {"identity"}, 10),
    "data": (changed_data, {"data"}, 3),
}


def test_every_planted_fault_is_caught(comparison, jobs):
    """One test, so that no second pytest worker runs the jobs again."""
    planted, missed = Counter(), []
    for seed, (spec, runs) in enumerate(jobs[:PLANTED_JOBS]):
        for fixes, fault in itertools.product(runs, PLANTS):
            plant, kinds, _ = PLANTS[fault]
            run = copy.deepcopy(runs[fixes])
            if plant(run, comparison.stock(spec)):
                planted[fixes, fault] += 1
                found = rules.faults(spec, run, comparison, comparison.sides[fixes].opt_ins)
                if not any(each.kind in kinds for each in found):
                    missed.append((seed, fixes, fault))
    assert missed == []
    for fixes, fault in itertools.product(("default", "all"), PLANTS):
        assert planted[fixes, fault] >= PLANTS[fault][2], planted


def needs_commit(commit, folder):
    try:
        history.unpack(commit, folder)
    except OverlayError:
        pytest.skip(f"needs the history of this repository, back to {commit}")


# A seed for each fault of those patches, with the kind and the words of its finding.
RELEASED_FAULTS = {
    129: ("crash", "RecursionError"),  # FSDP1 with sync_module_states
    67: ("error", "'NoneType' is not iterable"),  # a load from rank 0, the other passing None
    49: ("crash", "duplicate_params"),  # replicate_with_fsdp
    533: ("silent", "disk o.state"),  # each rank steps its own share, and zeros are saved
    151: ("silent", "lacks optimizer state"),  # a checkpoint without one layer's state
    125: ("value", "weight 1"),  # Lookahead
    611: ("value", "weight 1"),  # dampened SGD with zero first gradients
    43: ("memory", "frozen parameters with state"),
    118: ("memory", "old models"),
}


def test_it_finds_the_checkpoint_and_constructor_faults_of_a_release(torch_python, tmp_path):
    needs_commit("10dfa21", tmp_path)
    seeds = map(str, RELEASED_FAULTS)
    code, report = generate(torch_python, "--patches-at=10dfa21", "--shrink=0", "--only", *seeds)
    assert code == 1
    for seed, (kind, words) in RELEASED_FAULTS.items():
        found = [each for each in report["findings"] if each["seed"] == seed]
        assert any(
            each["fixes"] == "default" and each["kind"] == kind and words in each["detail"]
            for each in found
        ), seed


def test_a_finding_is_shrunk_to_a_script_that_runs_alone(torch_python, tmp_path):
    needs_commit("10dfa21", tmp_path)
    _, report = generate(torch_python, "--patches-at=10dfa21", "--only", "49")
    (finding,) = report["findings"]
    assert finding["job"] == "Spec(wrapper='replicate-with-fsdp')"

    (tmp_path / "job.py").write_text(finding["script"])
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    variables = {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [torch_python, *launch, tmp_path / "job.py"], capture_output=True, env=variables
    )
    assert done.returncode == 0 and done.stdout.count(b"'gradient 1 last root'") == 4, done.stderr


def test_no_fix_breaks_a_job_on_the_simulated_accelerator(torch_python):
    code, report = generate(torch_python, "--jobs", "30", "--seed", "30", "--device", "sim")
    assert (code, report["findings"], report["device"]) == (0, [], "sim")
    assert report["counts"]["stock: right"] > 10
