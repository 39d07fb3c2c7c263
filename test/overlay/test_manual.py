"""The README and the guide work as written, and every link of our Markdown leads somewhere.

Each page's commands run in order, for a reader who has torch 2.10, a fork and a job. A command must
succeed and print what the page shows under it, unless NOT_RUN says why it is left out.
"""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pyflakes
import pytest

from devtools import release_repo
from torch_overlay.system.cache import cache_dir

from . import installs, manual
from .installs import DDP, REPO, UTILS
from .jobs import sandboxes
from .repos import Repo
from .targets.test_wheel import make_wheel

PAGES = [REPO / "README.md", *sorted((REPO / "docs/guide").glob("*.md"))]
MARKDOWN = sorted([*REPO.glob("*.md"), *REPO.glob("docs/**/*.md"), REPO / "patches/README.md"])

# By how the command begins.
NOT_RUN = {
    "pip install ": "needs the network; test_recipes.py installs the package",
    "uv ": "needs the network; test_recipes.py runs it",
    "conda run ": "needs the network; test_recipes.py runs it",
    "gh pr create ": "needs the network",
    "scripts/quickstart": "needs the network, to get torch",
    "scripts/test": "needs the network, and is what runs this test",
    "head=$(scontrol ": "needs a cluster; test_recipes.py runs it",
    "srun ": "needs a cluster; test_recipes.py runs it",
    "docker ": "needs a container engine",
    "ci/run cuda ": "needs a GPU",
    "ci/run rocm ": "needs a GPU",
    "torch-overlay run --device sim ": (
        "would compile the device anew for this copy of torch; testing/test_sim_jobs.py runs it"
    ),
}
PRINTS = {
    "pytest ": " passed",
    "torch-overlay verify ": "proven",
    "torch-overlay check ": "no finding",
    "torch-overlay compare ": "same: ",
    "torch-overlay run -- ": "step 5: loss",
    "ci/run cpu ": "proven",
    "git bisect run ": "Break the job",
}

