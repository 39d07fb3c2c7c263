"""`compare` leaves the disk as it was. Shell scripts stand for jobs, so no torch is imported."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from ..installs import REPO, fingerprint
from . import sandboxes

SOMEONE, A_TEAM = 54321, 54322  # ids without an account
ROTATE = (
    "cat latest.pt; ls -d step-*; echo 2 > latest.pt; rm -r step-1 step-2; mkdir step-3; "
    "echo 3 > step-3/shard; echo finished"
)


@dataclass
class Machine:
    top: Path
    python: str
    user: int | None

    @property
    def job(self):
        return self.top / "projects" / "a, job: ö"

    def compare(self, script, *options, around=(), command=("sh", "-ec")):
        variables = {"PATH": f"{self.top}/bin:/usr/bin:/bin", "HOME": str(self.top / "home")}
        variables["PYTHONPATH"] = str(self.top / "site")
        line = [*around, self.python, "-m", "torch_overlay", "compare", "--fix", "ddp-two-forwards"]
        line += ["--logs", self.top / "home/logs", *options, "--", *command, script]
        who = {"user": self.user, "group": self.user, "extra_groups": [A_TEAM]} if self.user else {}
        done = subprocess.run(
            line, cwd=self.job, env=variables, capture_output=True, text=True, timeout=300, **who
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def logs(self):
        return [path.read_text() for path in sorted((self.top / "home/logs").glob("*.log"))]


@pytest.fixture(scope="module")
def site(release_sources):
    """This package and torch's sources, where every user can read them."""
    with tempfile.TemporaryDirectory() as made:
        os.chmod(made, 0o755)
        for name in ("torch_overlay", "patches"):
            shutil.copytree(REPO / name, Path(made, name))
        shutil.copytree(release_sources("2.10") / "torch", Path(made, "torch"))
        Path(made, "torch/__init__.py").touch()
        subprocess.run(["chmod", "-R", "a+rX,u+w", made], check=True)
        yield made


@pytest.fixture
def machine(request, site):
    user, python = getattr(request, "param", None), sys.executable
    if user:
        python = "/usr/bin/python3"  # ours may lie in root's home
        if os.geteuid():
            pytest.skip("these tests already run without privileges")
        if not shutil.which(python) or subprocess.run([python, "-c", "import tomllib"]).returncode:
            pytest.skip(f"needs {python}, 3.11 or later")
    sandboxes.require(user)
    with tempfile.TemporaryDirectory() as made:
        found = Machine(Path(made), python, user)
        found.top.chmod(0o755)
        (found.top / "site").symlink_to(site)
        for folder in (found.job / "step-1", found.job / "step-2", found.top / "home"):
            folder.mkdir(parents=True)
        (found.job / "latest.pt").write_text("90000\n")
        (found.job / "step-1/shard").write_text("1\n")
        if user:  # as on a cluster: the team's files, in a folder of root's
            subprocess.run(["chown", "-R", f"{user}:{A_TEAM}", found.job], check=True)
            os.chown(found.top / "home", user, user)
        yield found


as_anyone = pytest.mark.parametrize(
    "machine", [None, SOMEONE], ids=["this user", "unprivileged"], indirect=True
)


@as_anyone
def test_every_run_starts_from_the_disk_as_it_was(machine):
    before, kept = fingerprint(machine.job), machine.top / "home/kept"
    mark = machine.top.name
    elsewhere = [
        Path(place, f"{mark}.mark") for place in ("/var/tmp", "/dev/shm", machine.top / "home")
    ]
    script = "".join(f"test ! -e {path}; touch {path}; " for path in elsewhere)
    done = machine.compare(
        f"{script}id -u; head -c1 /dev/zero >/dev/null; {ROTATE}", "--keep", kept
    )
    user = machine.user or os.geteuid()
    assert machine.logs() == [f"{user}\n90000\nstep-1\nstep-2\nfinished\n"] * 2, done.stderr
    assert fingerprint(machine.job) == before and not any(map(os.path.exists, elsewhere))
    assert "experiment tracker" in done.stdout
    for run in ("run-1", "run-2"):
        written = kept / run / machine.job.relative_to("/")
        files = {
            str(p.relative_to(written)): p.read_text() for p in written.rglob("*") if p.is_file()
        }
        assert files == {"latest.pt": "2\n", "step-3/shard": "3\n"}
    assert "earlier --keep" in machine.compare("true", "--keep", kept).stderr


