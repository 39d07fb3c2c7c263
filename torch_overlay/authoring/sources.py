"""The Python sources of a release, read out of its wheel by HTTP ranges and cached."""

import html
import io
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import urljoin

from torch_overlay.errors import OverlayError
from torch_overlay.system import atomic
from torch_overlay.system.cache import cache_dir
from torch_overlay.system.locks import locked

# Skipping more than this many bytes between two wanted files is worth a new request.
_LARGEST_GAP = 2 << 20
_TIMEOUT = 120


def fetch(release: str) -> Path:
    """A folder that holds `torch/**/*.py` of the release. Treat it as read-only."""
    root = cache_dir() / "sources" / release
    if root.is_dir():
        return root
    root.parent.mkdir(parents=True, exist_ok=True)
    with locked(root.parent):
        if not root.is_dir():
            others = sorted(root.parent.iterdir(), key=lambda p: -p.stat().st_mtime)[:3]
            with atomic.drafting(root) as draft:
                for name, content in _download(release):
                    _store(draft, name, content, others)
    return root


def _store(root: Path, name: str, content: bytes, others: list[Path]) -> None:
    """Neighbouring releases share most files, so link to an equal one where there is one."""
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in others:
        try:
            if (other / name).read_bytes() == content:
                os.link(other / name, path)
                return
        except OSError:
            continue
    path.write_bytes(content)


def _download(release: str) -> Iterator[tuple[str, bytes]]:
    import remotezip
    import requests

    index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/torch/"
    try:
        with requests.Session() as session:
            page = session.get(index, timeout=_TIMEOUT)
            page.raise_for_status()
            url = urljoin(page.url, _wheel_link(page.text, release))
            with remotezip.RemoteZip(
                url, session=session, timeout=_TIMEOUT, support_suffix_range=False
            ) as wheel:
                runs = _runs(wheel)
            # remotezip makes a request for each member; one for each run is many times faster.
            for start, end, members in runs:
                reply = session.get(
                    url, headers={"Range": f"bytes={start}-{end - 1}"}, timeout=_TIMEOUT
                )
                reply.raise_for_status()
                for member in members:
                    yield member.filename, _inflate(reply.content, start, member)
    except (requests.RequestException, remotezip.RemoteZipError, zipfile.BadZipFile) as error:
        raise OverlayError(
            f"cannot fetch the sources of torch {release}",
            str(error),
            "Check the network, or set PIP_INDEX_URL to an index that serves HTTP ranges.",
        ) from error


def _wheel_link(page: str, release: str) -> str:
    wheel = rf"torch-{re.escape(release)}-[^\"/#]*linux[^\"/#]*x86_64\.whl"
    links = re.findall(rf'href="([^"#]*{wheel})', page)
    if not links:
        raise OverlayError(
            f"the package index has no Linux wheel of torch {release}",
            "`pip index versions torch` lists the releases.",
        )
    return html.unescape(next((link for link in links if "-cp311-" in link), links[-1]))


def _runs(wheel: zipfile.ZipFile) -> list[tuple[int, int, list[zipfile.ZipInfo]]]:
    """Byte ranges of the wheel that together hold every wanted member."""
    members = sorted(wheel.infolist(), key=lambda member: member.header_offset)
    ends = [member.header_offset for member in members[1:]] + [wheel.start_dir]
    runs: list[tuple[int, int, list[zipfile.ZipInfo]]] = []
    for member, end in zip(members, ends, strict=True):
        path = PurePosixPath(member.filename)
        if path.parts[0] != "torch" or path.suffix != ".py" or ".." in path.parts:
            continue
        if runs and member.header_offset - runs[-1][1] <= _LARGEST_GAP:
            runs[-1][2].append(member)
            runs[-1] = (runs[-1][0], end, runs[-1][2])
        else:
            runs.append((member.header_offset, end, [member]))
    return runs


def _inflate(run: bytes, start: int, member: zipfile.ZipInfo) -> bytes:
    stream = io.BytesIO(run)
    stream.seek(member.header_offset - start)
    try:
        name_length, extra_length = struct.unpack("<26xHH", stream.read(30))
        stream.seek(name_length + extra_length, os.SEEK_CUR)
        return zipfile.ZipExtFile(stream, "r", member).read()
    except (struct.error, zlib.error, EOFError) as error:
        raise zipfile.BadZipFile(f"{member.filename} arrived damaged") from error
