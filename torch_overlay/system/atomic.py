"""Write beside a file's place, then rename: no reader sees half a file, and no hard link to the
old one changes."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# For a draft that a later process must find again. Others get a name of their own, since
# several machines may write one file at once.
SUFFIX = ".torch-overlay-new"


def draft_of(path: Path) -> Path:
    return path.with_name(path.name + SUFFIX)


def publish(draft: Path, path: Path) -> None:
    os.replace(draft, path)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A path at which to make a file or folder. It becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(6).hex()}{SUFFIX}")
    try:
        yield draft
        publish(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def write(files: Mapping[Path, bytes | None], mode: int | None = None) -> None:
    """Write, or for None delete, the files. A full disk changes none of them.

    Without `mode`, a file keeps the one that it had.
    """
    with ExitStack() as drafts:
        for path, content in files.items():
            if content is not None:
                draft = drafts.enter_context(drafting(path))
                draft.write_bytes(content)
                with suppress(FileNotFoundError):
                    draft.chmod(mode or path.stat().st_mode)
    for path in (path for path, content in files.items() if content is None):
        path.unlink(missing_ok=True)
