"""The content of a repository's files by their ids, so that a series of commits reads each once."""

import io
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from torch_overlay.system.git import Git


def read(folder: Path, name: str) -> bytes:
    known = _known(folder)
    if name not in known:
        known[name] = Git(folder).run("cat-file", "blob", name)
    return known[name]


def read_ahead(folder: Path, names: Iterable[str]) -> None:
    """With one start of git. A file that git cannot give is left to `read`, which says why."""
    known = _known(folder)
    wanted = sorted(set(names).difference(known))
    if not wanted:
        return
    done = Git(folder).attempt("cat-file", "--batch", stdin="\n".join([*wanted, ""]).encode())
    if done.returncode:
        return
    stream = io.BytesIO(done.stdout)
    for name in wanted:
        size = stream.readline().split()[-1]
        if size.isdigit():
            known[name] = stream.read(int(size) + 1)[:-1]


@lru_cache(maxsize=4)
def _known(folder: Path) -> dict[str, bytes]:
    return {}
