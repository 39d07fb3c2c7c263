"""Throwaway installs made of real release sources, and small fixes to put on them."""

import base64
import contextlib
import csv
import functools
import hashlib
import io
import json
import os
import py_compile
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

from devtools.release_repo import catalog_paths
from torch_overlay import cli
from torch_overlay.patchset.mailbox import format_patch

REPO = Path(__file__).parents[2]
DDP = "torch/nn/parallel/distributed.py"
UTILS = "torch/distributed/utils.py"
_TEST_TOOLS = ("pytest", "_pytest", "pluggy", "iniconfig", "xdist", "expecttest")
_LARGE_LIBRARIES = ("transformers", "torch_geometric")  # which no test of a clone trains with


def overlay(*args, env=None, **options):
    variables = {**os.environ, "PYTHONPATH": str(REPO), **(env or {})}
    command = [sys.executable, "-m", "torch_overlay", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, **options)
    assert args[:1] == ("run",) or "run" in args or "Traceback" not in done.stderr, done.stderr
    return done


def in_this_process(*args):
    """It spares a command its start, and the parsing of every patch."""
    words, out, err = list(map(str, args)), io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = cli.main(words)
        except SystemExit as ending:  # argparse's
            code = ending.code
    return subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())


def fingerprint(root):
    """Everything under the folder: bytes, mode and time of each file, and each folder's name."""
    return {
        str(path.relative_to(root)): path.is_dir()
        or (
            hashlib.sha256(path.read_bytes()).digest(),
            path.stat().st_mode,
            path.stat().st_mtime_ns,
        )
        for path in root.rglob("*")
    }


def record_hash(content):
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().strip(
        "="
    )


@dataclass
class Install:
    python: Path
    site: Path
    cache: Path | None = None  # what its files are hard links into
    always_as_a_program: bool = False

    def overlay(self, command, *args, **options):
        starts_nothing = command in ("apply", "revert", "status") or "--dry-run" in args
        if starts_nothing and not options and not self.always_as_a_program:
            return in_this_process(command, "--python", self.python, *args)
        return overlay(command, "--python", self.python, *args, **options)

    def succeed(self, *args, **options):
        done = self.overlay(*args, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def refuse(self, *args, code):
        """Run a command that must fail and change nothing; return its message."""
        before = fingerprint(self.site / "torch")
        done = self.overlay(*args)
        assert done.returncode == code, done.stdout + done.stderr
        assert fingerprint(self.site / "torch") == before
        assert done.stderr.startswith("error: ")
        return done.stderr

    def states(self, *args):
        fixes = json.loads(self.succeed("status", "--json", *args).stdout)["fixes"]
        return {fix["name"]: fix["state"] for fix in fixes}

    def edit(self, path, old, new):
        """As an editor does it: a new file, so that the hard link is left alone."""
        text = (self.site / path).read_text()
        assert old in text
        (self.site / path).unlink()
        (self.site / path).write_text(text.replace(old, new, 1))

    def untrue_record_rows(self):
        (record,) = self.site.glob("torch-*.dist-info/RECORD")
        rows = {row[0]: row[1:] for row in csv.reader(record.read_text().splitlines())}
        files = {str(p.relative_to(self.site)) for p in self.site.glob("torch/**/*") if p.is_file()}
        untrue = files ^ {path for path in rows if path.startswith("torch/")}
        for path in files - untrue:
            content = (self.site / path).read_bytes()
            if rows[path] not in (["", ""], [record_hash(content), str(len(content))]):
                untrue.add(path)
        return untrue

    def put(self, sources):
        """Install as uv does, by hard links. Like pip, leave files that RECORD does not list."""
        for record in self.site.glob("torch-*.dist-info/RECORD"):
            for row in csv.reader(record.read_text().splitlines()):
                (self.site / row[0]).unlink(missing_ok=True)
            shutil.rmtree(record.parent)
        self.cache = self.site.parents[3] / f"cache-{sources.name}"
        rows = []
        for path in _installed_paths():
            if (source := sources / path).exists():
                for root in (self.cache, self.site):
                    (root / path).parent.mkdir(parents=True, exist_ok=True)
                if not (self.cache / path).exists():
                    shutil.copyfile(source, self.cache / path)
                (self.site / path).unlink(missing_ok=True)
                os.link(self.cache / path, self.site / path)
                rows.append((path, record_hash(source.read_bytes()), source.stat().st_size))
        for path in (DDP, UTILS):
            rows.append((Path(py_compile.compile(self.site / path)).relative_to(self.site), "", ""))
        record = self.site / f"torch-{sources.name}.dist-info" / "RECORD"
        record.parent.mkdir()
        with record.open("w", newline="") as file:
            csv.writer(file).writerows([*rows, (record.relative_to(self.site), "", "")])


@functools.cache
def _installed_paths():
    return sorted({*catalog_paths(), DDP, UTILS, "torch/version.py"})


def empty_environment(folder):
    venv.create(folder, symlinks=True)
    site = sysconfig.get_path("purelib", vars={"base": str(folder)})
    return Install(folder / "bin" / "python", Path(site))


@contextlib.contextmanager
def clone_of(python):
    source = python.parents[1]

    def left_out(folder, names):
        if Path(folder).name == "site-packages":
            return (*_TEST_TOOLS, *_LARGE_LIBRARIES)
        return ("include", "share") if Path(folder) == source else ("terminfo",)

    with tempfile.TemporaryDirectory(dir=source.parents[1]) as scratch:
        clone = Path(scratch, "env")
        shutil.copytree(source, clone, symlinks=True, ignore=left_out, copy_function=os.link)
        (clone / "include").symlink_to(source / "include")
        site = next(clone.glob("lib/python3.*/site-packages")).resolve()
        yield Install(clone / "bin" / "python", site, source / site.relative_to(clone))


def write_fix(patches, name, base, edits, toml=""):
    """`edits` maps a path to (old text, new text), or to the whole text of a new file.

    `base` is the folder that holds torch/, or the result of the fix that this one builds on.
    """
    before, after = {}, {}
    for path, edit in edits.items():
        if isinstance(edit, str):
            before[path], after[path] = None, edit.encode()
            continue
        before[path] = base[path] if isinstance(base, dict) else (base / path).read_bytes()
        assert edit[0].encode() in before[path]
        after[path] = before[path].replace(edit[0].encode(), edit[1].encode(), 1)
    (patches / name).mkdir(parents=True, exist_ok=True)
    (patches / name / "fix.toml").write_text(f'summary = "{name}"\n{toml}')
    (patches / name / "2.10.0.patch").write_bytes(format_patch(name, before, after))
    return after


# Two lines near the top of DDP's module that no fix of ours touches, far enough apart.
FIRST = ("def _cast_buffers(", "FIRST_LOCAL_FIX = 'the first revision'\ndef _cast_buffers(")
SECOND = ("class _MixedPrecision:\n", "class _MixedPrecision:  # the second local fix\n")
