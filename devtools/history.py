"""This project as it was at an earlier commit."""

import io
import tarfile
from pathlib import Path

from torch_overlay.system.git import Git


def unpack(commit: str, folder: Path) -> None:
    archive = Git(Path(__file__).parents[1]).run("archive", commit)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
