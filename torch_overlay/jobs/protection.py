"""Gives each run its sandbox, and says why where the job's writes cannot be held back."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from torch_overlay.errors import OverlayError
from torch_overlay.jobs import site_hooks, surroundings
from torch_overlay.jobs.keeper_link import Ask
from torch_overlay.jobs.recorder import settings
from torch_overlay.jobs.surroundings import Surroundings

LIMITS = (
    "a sandbox holds back files, not what the job sends over the network: an experiment tracker, "
    "a database or an upload sees every run"
)
CLOSED_DOORS = (
    "in a sandbox, a job cannot reach the sockets of servers on this machine, such as tmux, since "
    "what they start would write to your disk. Name the training command itself, or allow a "
    "server that starts nothing with --socket PATH"
)
_IN_PLACE = (
    "Or pass --in-place to let every run write, once you have a copy of what it may replace."
)
_EACH_NODE = "Start it on every node, as in `srun torch-overlay compare -- torchrun ...`."
_REFUSER = f"""#!/bin/sh
echo "torch-overlay: $0 would leave the sandbox" >&2
echo "{settings.REMOTE_START} $0" > "${{{settings.FOLDER}:?}}/{settings.REFUSAL}"
exit 126
"""
_REFUSALS = {
    settings.REMOTE_START: ("the job starts {}, whose work no sandbox here can cover", _EACH_NODE),
    settings.OTHER_NODES: (
        "the job has ranks on other nodes, which no sandbox here can cover: {}",
        f"{_EACH_NODE} Without Slurm, add --nodes N.",
    ),
    settings.OBJECT_STORE: (
        "the job was about to change {}, which no sandbox can cover",
        "That was not done. Point the job's output at a local folder.",
    ),
}
_NOT_COPIED = re.compile(rb"Value too large for defined data type")
_NOT_WRITTEN = re.compile(rb"Read-only file system")


def refusal(kind: str, subject: str) -> OverlayError:
    what, way_out = _REFUSALS[kind]
    return OverlayError(what.format(subject), way_out, _IN_PLACE)


@dataclass
class Protection:
    around: Surroundings
    shared: Path
    read_only: dict[str, str] = field(default_factory=dict)  # with the reasons

    @classmethod
    def of(
        cls,
        command: Sequence[str],
        variables: Mapping[str, str],
        shared: Path,
        torch_root: Path,
        sockets: Sequence[Path] = (),
    ) -> "Protection":
        if os.path.basename(command[0]) in surroundings.REMOTE_STARTERS:
            raise refusal(settings.REMOTE_START, command[0])
        refuser = shared / "refuser"
        refuser.write_text(_REFUSER)
        refuser.chmod(0o755)
        hooks = site_hooks.files(torch_root, variables["PATH"], shared)
        around = surroundings.survey(command, variables, refuser, sockets)
        return cls(replace(around, added=hooks), shared)

    def build(self, ask: Ask, hidden: Sequence[Path]) -> None:
        around = replace(self.around, hidden=list(map(str, hidden)))
        try:
            self.read_only = ask("build_sandbox", asdict(around), self.shared)
        except OSError as error:
            raise OverlayError(
                f"no sandbox can be had here, so the job could overwrite your files: {error}",
                "The job was not run. It takes Linux 5.11 with user namespaces, or root.",
                "Start a container with `--cap-add SYS_ADMIN --security-opt apparmor=unconfined`.",
                _IN_PLACE,
            ) from None
        for point in self.read_only:
            if any(Path(place).is_relative_to(point) for place in self.around.places):
                raise self._uncovered([point], "The job was not run.")

    def refuse_if_at_fault(self, log: Path) -> None:
        """For a run that failed. The sandbox's own limits must not pass for the job's errors."""
        with log.open("rb") as file:
            for line in file:
                if self.read_only and _NOT_WRITTEN.search(line):
                    raise self._uncovered(list(self.read_only), _text(line))
                if _NOT_COPIED.search(line):
                    raise OverlayError(
                        "the sandbox cannot take a write to a path of another owner or group",
                        _text(line),
                        "Name the job's output folder in its command, or use one of your own.",
                        _IN_PLACE,
                    )
                if b"[Errno 18] Invalid cross-device link" in line:
                    raise OverlayError(
                        "a rename failed, and a sandbox refuses some that work without one",
                        _text(line),
                        "Set TMPDIR to a folder beside the job's output, or use shutil.move.",
                        _IN_PLACE,
                    )

    def _uncovered(self, points: list[str], outcome: str) -> OverlayError:
        listed = ", ".join(f"{point} ({self.read_only[point]})" for point in points)
        way_out = "Nothing there was changed. Point the job at another file system."
        return OverlayError(f"the sandbox cannot cover {listed}", outcome, way_out, _IN_PLACE)


def _text(line: bytes) -> str:
    return line.decode(errors="replace").strip()[:300]