JOB = """\
import os

import torch
import torch.distributed as dist

model = torch.nn.Linear(4, 1)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(10):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
REPRO = "import torch.distributed.utils as utils\nassert not hasattr(utils, 'BROKEN')\n"
LOG = """\
[rank0]: Traceback (most recent call last):
[rank0]:   File "examples/dataclass_output.py", line 58, in main
[rank0]:     loss.backward()
[rank0]:   File "/venv/torch/autograd/__init__.py", line 364, in backward
[rank0]:     _engine_run_backward(
[rank0]: RuntimeError: setStorage: sizes [16, 16], strides [16, 1], storage offset 0, and itemsize \
4 requiring a storage size of 1024 are out of bounds for storage of size 0
"""
PROGRAMS = {
    "torch-overlay": ("torch_overlay.__main__", "start"),
    "torchrun": ("torch.distributed.run", "main"),
    "pytest": ("pytest", "console_main"),
}
# torchrun reads these as its options, so that its ranks meet on a free port of the loopback.
LOOPBACK = {
    "PET_RDZV_BACKEND": "c10d",
    "PET_RDZV_ENDPOINT": "127.0.0.1:0",
    "PET_LOCAL_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def entry_for(command, table, default=None):
    return next((value for start, value in table.items() if command.startswith(start)), default)


def commands_of(page):
    return manual.commands_in(page.read_text())


def commands_to_run(page):
    """A run of the reader's job changes nothing, so no page repeats one of the README's."""
    in_readme = [command.text for command in commands_of(PAGES[0])]
    chosen = []
    for command in commands_of(page):
        is_repeat = page != PAGES[0] and command.text in in_readme and not command.shown
        if not entry_for(command.text, NOT_RUN) and not (is_repeat and " -- " in command.text):
            chosen.append(command)
    return chosen


@dataclass
class Reader:
    home: Path
    folder: Path
    variables: dict[str, str]

    def type(self, command):
        """A closing `-- ...` stands for the reader's own job."""
        if command.endswith(" -- ..."):
            command = command.removesuffix("...") + "python train.py"
        where = self.home / "folder"
        done = subprocess.run(
            ["bash", "-c", f'{command}\ncode=$?; pwd >"{where}"; exit $code'],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        self.folder = Path(where.read_text().rstrip("\n"))
        return done


@pytest.fixture(scope="module")
def environment(torch_python):
    """A copy of torch 2.10 to write to, with this package, pytest and their programs."""
    with installs.clone_of(torch_python) as clone:
        (clone.site / "manual.pth").write_text(f"{REPO}\n{clone.cache}\n")
        (clone.site / "pyflakes").symlink_to(Path(pyflakes.__file__).parent)
        for name, (module, function) in PROGRAMS.items():
            program = clone.python.with_name(name)
            program.unlink(missing_ok=True)  # a hard link into the shared environment
            script = f"from {module} import {function}\nraise SystemExit({function}())\n"
            program.write_text(f"#!{clone.python}\n{script}")
            program.chmod(0o755)
        yield clone


@pytest.fixture(scope="module")
def fork_template(tmp_path_factory):
    """Release branches in one line of history. 2.10 has commits after its tag, and main a fix."""
    fork = Repo(tmp_path_factory.mktemp("fork") / "pytorch")
    releases = ("2.8", "2.10", "2.11", "2.13")
    paths = {*release_repo.catalog_paths(), DDP, UTILS}
    release_repo.build_releases(fork.root, releases, paths, in_line=True)
    for release in ("2.10", "2.11"):
        fork.git("tag", f"v{release}.0", f"release/{release}")
    fork.git("switch", "-c", "main", "v2.10.0")
    fork.commit({DDP: fork.read(DDP).replace(*installs.SECOND)})
    fork.git("switch", "release/2.10")
    fork.commit({"NOTES": "A fork\n"})
    fork.commit({UTILS: fork.read(UTILS) + "\n\nBROKEN = True\n"}, "-m", "Break the job")
    fork.commit({"NOTES": "Our fork\n"})
    return fork


@pytest.fixture
def reader(environment, fork_template, tmp_path):
    """The reader stands in a copy of this project, and has the files that the pages name."""
    clone = tmp_path / "torch-overlay"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    shutil.copytree(REPO, clone, ignore=ignored)
    (clone / "train.py").write_text(JOB)
    (clone / "job.log").write_text(LOG)
    make_wheel(clone)
    (tmp_path / "repro.py").write_text(REPRO)
    shutil.copytree(fork_template.root, tmp_path / "pytorch")
    Repo(tmp_path / "pytorch").git("update-index", "--refresh")
    (tmp_path / "venvs").mkdir()
    (tmp_path / "venvs/2.10").symlink_to(environment.python.parents[1])
    cache = tmp_path / ".cache/torch-overlay"
    cache.mkdir(parents=True)
    (cache / "sources").symlink_to(cache_dir() / "sources")
    variables = {
        "HOME": str(tmp_path),
        "PATH": os.pathsep.join([str(environment.python.parent), os.environ["PATH"]]),
        "COMMIT": fork_template.git("rev-parse", "main"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "OMP_NUM_THREADS": "1",
        "COLUMNS": "200",
        **LOOPBACK,
    }
    yield Reader(tmp_path, clone, variables)
    environment.succeed("revert")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_to_run(page)], ids=lambda page: page.name
)
def test_the_commands_work_as_written(page, reader):
    for command in commands_to_run(page):
        if command.text.startswith(("torch-overlay check ", "torch-overlay compare ")):
            sandboxes.require()
        done = reader.type(command.text)
        transcript = f"$ {command.text}\n{done.stdout}"
        assert done.returncode == 0, transcript
        assert entry_for(command.text, PRINTS, "") in done.stdout, transcript
        assert manual.lines_not_printed(command.shown, done.stdout) == [], transcript


@pytest.mark.parametrize("start", [*NOT_RUN, *PRINTS])
def test_each_entry_is_for_a_command_of_the_manual(start):
    assert any(command.text.startswith(start) for page in PAGES for command in commands_of(page))


@pytest.mark.parametrize("page", MARKDOWN, ids=lambda page: str(page.relative_to(REPO)))
def test_links_lead_somewhere(page):
    assert manual.broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    links = "[a](#whats-here) [b](page.md#comment) [c](gone.md) [d](https://example.invalid)"
    page.write_text(f"# What's `here`?\n{links}\n```sh\n# comment\n```\n")
    assert manual.broken_links(page) == ["page.md#comment", "gone.md"]


def test_commands_and_their_output_are_found():
    script = "```sh\n# why\none \\\n  --two  # how\n```\n"
    console = "```console\n$ three\nfour ... five\nsix\n```\n"
    first, second = manual.commands_in(f"{script}```python\nseven\n```\n{console}")
    assert (first.text, second.text) == ("one --two", "three")
    assert manual.lines_not_printed(second.shown, "four  and\nfive") == ["six"]
