"""A process under `run` whose view is taken away, and the compiler's caches under a view."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from torch_overlay.targets.view import guards, startup, views

from ..installs import write_fix

SEES = "import torch._local as added; print(added.ADDED)"


@pytest.fixture
def run(install, patches, tmp_path):
    """Call with a shell script, to run on a torch that is empty but for an added package."""
    (install.site / "torch/__init__.py").unlink(missing_ok=True)
    (install.site / "torch/__init__.py").touch()

    def call(script):
        variables = {"TORCH_OVERLAY_CACHE": str(tmp_path / "cache")}
        (tmp_path / "job").write_text(script)
        words = ("run", "--patches", patches, "--fix", "second", "--", "sh", tmp_path / "job")
        return install.overlay(*words, env=variables)

    return call


def python(script):
    return f"python -c {shlex.quote(script)}"


def test_a_running_process_outlasts_the_cache(run):
    clean = "import os, shutil; shutil.rmtree(os.environ['TORCH_OVERLAY_CACHE'])"
    done = run(python(f"{clean}; {SEES}; import inspect; print(inspect.getsource(added))"))
    assert done.stdout == "1\nADDED = 1\n\n", done.stderr


@pytest.mark.parametrize("lost", ["", "views/*/files/torch/_local", f"views/*/{startup.MANIFEST}"])
def test_the_next_process_stops(run, lost):
    done = run(
        f'rm -r "$TORCH_OVERLAY_CACHE"/{lost}; python -c "print(2)"; {python("import torch")}'
    )
    assert (done.returncode, done.stdout) == (1, "2\n")
    assert "NOT patching torch" in done.stderr and "clean" in done.stderr


def test_a_script_that_replaces_the_path_is_told(run):
    done = run(f"PYTHONPATH=src {python('pass')}")
    assert "torch_is_NOT_patched" in done.stderr


def test_nothing_of_that_shows_while_the_view_is_there(run):
    done = run(python("import sys, warnings; print(sys.warnoptions)"))
    assert done.stdout == "[]\n" and "NOT" not in done.stderr


@pytest.mark.skipif(os.getuid() != 0 or not shutil.which("python3", path=os.defpath), reason="root")
def test_a_user_who_cannot_read_the_view_is_stopped(tmp_path):
    tmp_path.chmod(0o700)
    view = views.create(tmp_path, {"torch/added.py": b""}, tmp_path / "views")
    variables = guards.added_to(views.environment(view, {"PATH": os.defpath}))
    command = ["python3", "-c", "import torch"]
    done = subprocess.run(command, env=variables, cwd="/", user=65534, capture_output=True)
    assert done.returncode == 1 and b"closed to this user" in done.stderr


def test_each_view_has_a_compiler_cache_of_its_own(torch_python, release_sources, tmp_path):
    script = "from torch._inductor.codecache import torch_key; print(torch_key().hex())"
    keys = [subprocess.check_output([torch_python, "-c", script])]
    for value in (1, 2):
        edit = ("import functools\n", f"import functools\nCHANGED = {value}\n")
        edits = {"torch/_inductor/lowering.py": edit}
        write_fix(tmp_path / "own", "lowering", release_sources("2.10"), edits)
        run = [sys.executable, "-m", "torch_overlay", "run", "--python", torch_python]
        options = ["--patches", tmp_path / "own", "--fix", "lowering"]
        keys.append(subprocess.check_output([*run, *options, "--", "python", "-c", script]))
    assert len(set(keys)) == 3
