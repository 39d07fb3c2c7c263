"""Runs git, for checkouts and authoring only."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torch_overlay.errors import OverlayError

# Set inside hooks and `rebase --exec`; they would point our commands at another repository.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)  # in force, but never stored

    def attempt(self, *args: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        inherited = {k: v for k, v in os.environ.items() if k not in _LOCATION_VARIABLES}
        settings = [word for item in self.settings.items() for word in ("-c", "=".join(item))]
        try:
            return subprocess.run(
                ["git", "-C", self.folder, *settings, *args],
                input=stdin,
                capture_output=True,
                env={**inherited, **self.variables},
            )
        except FileNotFoundError:
            raise OverlayError("this command needs git", "Install git and run it again.") from None

    def run(self, *args: str | Path, stdin: bytes = b"") -> bytes:
        done = self.attempt(*args, stdin=stdin)
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace").splitlines()
            raise OverlayError(f"`git {args[0]}` failed in {self.folder}", *said)
        return done.stdout

    def text(self, *args: str | Path, stdin: bytes = b"") -> str:
        return self.run(*args, stdin=stdin).decode(errors="surrogateescape").rstrip("\n")

    def fields(self, *args: str | Path) -> list[str]:
        """The output of a command that was given `-z`."""
        return [os.fsdecode(field) for field in self.run(*args).split(b"\0") if field]

    def answer(self, *args: str | Path) -> str | None:
        """The output, or None where git says no."""
        done = self.attempt(*args)
        return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")
