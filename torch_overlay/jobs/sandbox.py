"""A second root folder that shows the whole disk, and keeps every write to itself.

Each mount gets an overlay file system. It is built inside the keeper, in a mount namespace.

Note [Without privileges]: the kernel then refuses two things. It lays no overlay over a folder
with a mount below it, so such a folder is rebuilt from its entries. And it copies up nothing that
has another owner or group, so `surroundings` finds those paths first, and the user's own copies of
them lie between the disk and the writes.
"""

import os
import shutil
import stat
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from torch_overlay.jobs import local_servers, namespaces
from torch_overlay.jobs.surroundings import LARGEST_COPY, Surroundings

_ROOT = Path("/")
_WHITEOUT = os.makedev(0, 0)  # a device with this number hides its name in the layers below
_OF_THE_KERNEL = (Path("/proc"), Path("/sys"))
_WITHOUT_FILES = ("autofs", "devpts", "devtmpfs", "hugetlbfs", "mqueue", "nsfs", "proc", "sysfs")


class Sandbox:
    def __init__(self, around: Surroundings, shared: Path, cleanup: ExitStack) -> None:
        """`shared` is the one folder in which writes reach the disk."""
        self.around = around
        self.read_only: dict[str, str] = {}  # what could not be covered, each with the reason
        self._uppers: dict[Path, Path] = {}  # the folder that takes the writes to each place
        self._shown: list[Path] = []  # as they are, with no overlay
        self._closed_doors = set(map(Path, around.closed_doors))
        self._hidden = set(map(Path, around.hidden))
        namespaces.take_own_mounts()
        self._mounts = namespaces.mount_types()
        self._memory = shared / "sandbox"
        self._memory.mkdir(exist_ok=True)
        namespaces.mount_memory(self._memory)
        self._store = self._choose_store(cleanup)
        self._root = _new_folder(self._memory)
        self._cover(_ROOT)
        self._set_doors()
        for program, replacement in around.replaced.items():
            namespaces.bind(Path(replacement), self.inside(Path(program)))
        if self._store != self._memory:
            namespaces.bind(_new_folder(self._memory), self.inside(self._store))
        namespaces.bind(shared, self.inside(shared))

    def inside(self, path: Path) -> Path:
        return self._root / path.relative_to(_ROOT)

    def enter(self) -> None:
        """In the job's first process, before its command starts."""
        folder = os.getcwd()
        namespaces.change_root(self._root)
        os.chdir(folder)

    def copy_writes(self, destination: Path) -> None:
        """Each file goes under its whole path."""
        destination.mkdir(parents=True)
        for place, upper in self._uppers.items():
            for folder, folders, files in os.walk(upper):
                for path in (Path(folder, name) for name in (*folders, *files)):
                    if path.is_symlink() or path.is_file():
                        copy = destination / place.relative_to(_ROOT) / path.relative_to(upper)
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy2(path, copy, follow_symlinks=False)

    def _set_doors(self) -> None:
        """See Note [Hand-offs]. An overlay shows a socket or a named pipe, but connects nobody."""
        for door in self._closed_doors:
            if any(map(door.is_relative_to, self._shown)) and local_servers.is_door(door):
                with suppress(FileNotFoundError):
                    dead = _new_folder(self._memory) / "dead"
                    os.mknod(dead, door.stat().st_mode)
                    namespaces.bind(dead, self.inside(door))
        for door in map(Path, self.around.open_doors):
            with suppress(FileNotFoundError):
                namespaces.bind(door, self.inside(door))

    def _choose_store(self, cleanup: ExitStack) -> Path:
        """Network file systems and a container's own overlay cannot hold an overlay's writes."""
        for parent in self.around.stores:
            with suppress(OSError):
                store = Path(tempfile.mkdtemp(prefix="torch-overlay-", dir=parent)).resolve()
                cleanup.callback(shutil.rmtree, store, ignore_errors=True)
                self._try_out(store)
                return store
        self._try_out(self._memory)
        return self._memory

    def _try_out(self, store: Path) -> None:
        lower, target = _new_folder(self._memory), _new_folder(self._memory)
        namespaces.mount_overlay([lower], _new_folder(store), _new_folder(store), target)
        (target / "a file").touch()

    def _cover(self, path: Path) -> None:
        """Makes `path` appear inside, with all the mounts below it."""
        below = self._mounts_below(path)
        if path in _OF_THE_KERNEL:
            namespaces.bind(path, self.inside(path), with_mounts_below=True)
            return
        if local_servers.is_door(path):  # a mount of its own, or beside one
            self._closed_doors.add(path)
        if not self._holds_writable_files(path):
            namespaces.bind(path, self.inside(path), with_mounts_below=True)
            self._shown.append(path)
        elif not path.is_dir():
            self._cover_file(path)
        else:
            try:
                self._overlay(path, [self._own_copies(path), path])
            except OSError as error:
                if below:  # see Note [Without privileges]
                    below = self._rebuild(path, below)
                else:
                    self._protect(path, f"{self._type_of(path)}, {error.strerror}")
        for child in below:
            if os.path.exists(child):  # else it is hidden, or closed to this user
                self._cover(child)

    def _mounts_below(self, path: Path) -> list[Path]:
        """The nearest ones."""
        inner = {point for point in self._mounts if path in point.parents}
        return sorted(point for point in inner if inner.isdisjoint(point.parents))

    def _type_of(self, path: Path) -> str:
        return next((self._mounts[p] for p in (path, *path.parents) if p in self._mounts), "")

    def _holds_writable_files(self, path: Path) -> bool:
        if path == Path("/dev") or self._type_of(path) in _WITHOUT_FILES:
            return False
        return (path.is_dir() or path.is_file()) and not os.statvfs(path).f_flag & os.ST_RDONLY

    def _overlay(self, path: Path, lower: list[Path]) -> None:
        # Shared memory has to stay memory.
        store = self._memory if path == Path("/dev/shm") else self._store
        upper = _new_folder(store)
        _imitate(path, upper)
        namespaces.mount_overlay(lower, upper, _new_folder(store), self.inside(path))
        self._uppers[path] = upper

    def _own_copies(self, place: Path) -> Path:
        """See Note [Without privileges]. The layer also adds files, and hides others."""
        layer, folders = _new_folder(self._memory), set()
        for path in map(Path, self.around.foreign):
            if place not in path.parents or not os.path.exists(path) or path in self._hidden:
                continue
            relative = path.relative_to(place)
            folder = relative if path.is_dir() else relative.parent
            (layer / folder).mkdir(parents=True, exist_ok=True)
            folders.update([folder, *folder.parents])
            if not path.is_dir():
                _copy(path, layer / relative)
        for name, text in self.around.added.items():
            if place in Path(name).parents:
                relative = Path(name).relative_to(place)
                (layer / relative.parent).mkdir(parents=True, exist_ok=True)
                (layer / relative).write_text(text)
                (layer / relative).chmod(0o644)
                folders.update(relative.parents)
        for path in self._hidden:
            if place in path.parents:
                relative = path.relative_to(place)
                (layer / relative.parent).mkdir(parents=True, exist_ok=True)
                os.mknod(layer / relative, stat.S_IFCHR, _WHITEOUT)
                folders.update(relative.parents)
        for folder in folders:
            _imitate(place / folder, layer / folder)
        return layer

    def _rebuild(self, folder: Path, mounts: list[Path]) -> list[Path]:
        """Returns the entries that are still to be covered."""
        known = [*mounts, *map(Path, self.around.places)]
        names = {path.relative_to(folder).parts[0] for path in known if folder in path.parents}
        with suppress(PermissionError):
            names.update(os.listdir(folder))
        names -= {path.name for path in self._hidden if path.parent == folder}
        layer, remaining = _new_folder(self._memory), []
        for path in sorted(folder / name for name in names if os.path.lexists(folder / name)):
            if path.is_symlink():
                (layer / path.name).symlink_to(os.readlink(path))
            elif _can_be_copied(path):
                _copy(path, layer / path.name)
            elif path.is_dir():
                (layer / path.name).mkdir()
                remaining.append(path)
            else:
                (layer / path.name).touch()
                remaining.append(path)
        self._overlay(folder, [layer])
        return remaining

    def _cover_file(self, path: Path) -> None:
        if _can_be_copied(path):
            copy = _new_folder(self._memory) / path.name
            _copy(path, copy)
            namespaces.bind(copy, self.inside(path))
        else:
            self._protect(path, "a large file that is a mount or lies beside one")

    def _protect(self, path: Path, reason: str) -> None:
        namespaces.bind(path, self.inside(path))
        namespaces.make_read_only(self.inside(path))
        self._shown.append(path)
        if os.access(path, os.X_OK if path.is_dir() else os.W_OK):
            self.read_only[str(path)] = reason


def _new_folder(parent: Path) -> Path:
    return Path(tempfile.mkdtemp(dir=parent))


def _can_be_copied(path: Path) -> bool:
    is_open = path.is_file() and os.access(path, os.R_OK | os.W_OK)
    return is_open and path.stat().st_size <= LARGEST_COPY


def _copy(original: Path, copy: Path) -> None:
    shutil.copyfile(original, copy)
    _imitate(original, copy)


def _imitate(original: Path, copy: Path) -> None:
    """Owner, mode and times. A copy that stays ours allows what the original allows us."""
    facts = original.stat()
    mode = stat.S_IMODE(facts.st_mode)
    with suppress(OSError):
        os.chown(copy, facts.st_uid, facts.st_gid)
    if copy.stat().st_uid == os.geteuid():
        allowed = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(original, right))
        mode = mode & ~stat.S_IRWXU | allowed << 6 if os.geteuid() else mode
    os.chmod(copy, mode)
    os.utime(copy, ns=(facts.st_atime_ns, facts.st_mtime_ns))
