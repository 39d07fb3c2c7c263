"""The files that hold a fix, from the fix as it is on each release."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from torch_overlay.authoring import ports as porting
from torch_overlay.authoring import shared_forms
from torch_overlay.authoring.ports import Port
from torch_overlay.authoring.shared_forms import Form
from torch_overlay.errors import ConflictError
from torch_overlay.patchset import commit_messages, folders, mailbox, notes, versions, woven
from torch_overlay.patchset.catalog import Catalog
from torch_overlay.patchset.fixes import Fix
from torch_overlay.system import atomic


@dataclass(frozen=True)
class Stored:
    fix: Fix  # as it will be read back
    files: dict[str, bytes]  # its patch files, by name


def stored(fix: Fix, ports: Mapping[str, Port], catalog: Catalog) -> Stored:
    by_age = {release: ports[release] for release in sorted(ports, key=versions.numbers)}
    length = max(len(port.messages) for port in ports.values())
    for release, port in by_age.items():
        if len(port.patches) != length or not all(after for _, after in port.patches):
            raise ConflictError(
                f"on {release}, {fix.name} would lack a patch that it has on another release",
                "Nothing was written. Each release takes the whole series: "
                "make that patch a fix of its own.",
            )
    try:
        forms = shared_forms.forms(by_age)
    except shared_forms.Ambiguous as error:
        raise ConflictError(
            f"on {error}, another release's form of {fix.name} would be taken for its own",
            "Nothing was written. Make the same change on both releases.",
        ) from None
    files = {}
    for form in forms:
        files[f"{versions.short(form.releases[0])}.patch"] = _mails(fix, form, catalog)
    series, releases = folders.series_in(fix.folder or Path(), files)
    return Stored(replace(fix, series=series, releases=releases), files)


def present(fix: Fix) -> dict[str, bytes]:
    """The files in the fix's folder that `save` replaces."""
    folder = fix.folder
    assert folder
    paths = [p for p in folders.patch_files(folder) if folders.is_in_series(p) or _is_release(p)]
    for path in list(paths):
        paths += [folder / name for name in woven.modules_of(folders.read_file(path))]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write(old: Fix, new: Stored) -> None:
    """Into the new fix's folder, which starts as a copy of the old one's if it is another."""
    folder = new.fix.folder
    assert folder and old.folder
    if folder != old.folder:
        shutil.copytree(old.folder, folder, copy_function=shutil.copyfile)
        for each in (folder, *filter(Path.is_dir, folder.rglob("*"))):
            each.chmod(0o755)
    files = dict.fromkeys(present(old)) | new.files
    atomic.write({folder / name: content for name, content in files.items()})
    for name in files:  # the modules of a woven patch leave their folders behind
        with suppress(OSError):
            os.removedirs((folder / name).parent)


def _mails(fix: Fix, form: Form, catalog: Catalog) -> bytes:
    """One for each commit of the fix."""
    earlier = []
    for other in catalog.with_prerequisites(map(catalog.get, fix.requires)):
        if any(porting.is_wanted(other, release) for release in form.releases):
            earlier.append(other.name)
    mails = []
    for index, commit in enumerate(form.commits):
        author = form.ports[0].authors[index] or mailbox.AUTHOR
        mail = mailbox.render(
            commit_messages.for_the_store(fix, form.ports[0].messages[index]),
            commit.diffs,
            author=author,
            date=_date(fix, index, author),
            notes=notes.compose(form.releases, earlier, commit.signs),
        )
        mails.append(mail)
    return b"\n".join(mails)


def _date(fix: Fix, index: int, author: str) -> str:
    """Only a date that a file came with, so that the same fix is always the same bytes."""
    for variant in fix.series[index] if index < len(fix.series) else ():
        if variant.author == author and variant.date:
            return variant.date
    return ""


def _is_release(path: Path) -> bool:
    return bool(re.fullmatch(r"\d+\.\d+(\.\d+)?", path.stem))
