"""docs/reference/support.md follows from the kept results."""

import shutil

from devtools.matrix import evidence, support_page
from torch_overlay.patchset import catalog, locations

from .installs import REPO

FIX = "nested-sharded-state-dict"
VERIFIED = {
    "torch": {"version": "2.10.0"},
    "environment": {"python": "3.12.1", "devices": ["CPU"], "backend": "gloo", "standin": []},
    "suite": None,
    "fixes": [{"name": name, "verdict": "proven"} for name in (FIX, "fsdp2-dataclass")],
}


def rows(fixes, results, simulated=None):
    found = {}
    for line in support_page.render(fixes, results, simulated or {}).splitlines():
        if line.startswith("| `"):
            name, *row = (cell.strip(" `") for cell in line.split("|")[1:-1])
            found[name] = dict(zip(("fits", "upstream", "proven"), row, strict=True))
    return found


def runs(*args):
    """For each of the two fixes, where it is proven."""
    found = rows(*args)
    return [found[name]["proven"] for name in (FIX, "fsdp2-dataclass")]


def test_releases_are_given_as_ranges():
    row = rows(catalog.load(), {})["fsdp2-dataclass"]
    assert (row["fits"], row["upstream"]) == ("2.3–2.11", "2.12–2.16")


def test_the_page_is_what_the_kept_results_give():
    page = support_page.render(
        catalog.load(), evidence.kept(), evidence.kept(evidence.folder_of("sim"))
    )
    assert (REPO / "docs/reference/support.md").read_text() == page, "run `scripts/matrix write`"


def test_a_changed_patch_or_test_voids_only_its_own_proof(tmp_path, monkeypatch):
    ours = catalog.load()
    evidence.keep("2.10.0", evidence.record("2.10.0", ours, VERIFIED), tmp_path)
    results = evidence.kept(tmp_path)
    assert runs(ours, {}) == ["", ""]
    assert runs(ours, results) == ["2.10"] * 2
    assert runs(ours, {}, results) == ["2.10 (sim)"] * 2

    for patch in shutil.copytree(ours.get(FIX).folder, tmp_path / FIX).glob("*.patch"):
        patch.write_text(patch.read_text().replace("        saved = []", "        saved = list()"))
    assert runs(catalog.load([tmp_path / FIX]), results) == ["", "2.10"]

    monkeypatch.setattr(evidence, "SUITE", shutil.copytree(locations.SUITE, tmp_path / "suite"))
    assert runs(ours, results) == ["2.10"] * 2
    with (evidence.SUITE / "fsdp/test_fsdp_state_dict.py").open("a") as file:
        file.write("\n\ndef test_more(): ...\n")
    assert runs(ours, results) == ["", "2.10"]


def test_a_run_of_one_fix_keeps_what_is_known_of_the_others(tmp_path):
    ours = catalog.load()
    whole = VERIFIED | {"suite": {"after": {"passed": 7}}}
    evidence.keep("2.10.0", evidence.record("2.10.0", ours, whole), tmp_path)
    one = VERIFIED | {"fixes": [{"name": FIX, "verdict": "failed"}]}
    evidence.keep_verdicts("2.10.0", evidence.record("2.10.0", ours, one), tmp_path)
    results = evidence.kept(tmp_path)
    assert runs(ours, results) == ["2.10 (failed)", "2.10"]
    assert results["2.10.0"]["suite"] == "7 passed"
