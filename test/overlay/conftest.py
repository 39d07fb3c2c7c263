import compileall
import gc
import shutil
import subprocess
import sys

import pytest

from devtools import envs, history, release_repo
from torch_overlay.authoring import sources
from torch_overlay.errors import OverlayError
from torch_overlay.patchset import versions
from torch_overlay.system.cache import cache_dir

from . import installs, repos


def pytest_collection_finish():
    """Many commands run in this process, which collects garbage as seldom as the program does."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture(scope="session")
def torch_python():
    """The interpreter of a real, unpatched torch 2.10. It is shared: never apply to it."""
    return envs.ensure("2.10.0")


@pytest.fixture(scope="session")
def release_sources():
    """Call with a release such as "2.10" for the read-only folder that holds its `torch/`."""
    return lambda name: sources.fetch(versions.resolve(name))


@pytest.fixture
def install(tmp_path, release_sources):
    """The sources of 2.10 as an install to write to. Its torch cannot be imported."""
    made = installs.empty_environment(tmp_path / "an énv")
    made.put(release_sources("2.10"))
    return made


@pytest.fixture
def patches(tmp_path, release_sources):
    """A user's folder: `first` and `second` share a file, and `second` adds a package."""
    folder, base = tmp_path / "my pätches", release_sources("2.10")
    installs.write_fix(folder, "first", base, {installs.DDP: installs.FIRST})
    added = {"torch/_local/__init__.py": "ADDED = 1\n"}
    installs.write_fix(folder, "second", base, {installs.DDP: installs.SECOND, **added})
    return folder


@pytest.fixture(scope="session")
def real_install(torch_python):
    """A working torch 2.10 to write to, with neither pytest nor this package.

    Its files are hard links into the shared environment, as conda's are into its cache.
    """
    with installs.clone_of(torch_python) as clone:
        yield clone


@pytest.fixture(scope="session")
def from_a_wheel(tmp_path_factory):
    """A folder, for PYTHONPATH, in which this package was installed from its wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    source, site = folder / "source", folder / "site"
    for name in ("torch_overlay", "patches", "test/distributed"):
        shutil.copytree(installs.REPO / name, source / name)  # a build writes beside its sources
    for name in ("setup.cfg", "pyproject.toml", "README.md", "NOTICE"):
        shutil.copy(installs.REPO / name, source)
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, source], check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, wheel], check=True)
    shutil.rmtree(source)
    return site


@pytest.fixture
def surroundings(tmp_path, monkeypatch):
    """A git config and a cache of the test's own. Release sources stay shared."""
    config = tmp_path / "gitconfig"
    config.write_text(
        "[user]\nname = Cloner\nemail = cloner@example.invalid\nuseConfigOnly = true\n"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_EDITOR", "true")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.delenv(f"GIT_{role}_NAME", raising=False)
        monkeypatch.delenv(f"GIT_{role}_EMAIL", raising=False)
    (cache_dir() / "sources").mkdir(parents=True, exist_ok=True)
    cache = tmp_path / "my cäche"
    cache.mkdir()
    (cache / "sources").symlink_to(cache_dir() / "sources")
    monkeypatch.setenv("TORCH_OVERLAY_CACHE", str(cache))


@pytest.fixture(scope="session")
def releases_template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template") / "pytorch"
    paths = release_repo.catalog_paths()
    extra = {repos.KNOBS: repos.STOCK.encode(), "README.md": b"PyTorch\n"}
    branches = {f"release/{r}": release_repo.files_of(r, paths) | extra for r in repos.RELEASES}
    release_repo.build(folder, branches)
    return folder


@pytest.fixture
def repo(releases_template, surroundings, tmp_path):
    """Four release branches, with the real files that the catalog reads. It is on 2.10."""
    made = repos.Repo(shutil.copytree(releases_template, tmp_path / "my förk"))
    made.git("update-index", "--refresh")
    return made


@pytest.fixture
def own(tmp_path):
    """The options that add the small fixes of `repos.write_fixes`."""
    repos.write_fixes(tmp_path / "own fixes")
    return ("--patches", tmp_path / "own fixes")


@pytest.fixture
def backport(own):
    """Call with a repository to backport the small fixes."""

    def call(repo, *args, onto=(repos.BRANCH,), expect=0):
        fixes = ("--fix", "second", "--fix", "third")
        return repo.overlay("backport", *own, *fixes, "--onto", *onto, *args, expect=expect)

    return call


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """This project as it was when journal format 1 and fix folder format 1 were released."""
    return unpacked("3ff5683", tmp_path_factory.mktemp("first-release"))


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    """This project as it was when a command with no flag still took every fix."""
    return unpacked("10dfa21", tmp_path_factory.mktemp("last-release"))


def unpacked(commit, folder):
    try:
        history.unpack(commit, folder)
    except OverlayError:
        pytest.skip(f"needs the history of this repository, back to {commit}")
    compileall.compile_dir(folder / "torch_overlay", quiet=1)  # as pip does
    return folder
