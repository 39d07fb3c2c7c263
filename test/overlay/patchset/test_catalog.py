import json
import shutil

import pytest

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import catalog, folders, fork_checks, locations, versions
from torch_overlay.patchset.fixes import AREA_FOLDERS, selects

from ..installs import overlay

RESAVED = pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.decode().encode("utf-16"),
        lambda text: text.replace(b"\n \n", b"\n\n") + b"\n\n",
        lambda text: text.removesuffix(b"\n"),
    ],
    ids=["crlf", "bom", "utf-16", "trimmed", "no-last-newline"],
)


@RESAVED
def test_files_as_people_save_them(patches, resave):
    clean = catalog.load([patches]).get("second")
    for path in (patches / "second").iterdir():
        path.write_bytes(resave(path.read_bytes()))
    saved = catalog.load([patches]).get("second")
    assert (saved.summary, saved.series[0][0].diffs) == (clean.summary, clean.series[0][0].diffs)


@pytest.mark.parametrize(
    "toml, cause",
    [
        ("summary = ", "fix.toml"),
        ("", "lacks `summary`"),
        ("summary = 1", "must be of type str"),
        ("summary = ''\nrequire = []", "unknown key 'require'"),
        ("summary = ''\nreports = ['#1']", "list of the numbers"),
        ("summary = ''\nformat = 3", "newer torch-overlay"),
        ("summary = ''\nrequires = ['absent']", "not a known fix"),
        ("summary = ''\nrequires = ['first']", "require each other"),
        ("summary = ''\n[[fixed]]\npath = 'torch/a.py'\ncontains = '('", "regular expression"),
        ("summary = ''\n[[feature]]\npath = '../a.py'", "outside the torch package"),
        ("summary = ''\n[[proof]]\ntests = ['a']", "lacks `symptom`"),
    ],
)
def test_a_wrong_description_names_its_cause(patches, toml, cause):
    (patches / "first/fix.toml").write_text(toml)
    with pytest.raises(OverlayError, match=cause):
        catalog.load([patches])


def test_a_damaged_patch_changes_nothing(install, patches):
    path = patches / "second/2.10.0.patch"
    path.write_bytes(path.read_bytes()[:-60])
    assert f"damaged patch {path}" in install.refuse("apply", "--patches", patches, code=2)


@pytest.mark.parametrize("ending, cause", [(b"\r", "end in CR"), (b" \n", "spaces were added")])
def test_a_patch_with_changed_line_ends_names_the_cause(patches, ending, cause):
    path = patches / "first/2.10.0.patch"
    path.write_bytes(path.read_bytes().replace(b"\n", ending))
    with pytest.raises(OverlayError, match=cause):
        catalog.load([patches])


def test_accents_print_under_an_ascii_locale(patches):
    (patches / "first/fix.toml").write_text('summary = "Zoë"', encoding="utf-8")
    done = overlay("list", "--patches", patches, env={"PYTHONIOENCODING": "ascii"})
    assert "Zo\\xeb" in done.stdout


def test_an_oversized_patch_is_refused(patches):
    (patches / "first/2.10.0.patch").write_bytes(b"x" * (folders.LARGEST_FILE + 1))
    with pytest.raises(OverlayError, match="over the limit"):
        catalog.load([patches])


def test_a_folder_without_fixes_is_refused(tmp_path):
    with pytest.raises(OverlayError, match="holds no fix"):
        catalog.load([tmp_path])


def test_list_and_show_need_no_torch(patches):
    (patches / "first/fix.toml").write_text('summary = "red \\u001b[31m"')
    assert "red \\x1b[31m" in overlay("--patches", patches, "list").stdout
    listed = json.loads(overlay("list", "--all", "--json").stdout)
    assert listed["schema"] == 1
    assert [fix["name"] for fix in listed["fixes"]] == catalog.load().names
    shown = overlay("show", "fsdp2-dataclass").stdout
    assert "pytorch#174692" in shown and "setStorage" in shown and "diff --git" in shown


def test_every_shipped_fix_says_what_a_person_asks():
    for fix in catalog.load().fixes:
        assert fix.summary and fix.symptom and fix.proofs and fix.series, fix.name
        assert fix.fixed or not fix.upstream, fix.name
        assert all("Test Plan" in v.message for patch in fix.series for v in patch), fix.name
        folders.check_patterns(fix)


def test_every_test_that_a_shipped_fix_names_is_in_the_suite():
    for fix in catalog.load().fixes:
        for pattern in (*fix.proof_tests, *fix.guards):
            assert list(locations.SUITE.glob(pattern.partition("::")[0])), (fix.name, pattern)


def test_every_shipped_fix_stands_in_its_area_and_says_where_it_is_upstream():
    for fix in catalog.load().fixes:
        assert fix.folder == locations.PATCHES / AREA_FOLDERS[fix.area] / fix.name
        status = "Merged" if fix.upstream else "Not sent"
        for variant in (variant for patch in fix.series for variant in patch):
            assert f"\nUpstream-Status: {status}" in variant.message, fix.name
            assert not fix.upstream or f"/pull/{fix.upstream.pr}\n" in variant.message
            assert (fix.folder / f"{versions.short(variant.name)}.patch").is_file()


@RESAVED
def test_our_patches_as_people_save_them(tmp_path, resave):
    clean = catalog.load().get("fsdp2-gloo-division")
    folder = shutil.copytree(clean.folder, tmp_path / clean.name)
    for path in folder.glob("*.patch"):
        path.write_bytes(resave(path.read_bytes()))
    saved = catalog.load([folder]).get(clean.name)
    assert (saved.series, saved.releases) == (clean.series, clean.releases)


def test_a_patch_of_ours_that_is_cut_off_is_damaged(tmp_path):
    folder = shutil.copytree(catalog.load().get("fsdp2-dataclass").folder, tmp_path / "copy")
    path = folders.patch_files(folder)[-1]
    whole = path.read_bytes()
    for end in range(200, whole.rindex(b"\n", 0, -1), 97):
        path.write_bytes(whole[:end])
        with pytest.raises(OverlayError, match="damaged patch"):
            folders.load(folder)


def test_only_the_folder_of_an_area_is_searched_for_more_fixes(patches):
    for parent, name in (("ddp", "first"), ("attic", "second")):
        (patches / parent).mkdir()
        (patches / name).rename(patches / parent / name)
    assert [fix.name for fix in catalog.load([patches]).fixes if fix.own] == ["first"]


def test_a_users_test_is_carried_only_if_python_runs_it(patches):
    fix, test = catalog.load([patches]).get("first"), patches / "first/test_first.py"
    test.write_text("def test_first(world): ...\n")
    assert fork_checks.file_of(fix) is None
    test.write_text("if __name__ == '__main__':\n    run_tests()\n")
    assert fork_checks.file_of(fix) == test


def test_test_patterns():
    assert selects(("a.py::test_x",), "a.py::test_x[1-b]")
    assert selects(("a.py::test_x[*-b]",), "a.py::test_x[1-b]")
    assert selects(("a.py",), "a.py::Class::test_x")
    assert not selects(("a.py::test_x",), "a.py::test_x_more")
    assert not selects(("a.py::test_x[ab]",), "a.py::test_xa")