@as_anyone
@pytest.mark.parametrize("folder", ["kept", "."])
def test_no_run_sees_the_logs_and_writes_of_another(machine, folder):
    script = "find . ! -type d | sort; echo 3 > last.ckpt"
    done = machine.compare(script, "--keep", folder, "--logs", folder)
    for run in ("run-1", "run-2"):
        kept = machine.job / folder / run
        assert kept.with_suffix(".log").read_text() == "./latest.pt\n./step-1/shard\n", done.stderr
        assert (kept / machine.job.relative_to("/") / "last.ckpt").read_text() == "3\n"


def test_earlier_logs_are_renamed_and_not_overwritten(machine):
    earlier = {"run-1.log": "a", "run-7.log": "b", "run-1.log.1": "c", "run-1.txt": "d"}
    (logs := machine.top / "home/logs").mkdir()
    for name, text in earlier.items():
        (logs / name).write_text(text)
    done = machine.compare("printf new")
    assert "2 earlier log(s): renamed, as in run-1.log.2" in done.stderr
    assert {path.name: path.read_text() for path in logs.iterdir()} == {
        "run-1.log": "new",
        "run-2.log": "new",
        "run-1.log.1": "c",
        "run-1.log.2": "a",
        "run-7.log.2": "b",
        "run-1.txt": "d",
    }


@pytest.mark.parametrize("machine", [SOMEONE], indirect=True)
def test_the_job_gains_no_rights(machine):
    machine.compare("touch ../new || echo refused; touch /new || echo refused")
    assert machine.logs()[0].count("refused\n") == 2


@as_anyone
def test_the_job_reaches_the_network_and_the_sockets_that_are_named(machine):
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(path := machine.top / "home/socket"))
        path.chmod(0o777)
        local.listen()
        script = f"import socket as s; s.create_connection({port.getsockname()}); "
        script += f"s.socket(s.AF_UNIX).connect('{path}'); print('connected')"
        machine.compare(script, "--socket", path, command=(machine.python, "-c"))
    assert machine.logs() == ["connected\n"] * 2


def in_a_namespace(script):
    return ["unshare", "-Urm", "sh", "-ec", f'{script}; exec "$@"', "-"]


HAND_OFF = """
import os, socket, sys
try:
    socket.socket(socket.AF_UNIX).connect("../../home/socket")
except OSError:
    print("no server")
try:
    os.write(os.open("../../home/pipe", os.O_WRONLY | os.O_NONBLOCK), b"train")
except OSError:
    print("no reader")
"""


