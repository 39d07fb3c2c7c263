"""A wheel as a source tree, and a patched copy of it, written as a stream."""

import hashlib
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.version import InvalidVersion, Version

from torch_overlay.errors import OverlayError
from torch_overlay.planning.plan import Plan
from torch_overlay.planning.trees import Changes
from torch_overlay.system import atomic
from torch_overlay.targets import wheel_fixes, wheel_record

_CHUNK = 1 << 20
_VERSION = re.compile(rb"^(Version: *)(\S+)", re.M)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, struct.error, NotImplementedError)

Progress = Callable[[int], None]  # told how many more bytes of the wheel are done


@dataclass(frozen=True)
class Wheel:
    path: Path
    archive: zipfile.ZipFile

    def read(self, path: str) -> bytes | None:
        return self.archive.read(path) if path in self.members else None

    @cached_property
    def members(self) -> dict[str, zipfile.ZipInfo]:
        return {member.filename: member for member in self.archive.infolist()}

    @cached_property
    def stem(self) -> str:
        """Such as `torch-2.10.0+cpu`. Vendors name the distribution as they like."""
        pattern = re.compile(r"([^/]+-[^/]+)\.dist-info/METADATA")
        stems = [found[1] for name in self.archive.namelist() if (found := pattern.fullmatch(name))]
        if len(stems) != 1 or self.read(f"{stems[0]}.dist-info/WHEEL") is None:
            raise OverlayError(
                f"{self.path} is not a wheel: it needs one .dist-info with METADATA and WHEEL",
                "`pip download --no-deps torch` fetches one.",
            )
        return stems[0]

    @cached_property
    def version(self) -> Version:
        found = _VERSION.search(self.archive.read(f"{self.stem}.dist-info/METADATA"))
        try:
            return Version(found[2].decode(errors="replace") if found else "")
        except InvalidVersion:
            raise OverlayError(
                f"the METADATA of {self.path} has no valid version",
                "pip would refuse it too. Ask its vendor for another.",
            ) from None

    @cached_property
    def carried(self) -> list[wheel_fixes.Carried]:
        """The fixes that an earlier `wheel` put into it."""
        return wheel_fixes.parse(self.read(f"{self.stem}.dist-info/{wheel_fixes.NAME}"))

    @property
    def size(self) -> int:
        return sum(member.compress_size for member in self.archive.infolist())

    def stem_for(self, version: Version) -> str:
        return f"{self.stem.split('-')[0]}-{version}"

    def file_name_for(self, version: Version) -> str:
        """The tags are those of the file's name or, if it was renamed, those in WHEEL."""
        tags = re.fullmatch(r"[^-]+-\d[^-]*-((?:\d[^-]*-)?[^-]+-[^-]+-[^-]+)\.whl", self.path.name)
        if tags:
            return f"{self.stem_for(version)}-{tags[1]}.whl"
        about = self.archive.read(f"{self.stem}.dist-info/WHEEL").decode(errors="replace")
        listed = re.findall(r"^Tag: *([\w.]+)-([\w.]+)-([\w.]+)", about, re.M)
        if not listed:
            raise OverlayError(f"{self.path} has no tags", "Give it back its original name.")
        parts = (".".join(sorted(set(column))) for column in zip(*listed, strict=True))
        return f"{self.stem_for(version)}-{'-'.join(parts)}.whl"


@contextmanager
def opened(path: Path) -> Iterator[Wheel]:
    if not path.is_file():
        raise OverlayError(f"no such wheel: {path}", "`pip download --no-deps torch` fetches one.")
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise zipfile.BadZipFile("it is encrypted")
            if "torch/__init__.py" not in archive.namelist():
                raise OverlayError(
                    f"{path} is not a torch wheel: it has no torch/__init__.py",
                    "Name the wheel of torch itself.",
                )
            yield Wheel(path, archive)
    except _DAMAGE as error:
        raise OverlayError(
            f"{path} is cut off, damaged or not a wheel: {error}",
            "Nothing was written. Download it again.",
        ) from None


