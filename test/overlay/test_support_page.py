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


def cells(fixes, results, simulated=None):
    found, head = {}, []
    for line in support_page.render(fixes, results, simulated or {}).splitlines():
        row = [cell.strip(" `") for cell in line.split("|")[1:-1]]
        head = row if row[:1] == ["fix"] else head
        found |= {row[0]: row[head.index("2.10")]} if row and len(row) == len(head) else {}
    return found[FIX], found["fsdp2-dataclass"]


def test_the_page_is_what_the_kept_results_give():
    page = support_page.render(
        catalog.load(), evidence.kept(), evidence.kept(evidence.FOLDERS["sim"])
    )
    assert (REPO / "docs/reference/support.md").read_text() == page, "run `scripts/matrix write`"


def test_a_changed_patch_or_test_makes_only_its_own_proof_stale(tmp_path, monkeypatch):
    ours = catalog.load()
    evidence.keep("2.10.0", evidence.record("2.10.0", ours, VERIFIED), tmp_path)
    results = evidence.kept(tmp_path)
    assert cells(ours, {}) == ("fits", "fits")
    assert cells(ours, results) == ("proven", "proven")
    assert cells(ours, {}, results) == ("fits, sim", "fits, sim")

    for patch in shutil.copytree(ours.get(FIX).folder, tmp_path / FIX).glob("*.patch"):
        patch.write_text(patch.read_text().replace("        saved = []", "        saved = list()"))
    assert cells(catalog.load([tmp_path / FIX]), results) == ("stale", "proven")

    monkeypatch.setattr(evidence, "SUITE", shutil.copytree(locations.SUITE, tmp_path / "suite"))
    assert cells(ours, results) == ("proven", "proven")
    with (evidence.SUITE / "fsdp/test_fsdp_state_dict.py").open("a") as file:
        file.write("\n\ndef test_more(): ...\n")
    assert cells(ours, results) == ("stale", "proven")
