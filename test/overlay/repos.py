"""Test repositories, the command line on them, and small fixes to provoke conflicts with."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from devtools import release_repo
from torch_overlay.patchset.mailbox import format_patch

from .installs import empty_environment, in_this_process

RELEASES = ("2.10", "2.5", "2.8", "2.13")
BRANCH, TOPIC = "release/2.10", "backport/release/2.10"
KNOBS, ADDED = "torch/knobs.py", "torch/extras/added.py"
STOCK = "".join(f"setting_number_{n} = default_value({n})\n" for n in range(60))


def line(number, value="default"):
    return f"setting_number_{number} = {value}_value({number})\n"


def tuned(text, number, value="tuned"):
    assert line(number) in text
    return text.replace(line(number), line(number, value))


def write_fixes(folder):
    """`second` requires `first`, has its line as context and adds a file. `third` stands alone."""
    first = tuned(STOCK, 10)
    changes = {
        "first": ([], {KNOBS: (STOCK, first)}),
        "second": (["first"], {KNOBS: (first, tuned(first, 13)), ADDED: (None, "ADDED = 1\n")}),
        "third": ([], {KNOBS: (STOCK, tuned(STOCK, 50))}),
    }
    for name, (requires, files) in changes.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "fix.toml").write_text(f'summary = "Tune {name}"\nrequires = {requires}\n')
        before, after = (
            {path: sides[n] and sides[n].encode() for path, sides in files.items()} for n in (0, 1)
        )
        patch = format_patch(f"[Knobs] Tune {name}\n\nIt was slow.", before, after)
        (folder / name / "local.patch").write_bytes(patch)


def install_of(release, folder):
    """An environment whose torch has the files that the catalog reads."""
    install = empty_environment(folder)
    for path, content in release_repo.files_of(release, release_repo.catalog_paths()).items():
        Repo(install.site).write(path, content.decode())
    return install


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def states(self):
        return {fix["name"]: fix["state"] for fix in self.json["fixes"]}

    @property
    def branch(self):
        return self.json["branches"][0]


def overlay(*args, expect=0):
    ended = in_this_process(*args)
    done = Done(ended.returncode, ended.stdout, ended.stderr)
    assert done.code == expect, done.out + done.err
    return done


@dataclass
class Repo:
    root: Path

    def git(self, *args, check=True):
        done = subprocess.run(["git", "-C", self.root, *args], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.rstrip("\n")

    def overlay(self, command, *args, expect=0):
        return overlay(command, "--checkout", self.root, *args, expect=expect)

    def read(self, path):
        return (self.root / path).read_bytes().decode()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(text.encode())

    def show(self, revision, path=KNOBS):
        return self.git("show", f"{revision}:{path}") + "\n"

    def commit(self, files, *options):
        for path, text in files.items():
            self.write(path, text)
        self.git("add", "--all")
        self.git("commit", "-q", "-m", "A change of the fork", *options)

    def clone(self, *options):
        folder = self.root.with_name("clone")
        self.git("config", "uploadpack.allowFilter", "true")
        self.git("clone", "-q", *options, self.root.as_uri(), folder)
        return Repo(folder)

    def hook(self, script, folder=".git/hooks", name="pre-commit"):
        self.write(f"{folder}/{name}", f"#!/bin/sh\n{script}\n")
        (self.root / folder / name).chmod(0o755)

    def fixes_between(self, old, new):
        trailers = "--format=%(trailers:key=Overlay-Fix,valueonly)"
        return self.git("log", "--reverse", trailers, f"{old}..{new}").split()

    def tree(self, revision):
        return self.git("rev-parse", f"{revision}^{{tree}}")

    def files(self):
        paths = (path.relative_to(self.root) for path in self.root.rglob("*") if path.is_file())
        return {p.as_posix(): (self.root / p).read_bytes() for p in paths if p.parts[0] != ".git"}

    def users_state(self):
        """What no backport may change."""
        asked = ("rev-parse HEAD", "branch --show-current", "ls-files -s", "config --local -l")
        return self.files(), [self.git(*words.split()) for words in asked]

    def whole_state(self):
        return self.users_state(), self.git("for-each-ref"), self.git("worktree", "list")

    def work_trees(self):
        return len(self.git("worktree", "list").splitlines())