def labelled(version: Version, changes: Changes) -> Version:
    """Other changes give another label, since pip takes an equal version for the same content."""
    if not changes:
        return version
    parts = version.local.split(".") if version.local else []
    mark = hashlib.sha256(repr((parts, sorted(changes.items()))).encode()).hexdigest()[:7]
    vendor = [part for part in parts if not re.fullmatch(r"overlay[0-9a-f]{7}", part)]
    return Version(f"{version.public}+{'.'.join([*vendor, f'overlay{mark}'])}")


def write(wheel: Wheel, planned: Plan, folder: Path, progress: Progress) -> Path:
    version = labelled(wheel.version, planned.changes)
    path = folder / wheel.file_name_for(version)
    if folder.exists() and not folder.is_dir():
        raise OverlayError(f"{folder} is not a folder", "Choose another with --out.")
    if path.exists() and path.samefile(wheel.path):
        return path
    with atomic.drafting(path) as draft, zipfile.ZipFile(draft, "w") as out:
        _fill(out, wheel, planned, version, progress)
    return path


def _fill(
    out: zipfile.ZipFile, wheel: Wheel, planned: Plan, version: Version, progress: Progress
) -> None:
    info, changes = f"{wheel.stem}.dist-info", planned.changes
    metadata = wheel.archive.read(f"{info}/METADATA")
    contents = {
        **changes,
        f"{info}/METADATA": _VERSION.sub(rb"\g<1>" + str(version).encode(), metadata, count=1),
        # A signature would be of the old RECORD.
        **dict.fromkeys(f"{info}/RECORD{suffix}" for suffix in ("", ".jws", ".p7s")),
    }
    if planned.steps:
        contents[f"{info}/{wheel_fixes.NAME}"] = wheel_fixes.dump(wheel.carried, wheel, planned)
    stale = tuple(f"{p.parent}/__pycache__/{p.stem}." for p in map(PurePosixPath, changes))
    members = wheel.members
    model = members["torch/__init__.py"]

    def renamed(name: str) -> str:
        top, slash, rest = name.partition("/")
        if top in (info, f"{wheel.stem}.data"):
            top = wheel.stem_for(version) + top.removeprefix(wheel.stem)
        return top + slash + rest

    rows = []
    # The format asks for .dist-info at the end.
    for name in sorted(dict.fromkeys([*members, *contents]), key=lambda n: n.startswith(info)):
        member = members.get(name)
        if member and name not in contents and not name.startswith(stale):
            digest = _copy(out, wheel, member, renamed(name), progress)
            if not member.is_dir():
                rows.append(wheel_record.row(renamed(name), digest, member.file_size))
            continue
        if (content := contents.get(name)) is not None:
            _add(out, renamed(name), content, member or model)
            rows.append(wheel_record.row_for(renamed(name), content))
        progress(member.compress_size if member else 0)
    record = renamed(f"{info}/RECORD")
    _add(out, record, "".join([*rows, wheel_record.row(record)]).encode(), model)


def _entry(name: str, like: zipfile.ZipInfo) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, like.date_time)
    entry.create_system, entry.external_attr = like.create_system, like.external_attr
    entry.compress_type = like.compress_type
    return entry


def _add(out: zipfile.ZipFile, name: str, content: bytes, like: zipfile.ZipInfo) -> None:
    out.writestr(_entry(name, like), content, zipfile.ZIP_DEFLATED)


def _copy(
    out: zipfile.ZipFile, wheel: Wheel, member: zipfile.ZipInfo, name: str, progress: Progress
) -> bytes:
    """Returns the member's SHA-256, since a vendor's RECORD may be wrong."""
    entry = _entry(name, member)
    entry.file_size = member.file_size  # which tells zipfile whether it needs ZIP64
    digest, told = hashlib.sha256(), 0
    with wheel.archive.open(member) as source, out.open(entry, "w") as sink:
        while chunk := source.read(_CHUNK):
            digest.update(chunk)
            sink.write(chunk)
            share = len(chunk) * member.compress_size // member.file_size
            progress(share)
            told += share
    progress(member.compress_size - told)
    return digest.digest()
