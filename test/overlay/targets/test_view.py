"""`run`, on a real torch."""

import os
import signal
import subprocess
import textwrap

import pytest

from ..installs import REPO, UTILS, fingerprint, write_fix

SEES = "import torch.nn.parallel.distributed as ddp; print(hasattr(ddp, 'FIRST_LOCAL_FIX'))"


def test_every_process_under_torchrun_is_patched(real_install, patches, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.MINE = 'mine ran'")
    (tmp_path / "train.py").write_text(
        textwrap.dedent("""
            import multiprocessing, os, sys

            def report(who):
                import torch._local, torch.nn.parallel.distributed as ddp
                os.write(1, f"{who} {ddp.FIRST_LOCAL_FIX} {torch._local.ADDED} {MINE}\\n".encode())

            if __name__ == "__main__":
                report("rank")
                child = multiprocessing.get_context("spawn").Process(target=report, args=["child"])
                child.start()
                child.join()
        """)
    )
    before = fingerprint(real_install.site / "torch/nn/parallel")
    launch = "python -m torch.distributed.run --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    done = real_install.overlay(
        *("run", "--patches", patches, "--", *launch.split(), "--local-addr=127.0.0.1"),
        *("--nproc-per-node=2", tmp_path / "train.py"),
        env={"PYTHONPATH": f"{os.environ.get('PYTHONPATH', '')}:{tmp_path}".strip(":")},
        cwd=REPO,
    )
    assert done.returncode == 0, done.stderr
    expected = [
        f"{who} the first revision 1 mine ran" for who in ("child", "child", "rank", "rank")
    ]
    assert sorted(done.stdout.splitlines()) == expected
    assert fingerprint(real_install.site / "torch/nn/parallel") == before
    assert not (real_install.site / "torch/_local").exists()


def test_tracebacks_show_the_patched_lines(real_install, patches, release_sources):
    line = "raise KeyError('a line' + ' of the patch')"
    edit = ("import dataclasses\n", f"import dataclasses\ndef boom():\n    {line}\n")
    write_fix(patches, "boom", release_sources("2.10"), {UTILS: edit})
    script = """
        import inspect, linecache, threading
        from torch.distributed.utils import boom
        thread = threading.Thread(target=boom); thread.start(); thread.join()
        linecache.clearcache()
        print(inspect.getsource(boom))
        boom()
    """
    done = real_install.overlay(
        "run", "--patches", patches, "--fix", "boom", "--", "python", "-c", textwrap.dedent(script)
    )
    assert done.returncode == 1
    assert line in done.stdout
    assert done.stderr.count(line) == 2


def test_a_process_with_another_torch_stops(install, patches, torch_python):
    done = install.overlay("run", "--patches", patches, "--", torch_python, "-c", SEES)
    assert (done.returncode, done.stdout) == (1, "")
    assert "NOT patching" in done.stderr and "Pass this interpreter as --python" in done.stderr


@pytest.mark.parametrize(
    "script, code",
    [("exit(7)", 7), ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM)],
)
def test_run_exits_as_the_command_does(install, script, code):
    assert install.overlay("run", "--", "python", "-c", script).returncode == code


def test_a_read_only_install_and_home_are_enough(install, tmp_path):
    for folder in (install.site, *(p for p in install.site.rglob("*") if p.is_dir())):
        folder.chmod(0o555)
    (tmp_path / "a file").touch()
    variables = {"TORCH_OVERLAY_CACHE": str(tmp_path / "a file"), "TMPDIR": str(tmp_path)}
    done = install.overlay("run", "--", "echo", "$HOME; a  b", env=variables)
    assert (done.returncode, done.stdout) == (0, "$HOME; a  b\n")


def test_commands_that_cannot_be_patched_are_refused(install):
    assert "no command" in install.refuse("run", code=2)
    assert "start-up hook" in install.refuse("run", "--", "python", "-uI", "a.py", code=2)
    done = install.overlay("run", "--", "no-such-program")
    assert done.returncode == 2 and "no such command" in done.stderr


def test_apply_reaches_a_real_torch_and_spares_its_cache(real_install, patches):
    def sees():
        return subprocess.check_output([real_install.python, "-B", "-c", SEES], text=True)

    folders = ("torch/distributed", "torch/nn/parallel")
    before = [
        fingerprint(root / f) for root in (real_install.site, real_install.cache) for f in folders
    ]
    real_install.succeed("apply", "--patches", patches)
    try:
        assert sees() == "True\n"
        assert [fingerprint(real_install.cache / folder) for folder in folders] == before[2:]
    finally:
        real_install.succeed("revert")
    assert [fingerprint(real_install.site / folder) for folder in folders] == before[:2]
    assert sees() == "False\n"
