"""Which servers on this machine a job in a sandbox may talk to.

Note [Hand-offs]: a server that was there before the run is outside the sandbox, and so is all that
it starts for the job, as tmux, a queue or a container daemon does. Nothing tells such a server from
a harmless one. So every socket and named pipe on the disk is dead inside, but for the services
below, which start no programs, and those that the user names.
"""

import glob
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_GPU_DRIVERS = ["/run/nvidia-persistenced/*", "/run/nvidia-fabricmanager/*", "/run/ibacm*"]
_NAME_LOOKUPS = ["/run/nscd/*", "/run/nslcd/*", "/var/lib/sss/pipes/nss", "/run/systemd/userdb/*"]
_NAME_LOOKUPS += ["/run/systemd/resolve/io.systemd.Resolve"]
_SYSTEM_LOGS = ["/dev/log", "/run/systemd/journal/*"]


def is_door(path: Path) -> bool:
    """Whether another process may be listening behind it."""
    with suppress(OSError):
        return path.is_socket() or path.is_fifo()
    return False


def open_doors(variables: Mapping[str, str], named: Iterable[Path]) -> list[str]:
    shared_gpus = variables.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    patterns = [*_GPU_DRIVERS, f"{glob.escape(shared_gpus)}/*", *_NAME_LOOKUPS, *_SYSTEM_LOGS]
    paths = list(named)
    for pattern in patterns:
        paths += map(Path, glob.glob(pattern))
    return sorted({os.path.realpath(path) for path in paths if is_door(path)})


def listening() -> list[Path]:
    """The sockets that the kernel knows by a path."""
    found = set()
    with suppress(OSError):
        for line in Path("/proc/net/unix").read_bytes().splitlines():
            _, slash, rest = line.partition(b" /")
            if slash:
                found.add(Path(os.fsdecode(b"/" + rest)))
    return sorted(found)
