"""Looks at the places that a job names, for what its sandbox has to treat specially."""

import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from torch_overlay.jobs import local_servers

LARGEST_COPY = 256 << 20  # bytes
# They have another machine do the work, over the network. For this one, see Note [Hand-offs].
REMOTE_STARTERS = ["srun", "sbatch", "salloc", "qsub", "bsub", "jsrun", "blaunch", "ssh", "rsh"]
REMOTE_STARTERS += ["pdsh", "docker", "kubectl"]
_MANY_IN_ONE = ("busybox", "toybox", "snap")
_CLOSE_LOOK, _GLANCE = 5000, 500  # entries under a place
_LARGEST_SCRIPT = 1 << 20
_ABSOLUTE_PATH = re.compile(r"(?<![\w./:}])(?:/[\w.@+-]+){2,}")


@dataclass(frozen=True)
class Surroundings:
    places: list[str]  # the working folder, and what the command and its scripts name
    foreign: list[str]  # of another owner or group, and on the way to something writable
    open_doors: list[str]  # the sockets and named pipes that work inside
    closed_doors: list[str]  # the others, as far as they are known
    replaced: dict[str, str]  # programs, each with the file that takes its place
    stores: list[str]  # folders that might hold the writes, the best first
    added: dict[str, str] = field(default_factory=dict)  # texts of files that only the job sees
    hidden: list[str] = field(default_factory=list)  # files and folders that it does not see


def survey(
    command: Sequence[str], variables: Mapping[str, str], refuser: Path, sockets: Sequence[Path]
) -> Surroundings:
    """`refuser` stands in for the remote starters, and `sockets` are those that the user allows."""
    places = _existing([os.getcwd(), *_named_by(command[1:])])
    stores = [*filter(None, [variables.get("TMPDIR")]), "/var/tmp", "/tmp"]
    in_variables = [value for value in variables.values() if re.fullmatch("/[^:]+", value)]
    others = _existing([*stores, "/run", "/dev/shm", *in_variables])
    near = dict(pair for place in places for pair in islice(_walk(place), _CLOSE_LOOK))
    far = dict(pair for place in others for pair in islice(_walk(place), _GLANCE))
    open_doors = local_servers.open_doors(variables, sockets)
    doors = filter(local_servers.is_door, [*near, *far, *local_servers.listening()])
    closed_doors = sorted(set(map(os.path.realpath, doors)).difference(open_doors))
    folders = {path: facts for path, facts in far.items() if stat.S_ISDIR(facts.st_mode)}
    foreign = _foreign(near | folders) if os.geteuid() else []
    replaced = dict.fromkeys(_remote_starters(variables["PATH"]), str(refuser))
    return Surroundings(list(map(str, places)), foreign, open_doors, closed_doors, replaced, stores)


def _named_by(arguments: Sequence[str]) -> Iterator[str]:
    for argument in arguments:
        for word in {argument, argument.partition("=")[2]}:
            yield os.path.expanduser(word)
            with suppress(OSError):
                if os.path.isfile(word) and os.path.getsize(word) <= _LARGEST_SCRIPT:
                    yield from _ABSOLUTE_PATH.findall(Path(word).read_text(errors="replace"))
        yield from _ABSOLUTE_PATH.findall(argument)


def _existing(names: Iterable[str]) -> list[Path]:
    """Each path, or its nearest parent that is there. Looking also wakes an automounter."""
    found: dict[Path, None] = {}
    for name in names:
        path = Path(os.path.realpath(name))
        while not os.path.exists(path):
            path = path.parent
        if path.parts[1:2] not in ((), ("proc",), ("sys",)):
            found[path] = None
    return list(found)


def _walk(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The nearest first."""
    waiting = deque([top])
    while waiting:
        path = waiting.popleft()
        with suppress(OSError):
            facts = path.lstat()
            yield path, facts
            if stat.S_ISDIR(facts.st_mode) and len(waiting) < _CLOSE_LOOK:
                with os.scandir(path) as entries:
                    waiting.extend(Path(entry.path) for entry in islice(entries, _CLOSE_LOOK))


def _foreign(seen: Mapping[Path, os.stat_result]) -> list[str]:
    folders: set[Path] = set()
    files, room = [], LARGEST_COPY
    for path, facts in seen.items():
        if stat.S_ISLNK(facts.st_mode) or not os.access(path, os.R_OK | os.W_OK):
            continue
        folders.update(path.parents)
        if stat.S_ISDIR(facts.st_mode):
            folders.add(path)
        elif stat.S_ISREG(facts.st_mode) and _is_foreign(path) and facts.st_size <= room:
            files.append(path)
            room -= facts.st_size
    return sorted(map(str, [*files, *filter(_is_foreign, folders)]))


def _is_foreign(path: Path) -> bool:
    with suppress(OSError):
        facts = path.stat()
        return (facts.st_uid, facts.st_gid) != (os.geteuid(), os.getegid())
    return False


def _remote_starters(search_path: str) -> Iterator[str]:
    for folder in [*search_path.split(os.pathsep), "/usr/bin", "/usr/local/bin"]:
        for name in REMOTE_STARTERS:
            program = shutil.which(name, path=folder)
            if program and Path(program).resolve().name not in _MANY_IN_ONE:
                yield os.path.realpath(program)
