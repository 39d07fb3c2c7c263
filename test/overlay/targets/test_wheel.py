import base64
import csv
import hashlib
import io
import random
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import pytest

from devtools import release_repo

from ..installs import empty_environment
from ..repos import overlay

TAGS = "py3-none-any"
DDP = "torch/nn/parallel/distributed.py"
LIBRARY = "torch/lib/libtorch.so"


class Unseekable(io.FileIO):
    """zipfile then writes each member's sizes after its data, as some vendors' tools do."""

    def seek(self, *args):
        raise OSError


def make_wheel(folder, version="2.10.0+rocm7.1", files=(), opener=io.FileIO):
    stem = f"torch-{version}"
    members = release_repo.files_of("2.10", release_repo.catalog_paths()) | {
        "torch/version.py": f"__version__ = '{version}'\n".encode(),
        "torch/nn/parallel/__pycache__/distributed.cpython-311.pyc": b"stale",
        "torch/a, é.txt": b"",
        LIBRARY: random.Random(0).randbytes(100_000),
        f"{stem}.data/scripts/torchrun": b"#!/bin/sh\n",
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {TAGS}\n",
        f"{stem}.dist-info/RECORD": f"{LIBRARY},sha256=wrong,1\n",
        **dict(files),
    }
    path = folder / f"{stem}-{TAGS}.whl"
    with opener(path, "w") as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if name == LIBRARY else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return path


def patched(wheel, out, *args):
    return Path(overlay("wheel", wheel, "--out", out, "--json", *args).json["torch"]["path"])


def test_pip_installs_it_and_status_says_applied(tmp_path):
    result = patched(make_wheel(tmp_path), tmp_path / "an öut")
    install = empty_environment(tmp_path / "env")
    pip = [sys.executable, "-m", "pip", "--python", install.python, "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "-q", "--no-index", "--no-compile", result], check=True)
    states = overlay("status", "--python", install.python, "--check", "--json").states
    assert states["fsdp2-dataclass"] == "applied"
    (info,) = install.site.glob("torch-*.dist-info")
    assert "Version: 2.10.0+rocm7.1.overlay" in (info / "METADATA").read_text()
    assert (install.site / LIBRARY).stat().st_mode & 0o100
    assert install.python.with_name("torchrun").exists()


@pytest.mark.parametrize("opener", [io.FileIO, Unseekable])
def test_the_record_is_true_even_where_the_vendors_was_not(tmp_path, opener):
    source = make_wheel(tmp_path, opener=opener)
    with zipfile.ZipFile(patched(source, tmp_path / "out")) as new, zipfile.ZipFile(source) as old:
        *names, record = new.namelist()
        wanted = [[record, "", ""]]
        for name in names:
            digest = base64.urlsafe_b64encode(hashlib.sha256(new.read(name)).digest()).decode()
            wanted.append([name, f"sha256={digest.rstrip('=')}", str(len(new.read(name)))])
        assert sorted(csv.reader(new.read(record).decode().splitlines())) == sorted(wanted)
        assert new.read(LIBRARY) == old.read(LIBRARY) and new.read(DDP) != old.read(DDP)
        assert not [name for name in names if name.endswith(".pyc")]


def test_the_label_follows_the_content(tmp_path):
    source = make_wheel(tmp_path, "2.10.0")
    whole, one = patched(source, tmp_path), patched(source, tmp_path, "--fix", "fsdp2-dataclass")
    assert whole != one and whole.name.startswith("torch-2.10.0+overlay")
    assert patched(one, tmp_path).name.count("overlay") == 1
    assert patched(whole, tmp_path) == whole
    renamed = source.rename(tmp_path / "download.whl")
    assert patched(renamed, tmp_path / "again").read_bytes() == whole.read_bytes()
    assert (tmp_path / "again" / whole.name).exists()


def test_memory_does_not_grow_with_a_member(tmp_path):
    source = make_wheel(tmp_path, files={LIBRARY: bytes(64 << 20)})
    patched(source, tmp_path / "warm")
    tracemalloc.start()
    try:
        done = overlay("wheel", source, "--out", tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    assert "100%" in done.err


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-5000])


def flipped(path):
    with zipfile.ZipFile(path) as archive:
        at = archive.getinfo(LIBRARY).header_offset + 50_000
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def of_another_package(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("numpy/__init__.py", "")


def without_metadata(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("torch/__init__.py", "")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (cut_off, "cut off"),
        (flipped, "damaged"),
        (of_another_package, "not a torch wheel"),
        (without_metadata, "is not a wheel"),
        (Path.unlink, "no such wheel"),
    ],
)
def test_a_bad_wheel_is_named_and_nothing_is_written(tmp_path, spoil, message):
    source = make_wheel(tmp_path)
    spoil(source)
    assert message in overlay("wheel", source, "--out", tmp_path / "out", expect=2).err
    assert not list(tmp_path.glob("out/*"))


def test_a_conflict_writes_no_wheel(tmp_path, patches):
    source = make_wheel(tmp_path, files={DDP: b"# a vendor's own\n"})
    done = overlay("wheel", source, "--patches", patches, "--out", tmp_path / "out", expect=1)
    assert DDP in done.err and not (tmp_path / "out").exists()
