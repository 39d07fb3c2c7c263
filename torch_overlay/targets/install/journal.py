"""The record of what `apply` did to an install. See docs/reference/formats.md."""

import base64
import json
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch_overlay.errors import OverlayError
from torch_overlay.patchset import patch_parser
from torch_overlay.patchset.diffs import is_torch_path
from torch_overlay.patchset.fixes import Fix, Variant
from torch_overlay.targets.install.transaction import STATE_FOLDER, File, digest, is_inside

FORMAT = 1
PATH = f"{STATE_FOLDER}/journal.json"


@dataclass(frozen=True)
class Entry:
    original: File | None  # None: a patch made this file
    written: str | None  # the digest of what we left there
    bytecode: dict[str, File] = field(default_factory=dict)  # the original's, by path


@dataclass(frozen=True)
class Journal:
    build: str  # see `survey.build_of`
    fixes: tuple[Fix, ...] = ()  # in order, each with the variants that went on
    files: dict[str, Entry] = field(default_factory=dict)  # RECORD among them
    folders: frozenset[str] = frozenset()  # those that we made

    @property
    def sources(self) -> dict[str, Entry]:
        return {path: entry for path, entry in self.files.items() if path.startswith("torch/")}


def dump(journal: Journal) -> bytes:
    body = {
        "build": journal.build,
        "fixes": [
            {
                "name": fix.name,
                "requires": list(fix.requires),
                "own": fix.own,
                "variant": variant.name,
                "patch": _pack(variant.text),
            }
            for fix in journal.fixes
            for (variant,) in fix.series
        ],
        "files": {
            path: {
                "original": _dump_file(entry.original) if entry.original else None,
                "written": entry.written,
                "bytecode": {name: _dump_file(file) for name, file in entry.bytecode.items()},
            }
            for path, entry in journal.files.items()
        },
        "folders": sorted(journal.folders),
    }
    return json.dumps({"format": FORMAT, "sha256": _checksum(body), **body}, indent=1).encode()


def load(root: Path, name: str = PATH) -> Journal | None:
    path = root / name
    try:
        body = json.loads(path.read_bytes())
        version = body.pop("format")
        if version > FORMAT:
            raise OverlayError(
                f"the journal {path} has format {version}, from a newer torch-overlay",
                "Nothing was changed. Upgrade torch-overlay.",
            )
        if version != FORMAT or body.pop("sha256") != _checksum(body):
            raise ValueError("its checksum is wrong")
        return _parse(body)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zlib.error):
        raise OverlayError(
            f"damaged journal {path}",
            "Nothing was changed. Restore it from a backup. Or delete it: "
            "`torch-overlay revert --reverse` then takes the patches off without it.",
        ) from None


def _parse(body: dict[str, Any]) -> Journal:
    fixes: dict[str, Fix] = {}
    for entry in body["fixes"]:  # one for each patch of a series
        (commit,) = patch_parser.parse(_unpack(entry["patch"]))
        fix = fixes.get(entry["name"]) or Fix(
            entry["name"], requires=tuple(entry["requires"]), own=entry.get("own", False)
        )
        fixes[fix.name] = replace(fix, series=(*fix.series, (Variant(entry["variant"], *commit),)))
    files = {
        path: Entry(
            _load_file(entry["original"]) if entry["original"] else None,
            entry["written"],
            {name: _load_file(file) for name, file in entry["bytecode"].items()},
        )
        for path, entry in body["files"].items()
    }
    paths = [*files, *body["folders"], *(name for e in files.values() for name in e.bytecode)]
    if not all(is_torch_path(p) or (is_inside(p) and p.endswith("/RECORD")) for p in paths):
        raise ValueError("it names a path outside torch")
    return Journal(body["build"], tuple(fixes.values()), files, frozenset(body["folders"]))


def _checksum(body: dict[str, Any]) -> str | None:
    return digest(json.dumps(body, sort_keys=True).encode())


def _dump_file(file: File) -> dict[str, Any]:
    return vars(file) | {"content": _pack(file.content)}


def _load_file(entry: dict[str, Any]) -> File:
    return File(_unpack(entry["content"]), entry["mode"], entry["mtime_ns"], entry["link"])


def _pack(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def _unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))
