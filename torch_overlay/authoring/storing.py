"""The files that hold a fix, from the fix as it is on each release."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from torch_overlay.authoring import condensing
from torch_overlay.authoring.condensing import Revision
from torch_overlay.authoring.ports import Port
from torch_overlay.errors import ConflictError
from torch_overlay.patchset import commit_messages, folders, versions, woven
from torch_overlay.patchset.fixes import Fix
from torch_overlay.system import atomic


@dataclass(frozen=True)
class Stored:
    fix: Fix  # as it will be read back
    files: dict[str, bytes]  # its patches and modules, by their paths in its folder


def stored(fix: Fix, ports: Mapping[str, Port]) -> Stored:
    releases = sorted(ports, key=versions.numbers)
    patches = {release: ports[release].patches for release in releases}
    newest = ports[releases[-1]]
    for release in releases:
        if len(patches[release]) != len(newest.messages) or not all(a for _, a in patches[release]):
            raise ConflictError(
                f"on {release}, {fix.name} would lack a patch that it has on another release",
                "Nothing was written. Each release takes the whole series: "
                "make that patch a fix of its own.",
            )
    files: dict[str, bytes] = {}
    modules: dict[str, bytes] = {}
    for index, message in enumerate(newest.messages):
        revisions = {
            release: Revision(
                commit_messages.with_trailer(ports[release].messages[index], fix.name),
                ports[release].trees[index],
                patches[release][index][1],
            )
            for release in releases
        }
        try:
            files[_file_name(index, message)] = condensing.condense(revisions, modules)
        except condensing.Ambiguous as error:
            raise ConflictError(
                f"on {error}, another release's form of {fix.name} would be taken for its own",
                "Nothing was written. Make the same change on both releases.",
            ) from None
    span = woven.releases_of(next(iter(files.values())))
    assert span
    series = tuple(woven.variants(text, span, modules.__getitem__) for text in files.values())
    return Stored(replace(fix, series=series, releases=span), files | modules)


def present(fix: Fix) -> dict[str, bytes]:
    """The files in the fix's folder that `save` writes anew."""
    folder = fix.folder
    assert folder
    patches = (p for p in folders.patch_files(folder) if folders.is_in_series(p) or _is_release(p))
    modules = (p for p in (folder / woven.MODULES).rglob("*") if "__pycache__" not in p.parts)
    paths = [*patches, *(filter(Path.is_file, modules) if fix.releases else ())]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write(old: Fix, new: Stored) -> None:
    """Into the new fix's folder, which starts as a copy of the old one's if it is another."""
    folder = new.fix.folder
    assert folder and old.folder
    if folder != old.folder:
        shutil.copytree(old.folder, folder, copy_function=shutil.copyfile)
        for each in (folder, *filter(Path.is_dir, folder.rglob("*"))):
            each.chmod(0o755)
    description = (folder / "fix.toml").read_bytes()
    if description[:2] not in (b"\xff\xfe", b"\xfe\xff"):  # UTF-16 is left as it is
        line = b"format = %d" % folders.FORMAT
        description, count = re.subn(rb"(?m)^(\xef\xbb\xbf)?format *= *\d+", line, description)
        if not count:
            description = line + b"\n" + description.removeprefix(b"\xef\xbb\xbf")
    files = dict.fromkeys(present(old)) | new.files | {"fix.toml": description}
    atomic.write({folder / name: content for name, content in files.items()})


def _is_release(path: Path) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+(\.\d+)?", path.stem))


def _file_name(index: int, message: str) -> str:
    subject = re.sub(r"^(\[[^\]]*\] *)+", "", message.partition("\n")[0])
    words = re.findall(r"[a-z0-9]+", subject.lower())
    slug = "-".join(words)[:52].rpartition("-")[0] if len("-".join(words)) > 52 else "-".join(words)
    return f"{index + 1:04}-{slug or 'patch'}.patch"
