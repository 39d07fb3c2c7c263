"""A state machine: whatever happens to an install, torch imports and `revert` loses nothing."""

import collections
import os
import random
import re
import shutil
import subprocess

from torch_overlay import cli

from ..installs import DDP, FIRST, SECOND, UTILS, clone_of, record_hash, write_fix
from .stops import kill, stopped_at

VERSION, ADDED = "torch/version.py", "torch/_local/__init__.py"
SHIPPED = ("torch/__init__.py", VERSION, DDP, UTILS)
# Each file needs the one before it, so a half of this fix does not import.
CHAIN = {
    ADDED: "ADDED = 1\n",
    UTILS: ("def _pack_kwargs(", "from torch._local import ADDED\ndef _pack_kwargs("),
    DDP: (FIRST[0], "from torch.distributed.utils import ADDED\n" + FIRST[1]),
}
STEPS = {
    "apply": 5,
    "revert": 2,
    "revert_all": 2,
    "kill": 6,
    "edit": 2,
    "reinstall": 1,
    "upgrade": 1,
    "change_version": 2,
    "toggle_stale_metadata": 1,
}


class Machine:
    def __init__(self, install, patches):
        self.install, self.site, self.patches = install, install.site, patches
        self.shipped = {path: self.read(path) for path in SHIPPED}
        self.imported = set()
        self.seen = collections.Counter()

    def start(self, seed):
        self.chance, self.release = random.Random(seed), 0
        self.reinstall()

    def read(self, path):
        return (self.site / path).read_bytes() if (self.site / path).exists() else None

    def write(self, path, content):
        (self.site / path).unlink(missing_ok=True)  # it may be a hard link
        (self.site / path).parent.mkdir(exist_ok=True)
        (self.site / path).write_bytes(content)

    def argv(self, command, *names):
        return [command, *names, f"--patches={self.patches}", f"--python={self.install.python}"]

    def some_fixes(self):
        return self.chance.choice((["chain"], ["lone"], ["chain", "lone"]))

    def command(self, *words):
        """It does its work, or refuses and changes nothing."""
        cli.main(self.argv("status", "lone"))  # settles a command that was cut off
        before = self.state()
        code = cli.main(self.argv(*words))
        assert code == 0 or (code == 1 and self.edits and self.state() == before)
        self.seen[words[0], code] += 1
        return code

    def state(self):
        return {
            path: self.read(path) for path in (*self.stock, ADDED, ".torch-overlay/journal.json")
        }

    def apply(self):
        names = self.some_fixes()
        if not self.command("apply", *names):
            assert cli.main([*self.argv("status", *names), "--check"]) == 0

    def revert(self):
        self.command("revert", *self.some_fixes())

    def revert_all(self):
        while self.command("revert"):
            path = self.edits.pop()
            self.write(path, self.read(path).removesuffix(b"# mine\n"))
        exact = {p: text + b"# mine\n" * self.edits.count(p) for p, text in self.stock.items()}
        assert self.state() == exact | {ADDED: None, ".torch-overlay/journal.json": None}
        assert not (self.site / ".torch-overlay").exists()
        assert not list(self.site.glob("torch/[dn_]*/**/*.torch-overlay-new"))

    def kill(self):
        argv = self.argv(self.chance.choice(("apply", "revert")), *self.some_fixes())
        stopped_at(self.chance.randint(1, 36), kill, argv)
        self.seen["cut off while renaming"] += (
            self.site / ".torch-overlay/committed.json"
        ).exists()

    def edit(self):
        self.edits.append(self.chance.choice((DDP, UTILS)))
        self.write(self.edits[-1], self.read(self.edits[-1]) + b"# mine\n")

    def reinstall(self):
        """As pip does, which removes what RECORD lists, or as conda, which removes its own."""
        for record in self.site.glob("torch-2.10*.dist-info/RECORD"):
            if self.chance.random() < 0.5 and ADDED.encode() in record.read_bytes():
                (self.site / ADDED).unlink(missing_ok=True)
            shutil.rmtree(record.parent)
        files = dict(self.shipped)
        for path in (VERSION, DDP, *self.chance.choice(([], [UTILS]))) if self.release else ():
            files[path] += b"# release %d\n" % self.release
        rows = (f"{path},{record_hash(text)},{len(text)}\n" for path, text in files.items())
        files[f"torch-2.10.{self.release}.dist-info/RECORD"] = "".join(rows).encode()
        for path, content in files.items():
            self.write(path, content)
        self.stock, self.edits = files, []

    def upgrade(self):
        self.release += 1
        self.reinstall()

    def change_version(self):
        self.stock[VERSION] += b"__version__ += '.1'\n"
        self.write(VERSION, self.stock[VERSION])

    def toggle_stale_metadata(self):
        stale = self.site / "torch-2.1.0.dist-info"
        if stale.exists():
            shutil.rmtree(stale)
        else:
            self.write(stale / "RECORD", b"torch/__init__.py,sha256=old,1\n")

    def assert_torch_imports(self):
        code = tuple(re.sub(rb"# (mine|release \d+)\n", b"", self.read(p) or b"") for p in CHAIN)
        if code not in self.imported:
            subprocess.run([self.install.python, "-B", "-c", "import torch"], check=True)
            self.imported.add(code)


def test_any_history(torch_python, tmp_path):
    with clone_of(torch_python) as install:
        write_fix(tmp_path, "chain", install.site, CHAIN)
        write_fix(tmp_path, "lone", install.site, {DDP: SECOND})
        machine = Machine(install, tmp_path)
        for seed in range(int(os.environ.get("HISTORIES", 15))):
            machine.start(seed)
            steps = machine.chance.choices(list(STEPS), STEPS.values(), k=12)
            for step in (*steps, "revert_all"):
                print(f"seed {seed}: {step}")
                getattr(machine, step)()
                machine.assert_torch_imports()
    kinds = [(command, code) for command in ("apply", "revert") for code in (0, 1)]
    assert all(machine.seen[kind] for kind in (*kinds, "cut off while renaming")), machine.seen