@pytest.mark.parametrize(
    "mounts",
    [
        "true",
        "mount --bind ~/socket ~/socket; mount --bind ~/pipe ~/pipe",
        "mount -t tmpfs none ~/logs",
        "mount --bind ~ ~; mount -t tmpfs none ~/logs; mount -o remount,bind,ro ~",
    ],
    ids=["plain", "mounted", "beside a mount", "read-only"],
)
def test_no_work_is_handed_to_a_server_outside(machine, mounts):
    home = machine.top / "home"
    (home / "logs").mkdir()
    os.mkfifo(home / "pipe")
    pipe = os.open(home / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with socket.socket(socket.AF_UNIX) as server, open(pipe, "rb") as reader:
        server.bind(str(home / "socket"))
        server.listen()
        server.setblocking(False)
        for path in home.iterdir():
            path.chmod(0o777)
        without_root = 'unshare -U --map-user=7 --map-group=7 "$@"; cat ~/logs/*'
        around = [*in_a_namespace(mounts), "sh", "-c", without_root, "-"]
        done = machine.compare(HAND_OFF, around=around, command=(machine.python, "-c"))
        assert done.stdout.endswith("no server\nno reader\n" * 2), done.stderr
        assert "--socket PATH" in done.stdout and not reader.read()
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_script_that_starts_the_job_in_a_running_tmux(machine):
    if not shutil.which("tmux", path="/usr/bin"):
        pytest.skip("needs tmux")
    tmux = ["tmux", "-f", "/dev/null", "-S", str(machine.top / "home/tmux")]
    start = f"new-session -d -c . 'echo 2 > latest.pt; {' '.join(tmux)} wait-for -S written; cat'"
    script = f"{' '.join(tmux)} {start} \\; wait-for written; cat latest.pt"
    (machine.job / "launch.sh").write_text(script)
    subprocess.run([*tmux, "new-session", "-d", "cat"], cwd=machine.job, check=True)
    try:
        machine.compare("sh launch.sh", "--timeout=20")
    finally:
        subprocess.run([*tmux, "kill-server"], check=True)
    assert machine.logs() == ["2\n"] * 2
    assert (machine.job / "latest.pt").read_text() == "90000\n"


def test_a_socket_that_is_not_there(machine):
    done = machine.compare("true", "--socket", "latest.pt")
    assert done.returncode == 2 and "no socket or named pipe" in done.stderr


NO_NAMESPACES = "for kind in user mnt; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done"


def test_without_a_sandbox_the_job_needs_leave(machine):
    before = fingerprint(machine.job)
    done = machine.compare(ROTATE, around=in_a_namespace(NO_NAMESPACES))
    assert done.returncode == 2 and fingerprint(machine.job) == before
    assert "--cap-add SYS_ADMIN" in done.stderr and "--in-place" in done.stderr
    done = machine.compare(ROTATE, "--in-place", around=in_a_namespace(NO_NAMESPACES))
    assert (machine.job / "latest.pt").read_text() == "2\n" and "no sandbox" in done.stdout


@as_anyone
def test_files_beside_a_mount_are_covered(machine):
    """In a namespace of someone else's making, the kernel lays no overlay over such a folder."""
    mounted = in_a_namespace("mount -t tmpfs none step-2; echo data > step-2/file")
    around = [
        *mounted,
        "sh",
        "-c",
        'unshare -U --map-user=7 --map-group=7 "$@"; cat step-2/file',
        "-",
    ]
    before = fingerprint(machine.job)
    done = machine.compare("cat latest.pt step-2/file; rm latest.pt step-2/file", around=around)
    assert machine.logs() == ["90000\ndata\n"] * 2, done.stderr
    assert fingerprint(machine.job) == before and done.stdout.endswith("data\n")


def test_a_mount_that_cannot_be_covered(machine):
    """The kernel stacks no more than two overlays."""
    deep = machine.top / "deep"
    deep.mkdir()
    script = f"mount -t tmpfs none {deep}; (cd {deep}; mkdir a b c u v w x; echo old > a/file; "
    script += "mount -t overlay overlay -o lowerdir=a,upperdir=u,workdir=w b; "
    script += "mount -t overlay overlay -o lowerdir=b,upperdir=v,workdir=x c)"
    around = [*in_a_namespace(script), "sh", "-c", f'"$@"; echo $?; cat {deep}/c/file', "-"]
    named = machine.compare(f"echo new > {deep}/c/file", around=around)
    assert "The job was not run" in named.stderr
    hidden = machine.compare("cd ../..; echo new > deep/c/file", around=around)
    for done in (named, hidden):
        assert done.stdout == "2\nold\n" and f"cannot cover {deep}/c" in done.stderr
        assert "--in-place" in done.stderr


@pytest.mark.parametrize("command", [("srun",), ("sh", "-c")])
def test_work_for_other_machines_is_not_started(machine, command):
    (srun := machine.top / "bin/srun").parent.mkdir()
    srun.write_text("#!/bin/sh\necho started\n")
    srun.chmod(0o755)
    done = machine.compare("srun train || true", command=command)
    assert done.returncode == 2 and "srun" in done.stderr and "--in-place" in done.stderr
    assert "started" not in "".join(machine.logs())


def test_a_rank_with_peers_on_other_nodes_is_not_started(machine):
    done = machine.compare(f"WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 {machine.python} -c 'print(1)'")
    assert done.returncode == 2 and "ranks on other nodes" in done.stderr
    assert machine.logs() == [""]


def test_a_node_does_not_start_without_the_others(machine):
    done = machine.compare("echo started --nnodes=2", "--timeout=1")
    assert done.returncode == 2 and "only 1 of the job's 2 nodes" in done.stderr
    assert machine.logs() == []


@as_anyone
def test_a_python_that_no_hook_reaches_is_stopped(machine):
    (machine.job / "run.sh").write_text(f"{machine.python} -S -c 'while True: pass'")
    done = machine.compare(". ./run.sh", "--timeout=30")
    assert done.returncode == 2 and "without the recorder" in done.stderr
    assert machine.logs() == [""]


@pytest.mark.parametrize("machine", [SOMEONE], ids=["unprivileged"], indirect=True)
def test_a_rename_that_only_the_sandbox_refuses_is_not_the_jobs_failure(machine):
    save = "import os, tempfile; os.replace(tempfile.mkstemp(dir='/var/tmp')[1], 'latest.pt')"
    done = machine.compare(f'{machine.python} -c "{save}" 2>&1 | tail -1; exit 1')
    assert done.returncode == 2 and "Set TMPDIR to a folder beside" in done.stderr
    assert (machine.job / "latest.pt").read_text() == "90000\n"
