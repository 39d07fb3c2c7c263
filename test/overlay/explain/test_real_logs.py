"""`explain` on the tracebacks that the faults really give on stock torch."""

import io
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from devtools import envs
from devtools.matrix import source_check
from torch_overlay.explain import logs, matcher
from torch_overlay.patchset import catalog
from torch_overlay.patchset.fixes import selects
from torch_overlay.planning import plan

from ..installs import REPO

HERE, CATALOG = Path(__file__).parent, catalog.load()
VARIABLES = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": f"{HERE}:{REPO}"}
# Up to eight fixes give these, in the same frames. Only the job's own code tells them apart.
SHARED = re.compile("setStorage|is not allocated yet")


def states_on(release):
    return {s.fix.name: s.state for s in plan.make(source_check.stock(release), CATALOG).statuses}


def explained(log, states):
    found = matcher.explain(logs.entries(io.BytesIO(log.encode())), CATALOG.fixes, states)
    assert not found.at_fault, "these ran on stock torch"
    return found


def ranking(log, states):
    return [suspect.fix.name for suspect in explained(log, states).suspects]


def test_faults_that_share_an_error(torch_python, tmp_path):
    command = [torch_python, HERE / "crashing_jobs.py", tmp_path]
    subprocess.run(command, env=VARIABLES, check=True, timeout=300)
    states, files = states_on("2.10.0"), list(tmp_path.glob("*.0.log"))
    assert len(files) == 12
    for file in files:
        name, found = file.name.removesuffix(".0.log"), ranking(file.read_text(), states)
        assert found == [] if name.startswith("none") else name in found[:3], (name, found)
        assert not explained(file.read_text(), states).singled_out
    for script in tmp_path.glob("*.py"):  # as with a log from another machine
        script.unlink()
    assert ranking((tmp_path / "none-reentrant.0.log").read_text(), states) == []
    assert ranking((tmp_path / "fsdp2-dataclass.0.log").read_text(), states)[0] == "fsdp2-dataclass"


OTHERS = ("1.12.1", "2.5.1", "2.6.0", "2.12.1", "2.14.1")


@pytest.mark.parametrize("release", ["2.10.0", *OTHERS])
def test_every_error_that_torch_raises_in_a_proof(release, tmp_path):
    states = states_on(release)
    needed = [fix for fix in CATALOG.fixes if states[fix.name] is plan.State.NEEDED]
    patterns = [test for fix in needed for test in fix.proof_tests]
    (tmp_path / "only.py").write_text(
        "from torch_overlay.patchset.fixes import selects\n"
        "def pytest_collection_modifyitems(items):\n"
        f"    patterns = {[f'test/distributed/{pattern}' for pattern in patterns]}\n"
        "    firsts = ([i for i in items if selects([p], i.nodeid)][:2] for p in patterns)\n"
        "    items[:] = list(dict.fromkeys(item for two in firsts for item in two))\n"
    )
    (kept := tmp_path / "kept").mkdir()
    command = [envs.ensure(release), "-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider"]
    variables = {"TRACEBACKS": str(kept), "PYTHONPATH": f"{tmp_path}:{VARIABLES['PYTHONPATH']}"}
    subprocess.run(
        [*command, "-p", "only", "-p", "keep_tracebacks"], cwd=REPO, env=VARIABLES | variables
    )
    places, certain = defaultdict(list), set()
    for test, _, log in (file.read_text().partition("\n") for file in kept.iterdir()):
        last = re.findall(r'File "(.*?)", line', log)[-1]
        if "/site-packages/torch/" not in last or "/torch/testing/" in last:
            continue  # the test's own assertion: the fault is silent
        found = ranking(log.replace(str(REPO), "/elsewhere"), states)  # the tests are no evidence
        singled_out = {each.fix.name for each in explained(log, states).singled_out}
        for fix in needed:
            if selects(fix.proof_tests, test.removeprefix("test/distributed/")):
                first = {each.name for each in CATALOG.with_prerequisites([fix])} - {fix.name}
                certain |= singled_out & {fix.name}
                if first.intersection(found[:1]) and fix.name not in found:
                    continue  # stock torch stops at the fault of a fix that this one requires
                is_found = fix.name in (found if SHARED.search(log) else found[:3])
                places[fix.name] += [] if is_found else [(test, log.splitlines()[-1], found)]
    if release == "2.10.0":
        assert certain == {fix.name for fix in needed if any(c.ends_in for c in fix.crashes)}
    assert len(places) >= (25 if release == "2.10.0" else 1)
    assert {name: missed for name, missed in places.items() if missed} == {}
