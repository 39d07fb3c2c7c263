import shutil
import subprocess

import pytest

from torch_overlay.patchset.mailbox import AUTHOR

from ..repos import BRANCH, KNOBS, RELEASES, STOCK, TOPIC, Repo, install_of, overlay, tuned


def series(folder):
    return [folder / name for name in (folder / "series").read_text().split()]


def patch(root, folder):
    for file in series(folder):
        command = ["patch", "-p1", "--fuzz=0", "--input", file]
        subprocess.run(command, cwd=root, check=True, capture_output=True)


@pytest.mark.parametrize("release", RELEASES)
def test_git_am_and_patch_give_what_apply_gives(repo, own, tmp_path, release):
    repo.git("switch", "-q", f"release/{release}")
    repo.overlay("export", *own, "--all", "--out", tmp_path / "out")
    by_am, by_patch = (Repo(shutil.copytree(repo.root, tmp_path / name)) for name in "ab")
    by_am.git("am", *series(tmp_path / "out"))
    patch(by_patch.root, tmp_path / "out")
    repo.overlay("apply", *own, "--all")
    assert repo.git("status", "--porcelain")
    assert by_am.files() == by_patch.files()
    assert {p: c for p, c in by_am.files().items() if not p.startswith("test/")} == repo.files()


@pytest.mark.skipif(not shutil.which("quilt"), reason="quilt is not installed")
def test_quilt_pushes_and_pops_the_series(repo, own, monkeypatch):
    monkeypatch.setenv("QUILT_PATCHES", "patches")
    repo.overlay("export", *own, "--out", repo.root / "patches")
    subprocess.run(["quilt", "--quiltrc=-", "push", "-a"], cwd=repo.root, check=True)
    repo.overlay("status", *own, "--check")
    subprocess.run(["quilt", "--quiltrc=-", "pop", "-a"], cwd=repo.root, check=True)
    assert not repo.git("diff")


def test_an_install_exports_what_it_needs(tmp_path):
    install = install_of("2.10", tmp_path / "env")
    target = ("--python", install.python)
    done = overlay("export", *target, "--out", tmp_path / "out", "--json")
    named = [name for fix in done.json["fixes"] for name in fix["patches"]]
    assert named and named == [path.name for path in series(tmp_path / "out")]
    patch(install.site, tmp_path / "out")
    overlay("status", *target, "--check")


def test_git_am_gives_the_authors_that_a_backport_has(repo, own, tmp_path):
    repo.git("config", "user.name", "Zoë, of the Fork")
    theirs = own[1] / "third/local.patch"
    theirs.write_text(theirs.read_text().replace(AUTHOR, "Ada Vendor <ada@example.invalid>"))
    done = repo.overlay("export", *own, "--out", tmp_path / "out", "first", "third")
    repo.overlay("backport", *own, "--onto", BRANCH, "--fix", "first", "--fix", "third")
    repo.git("am", *series(tmp_path / "out"))
    authors = ["Ada Vendor <ada@example.invalid>", "Zoë, of the Fork <engineer@example.invalid>"]
    for branch in (BRANCH, TOPIC):
        assert repo.git("log", "-2", "--format=%an <%ae>", branch).splitlines() == authors
    assert "placeholder" not in done.err


@pytest.mark.parametrize("lacking", ["GIT_CONFIG_GLOBAL", "PATH"])
def test_without_an_identity_or_git_the_placeholder_is_announced(
    surroundings, tmp_path, monkeypatch, lacking
):
    install = install_of("2.10", tmp_path / "env")
    (tmp_path / "nobody").write_text("[user]\nuseConfigOnly = true\n")
    monkeypatch.setenv(lacking, str(tmp_path if lacking == "PATH" else tmp_path / "nobody"))
    monkeypatch.chdir(tmp_path)
    done = overlay("export", "--python", install.python, "--out", "out", "fsdp2-dataclass")
    assert "placeholder" in done.err and AUTHOR in series(tmp_path / "out")[0].read_text()


def test_a_patch_that_git_wrote_of_our_commit_is_no_earlier_export(repo, own, tmp_path):
    out = Repo(tmp_path / "out")
    repo.overlay("apply", *own, "--commit", "third")
    out.write("0007-third.patch", repo.git("format-patch", "-1", "--stdout", "--zero-commit"))
    repo.overlay("export", *own, "--out", out.root, "first")
    assert sorted(out.files()) == ["0001-first.patch", "0007-third.patch", "series"]


def test_a_crlf_checkout_exports_the_same_bytes(repo, own, tmp_path):
    repo.git("config", "--remove-section", "user")  # as in the clone
    repo.overlay("export", *own, "--out", tmp_path / "lf")
    repo.clone("--config=core.autocrlf=true").overlay("export", *own, "--out", tmp_path / "crlf")
    assert Repo(tmp_path / "crlf").files() == Repo(tmp_path / "lf").files()


def test_an_earlier_export_is_replaced_and_other_files_stay(repo, own, tmp_path):
    out = Repo(tmp_path / "out")
    out.write("0009-mine.patch", "not from an export\n")
    repo.overlay("export", *own, "--out", out.root, "second")
    repo.overlay("export", *own, "--out", out.root, "third")
    assert sorted(out.files()) == ["0001-third.patch", "0009-mine.patch", "series"]


def test_a_packagers_own_series_is_not_overwritten(repo, tmp_path):
    out = Repo(tmp_path / "out")
    out.write("series", "soname.diff\n")
    assert "soname.diff" in repo.overlay("export", "--out", out.root, expect=2).err
    assert out.files() == {"series": b"soname.diff\n"}


def test_a_conflict_writes_nothing(repo, own, tmp_path):
    repo.write(KNOBS, tuned(STOCK, 50, "forked"))
    assert KNOBS in repo.overlay("export", *own, "--out", tmp_path / "out", expect=1).err
    assert not (tmp_path / "out").exists()
